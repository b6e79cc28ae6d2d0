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
Compute = Callable[[slice], Sequence[Tensor]]  # some of the crops -> tensors with a row for each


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

    def score(batch: slice) -> Sequence[Tensor]:
        crops, tagger_embedding = spectrograms.cut(clips[batch], starts[batch], classifier.torch_device)
        return classifier(crops, *tagger_embedding)

    probabilities, embeddings = in_batches(classifier, score, len(clips), advance, spectrograms.crop_frames)
    return probabilities.numpy(), embeddings.numpy()


def encode_clips(classifier: Classifier, spectrograms: Spectrograms, clips: Sequence[int]) -> Tensor:
    """(their test-time crops, size): the output of the classifier's backbone."""
    owners, starts = spectrograms.test_crops(clips)

    def encode(batch: slice) -> Sequence[Tensor]:
        return [classifier.encode(spectrograms.cut(owners[batch], starts[batch], classifier.torch_device)[0])]

    return in_batches(classifier, encode, len(owners))[0]


@torch.no_grad()
def score_encoded(classifier: Classifier, encoded: Tensor, counts: np.ndarray) -> CropScores:
    """`score_clips`, from what `encode_clips` gave."""
    probabilities, embeddings = classifier.eval().from_encoded(encoded.to(classifier.torch_device))
    return CropScores(probabilities.cpu().numpy(), embeddings.cpu().numpy(), counts)


def in_batches(
    classifier: Classifier, compute: Compute, crops: int, advance: Advance = None, crop_frames: int | None = None
) -> list[Tensor]:
    """What `compute` makes of all the crops, on the CPU. It gets as many at a time as suit the classifier."""
    torch_device, features = classifier.eval().torch_device, classifier.features
    size = hardware.scoring_batch(torch_device, features.bands * (crop_frames or features.crop_frames))
    with hardware.convolutions(torch_device, training=False):
        while True:
            try:
                return _in_batches_of(size, compute, crops, torch_device, advance)
            except torch.OutOfMemoryError:  # a batch of one fits wherever training did
                if size == 1:
                    raise
            size //= 2
            hardware.release_memory()


def _in_batches_of(
    size: int, compute: Compute, crops: int, torch_device: torch.device, advance: Advance
) -> list[Tensor]:
    batches = [slice(first, first + size) for first in range(0, crops, size)]

    @torch.no_grad()
    def score(batch: slice) -> Sequence[Tensor]:
        return compute(batch)

    threads = torch.get_num_threads()
    side_by_side = torch_device.type == "cpu" and len(batches) >= 2 * threads
    results: list[Tensor] = []
    with closing(in_threads(score, batches, threads if side_by_side else 1)) as scored:
        for batch, outputs in zip(batches, scored):
            # Filled in place: small results kept between large temporaries would fragment the heap.
            results = results or [torch.empty(crops, output.shape[1]) for output in outputs]
            for result, output in zip(results, outputs):
                result[batch] = output
            if advance:
                advance(len(outputs[0]))
    return results
