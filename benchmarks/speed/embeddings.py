"""A fold's scores with made-up embeddings, whose classes overlap about as much as scenes do."""

import numpy as np

from asc_dist.data.clip import Clip
from asc_dist.scoring.scores import Scores
from benchmarks.speed.bench import CLASSES

SIZE, CROPS, CLIPS_A_LOCATION, TEST_CLIPS = 80, 3, 20, 1000


def overlapping(training_crops: int, classes: int = CLASSES) -> Scores:
    random, count = np.random.default_rng(0), training_crops // CROPS + TEST_CLIPS
    locations = np.arange(count) // (CLIPS_A_LOCATION if classes == CLASSES else 1)
    labels, is_test = locations % classes, np.arange(count) < TEST_CLIPS
    centres, shifts = random.normal(0, 0.33, (classes, SIZE)), random.normal(0, 0.3, (locations[-1] + 1, SIZE))
    means = centres[labels] + shifts[locations] + random.normal(0, 0.8, (count, SIZE))
    embeddings = (means.repeat(CROPS, 0) + random.normal(0, 0.5, (count * CROPS, SIZE))).astype(np.float32)
    clips = [
        Clip(f"{i}.wav", (f"class{labels[i]}",), str(locations[i]), None, 1 if is_test[i] else 2, None, 10.0, str(i))
        for i in range(count)
    ]
    names, even = [f"class{k}" for k in range(classes)], np.full((count, classes), 1 / classes, np.float32)
    return Scores(names, clips, is_test, even, embeddings, np.full(count, CROPS))
