"""What a teacher makes of a student's crops. It runs once for each clip, and the cache keeps the result."""

from collections.abc import Generator, Sequence

import numpy as np
import torch
from torch import Tensor

from asc_dist.data.clip import hash_of
from asc_dist.data.copy import Copy
from asc_dist.engine import cache, frozen
from asc_dist.engine.score import score_clips
from asc_dist.features.crops import Spectrograms, crop_times
from asc_dist.models.backbone import DEVIATION_FLOOR
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger
from asc_dist.recipe.schema import Augment, Features

FOR_COMPONENTS = 2048  # crops


@torch.no_grad()
def outputs(teacher: Classifier, student: Features, copy: Copy, clips: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Logits and embeddings on the CPU, with a row for each of the student's test-time crops of the clips."""
    spectrograms = cache.spectrograms(copy, teacher.features, teacher.tagger)
    own = _embeddings(teacher, copy, spectrograms).split(spectrograms.crop_counts.tolist())
    frames = cache.spectrograms(copy, student).lengths
    embeddings = torch.cat(
        [_alignment(student, frames[i], teacher.features, spectrograms.lengths[i]) @ own[i] for i in clips]
    )
    head = teacher.network.head
    return head(embeddings.to(teacher.torch_device)).cpu(), embeddings


def identity(teacher: Classifier) -> str:
    """Equal for teachers that make the same of the same audio."""
    hub_tagger = teacher.tagger.digest if isinstance(teacher.tagger, HubTagger) else None
    return hash_of([teacher.digest, hub_tagger, teacher.features.model_dump(), teacher.code])


def standardised(embeddings: Tensor) -> Tensor:
    centred = embeddings - embeddings.mean(0)
    deviation = centred.square().mean(0).sqrt()
    return centred.div_(deviation + DEVIATION_FLOOR * deviation.mean() + 1e-12)


def components(centred: Tensor, most: int) -> Tensor:
    """(crops, size) -> (crops, `most` or fewer): the leading principal components."""
    some = centred[:: -(-len(centred) // FOR_COMPONENTS)]
    if len(some) < some.shape[1]:  # through the smaller of the two Gram matrices
        axes = torch.nn.functional.normalize(some.T @ torch.linalg.eigh(some @ some.T)[1][:, -most:], dim=0)
    else:
        axes = torch.linalg.eigh(some.T @ some)[1][:, -most:]
    # An axis has no sign of its own, and a resumed run must get the one that it had.
    return centred @ (axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign())


def _embeddings(teacher: Classifier, copy: Copy, spectrograms: Spectrograms) -> Tensor:
    """(the teacher's test-time crops of the whole copy, size)."""
    if teacher.model.is_frozen:  # its own training has filled the cache
        encoded = frozen.encode(copy, teacher, spectrograms, Augment()).views[0]
        return teacher.from_encoded(encoded.to(teacher.torch_device))[1].cpu()

    def compute(clips: Sequence[int]) -> Generator[Tensor, None, None]:
        for first in range(0, len(clips), frozen.CLIPS_AT_ONCE):
            scored = score_clips(teacher, spectrograms, clips[first : first + frozen.CLIPS_AT_ONCE])
            yield from torch.from_numpy(scored.embeddings).split(scored.counts.tolist())

    return cache.cached(copy, f"teacher-{hash_of([cache.VERSION, identity(teacher)])}", "Teacher", compute, 0)[0]


def _alignment(student: Features, student_frames: int, teacher: Features, teacher_frames: int) -> Tensor:
    """(the student's crops, the teacher's): the mean of those within a student's crop, or else the nearest."""
    ours, theirs = (
        crop_times(features, int(frames)).numpy() + features.crop_seconds / 2
        for features, frames in ((student, student_frames), (teacher, teacher_frames))
    )
    distance = abs(ours[:, None] - theirs)
    near = distance <= np.maximum(distance.min(1, keepdims=True), (student.crop_seconds - teacher.crop_seconds) / 2)
    return torch.from_numpy(near / near.sum(1, keepdims=True)).float()
