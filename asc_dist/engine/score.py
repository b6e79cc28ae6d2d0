"""The scoring loop: every test-time crop of some clips, in float32."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asc_dist.engine import hardware
from asc_dist.features.crops import Spectrograms
from asc_dist.models.classifier import Classifier
from asc_dist.system.threads import in_threads

Advance = Callable[[int], None] | None  # is told of each batch's number of crops


class CropScores(NamedTuple):
    probabilities: np.ndarray  # (crops, classes)
    embeddings: np.ndarray  # (crops, embedding)
    counts: np.ndarray  # (clips,): each clip's number of crops


def score_clips(
    classifier: Classifier, spectrograms: Spectrograms, clips: Sequence[int], advance: Advance = None
) -> CropScores:
    scored = score_crops(classifier, spectrograms, *spectrograms.test_crops(clips), advance)
    return CropScores(*scored, spectrograms.crop_counts[list(clips)])


def score_crops(
    classifier: Classifier, spectrograms: Spectrograms, clips: np.ndarray, starts: np.ndarray, advance: Advance = None
) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities and embeddings, for the crop of each clip that begins at its start."""
    torch_device = classifier.eval().torch_device
    size = hardware.scoring_batch(torch_device, classifier.features.bands * spectrograms.crop_frames)
    with hardware.convolutions(torch_device, training=False):
        while True:
            try:
                return _score_in_batches(classifier, spectrograms, clips, starts, size, advance)
            except torch.OutOfMemoryError:  # a batch of one fits wherever training did
                if size == 1:
                    raise
            size //= 2
            hardware.release_memory()


def _score_in_batches(
    classifier: Classifier,
    spectrograms: Spectrograms,
    clips: np.ndarray,
    starts: np.ndarray,
    size: int,
    advance: Advance,
) -> tuple[np.ndarray, np.ndarray]:
    torch_device = classifier.torch_device
    batches = [slice(first, first + size) for first in range(0, len(clips), size)]

    @torch.no_grad()
    def score(index: int) -> tuple[Tensor, Tensor]:
        crops, tagger_embedding = spectrograms.cut(clips[batches[index]], starts[batches[index]], torch_device)
        return classifier(crops, *tagger_embedding)

    threads = torch.get_num_threads()
    side_by_side = torch_device.type == "cpu" and len(batches) >= 2 * threads
    results: list[Tensor] = []
    with closing(in_threads(score, len(batches), threads if side_by_side else 1)) as scored:
        for batch, outputs in zip(batches, scored):
            # Filled in place: small results kept between large temporaries would fragment the heap.
            results = results or [torch.empty(len(clips), output.shape[1]) for output in outputs]
            for result, output in zip(results, outputs):
                result[batch] = output
            if advance:
                advance(len(outputs[0]))
    return results[0].numpy(), results[1].numpy()
