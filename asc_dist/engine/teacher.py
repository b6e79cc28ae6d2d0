"""Distillation: a teacher's probabilities join the labels. A teacher of other classes teaches its embedding."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.data.clip import hash_of
from asc_dist.data.copy import Copy
from asc_dist.data.seen import has_seen, seen_hashes_of
from asc_dist.data.split import Split
from asc_dist.engine import cache, hardware, teacher_outputs
from asc_dist.engine.batches import Batches, SoftTargets
from asc_dist.engine.distributed import is_main_process
from asc_dist.errors import UserError, listing
from asc_dist.features.augment import Augmenter
from asc_dist.features.crops import Spectrograms
from asc_dist.models import Network, model_file
from asc_dist.models.classifier import Classifier
from asc_dist.recipe.schema import Recipe
from asc_dist.runs.folder import FoldFolder
from asc_dist.scoring.metrics import THRESHOLD, targets
from asc_dist.scoring.scores import mean_per_clip
from asc_dist.system.console import say_once
from asc_dist.system.files import write_bytes

COMPONENTS = 64
EMBEDDING_WEIGHT = 5.0  # of its mean squared error beside the classes' loss, at a `teacher_weight` of 1
LOGIT_SPREAD = 1.5  # the deviation to which logits are scaled, which serves as a temperature for any teacher
TAG_TEMPERATURE = 2.0
Part = tuple[Copy, list[int]]  # some clips of a copy


class _AddLoss(torch.autograd.Function):
    """Passes logits on, and has their backward pass minimise a second loss too. So the step needs to know of none."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, loss: Tensor) -> Tensor:
        return logits.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad.new_ones((), dtype=torch.float32)


class Student(nn.Module):
    """A network as it trains, with a linear map to the teacher's embedding that the model file won't have."""

    def __init__(self, network: Network, size: int, weight: float) -> None:
        super().__init__()
        self.network, self.weight = network, weight
        self.projection = nn.Linear(network.head.in_features, size, device=network.head.weight.device)
        nn.init.zeros_(self.projection.weight)
        nn.init.zeros_(self.projection.bias)

    def forward(self, crops: Tensor, *embeddings: Tensor) -> Tensor:
        """The teacher's embedding comes after any tagger's."""
        own = self.network.embed(crops, *embeddings[:-1])
        error = F.mse_loss(self.projection(own).float(), embeddings[-1])
        return _AddLoss.apply(self.network.head(own), self.weight * error)


@dataclass(frozen=True)
class Distillation:
    clips: list[int]  # the training clips, then the unlabelled ones, numbered on from the copy's last
    truth: np.ndarray  # (clips, classes), bool. An unlabelled clip has the teacher's choice.
    soft: SoftTargets  # for the test-time crops of `clips`
    unlabelled: Spectrograms | None
    seen_hashes: set[int]
    digest: str
    fold: FoldFolder

    def batches(
        self, labelled: Spectrograms, augmenter: Augmenter, recipe: Recipe, torch_device: torch.device
    ) -> Batches:
        self._check_checkpoint()
        spectrograms = _joined(labelled, self.unlabelled, torch_device) if self.unlabelled else labelled
        return Batches(spectrograms, self.clips, self.truth, augmenter, recipe, torch_device, self.soft)

    def student(self, network: Network, recipe: Recipe) -> nn.Module:
        if self.soft.embeddings is None:
            return network
        weight = EMBEDDING_WEIGHT * recipe.train.teacher_weight / recipe.train.accumulate
        return Student(network, self.soft.embeddings.shape[1], weight)

    def _check_checkpoint(self) -> None:
        record = self.fold.checkpoint.with_name("teacher.txt")
        if self.fold.checkpoint.exists() and record.exists() and record.read_bytes() != self.digest.encode():
            raise UserError(
                f"The teacher or the unlabelled clips have changed since {self.fold.checkpoint} was saved. "
                "Restore them, or choose another --out."
            )
        if is_main_process():
            write_bytes(record, self.digest.encode())


def distil(
    files: Sequence[Path], student: Classifier, fold: FoldFolder, copy: Copy, split: Split, torch_device: torch.device
) -> Distillation:
    """`files` are the teacher's networks, which are loaded one at a time. Their softmax counts, not their SVMs."""
    recipe, parts = fold.recipe(), [(copy, split.train)]
    parts += [_unlabelled(recipe.train.unlabelled, copy, split)] if recipe.train.unlabelled else []
    # A pretrained network's embedding is worth keeping, and a user's plain module has none.
    embeds = not student.model.backbone and isinstance(student.network.head, nn.Linear)
    seen = seen_hashes_of(each.clips[i] for each, clips in parts for i in clips)
    identities, votes, embeddings = [each.audio_fingerprint for each, _ in parts[1:]], [], []
    for file in files:
        teacher = model_file.load(file, trust_code=recipe.model.name).place(torch_device)
        each_part = [teacher_outputs.outputs(teacher, student.features, *part) for part in parts]
        logits, embedding = map(torch.cat, zip(*each_part))
        if set(student.classes) <= set(teacher.classes) and teacher.multi_label == student.multi_label:
            votes.append(_softened(logits[:, [teacher.classes.index(c) for c in student.classes]], student.multi_label))
        elif recipe.train.unlabelled or not embeds:
            raise UserError(
                f"train.teacher, {file}, has other classes than {copy.path}, so it can't label clips for this "
                "student. Train the teacher on this data."
            )
        else:
            embeddings.append(teacher_outputs.components(teacher_outputs.standardised(embedding), COMPONENTS))
        identities.append(teacher_outputs.identity(teacher))
        seen |= teacher.seen_hashes

    spectrograms = [cache.spectrograms(each, student.features, student.tagger) for each, _ in parts]
    counts = np.concatenate([own.crop_counts[clips] for own, (_, clips) in zip(spectrograms, parts)])
    truth = targets([copy.clips[i] for i in split.train], copy.classes)
    probabilities = torch.stack(votes).mean(0).numpy() if votes else truth.repeat(counts, 0)
    guessed = mean_per_clip(probabilities, counts)[len(truth) :]
    truth = np.r_[truth, guessed >= (THRESHOLD if student.multi_label else guessed.max(1, keepdims=True))]
    weights = np.where(np.arange(len(truth)) < len(split.train), recipe.train.teacher_weight, 1).repeat(counts)[:, None]
    blended = (weights * probabilities + (1 - weights) * truth.repeat(counts, 0)).astype(np.float32)
    return Distillation(
        [*split.train, *(len(copy.clips) + i for _, clips in parts[1:] for i in clips)],
        truth,
        SoftTargets(blended, _common_embedding(embeddings) if embeddings else None),
        spectrograms[1] if recipe.train.unlabelled else None,
        seen,
        hash_of(identities),
        fold,
    )


def _unlabelled(name: str, labelled: Copy, split: Split) -> Part:
    """Any labels that it has are ignored."""
    copy, trained = Copy(Path(name).expanduser()), {labelled.clips[i].digest for i in split.train}
    held_out = seen_hashes_of(labelled.clips[i] for i in [*split.test, *split.validation])
    barred = [i for i, clip in enumerate(copy.clips) if has_seen(held_out, clip)]
    clips = sorted({i for i, clip in enumerate(copy.clips) if clip.digest not in trained}.difference(barred))
    if not clips:
        raise UserError(
            f"Every clip of train.unlabelled, {name}, is a training clip of fold {split.number}, or shares a location "
            "or audio with its held-out clips. Name a data copy of other recordings."
        )
    if barred and is_main_process():
        say_once(
            f"Fold {split.number} leaves out {len(barred):,} unlabelled clip(s) that share a location or audio with "
            f"its held-out clips: {listing((copy.clips[i].filename for i in barred), 3)}."
        )
    return copy, clips


def _softened(logits: Tensor, multi_label: bool) -> Tensor:
    if multi_label:
        return (logits / TAG_TEMPERATURE).sigmoid()
    return (logits * LOGIT_SPREAD / logits.std(1).mean().clamp_min(1e-6)).softmax(1)


def _common_embedding(each: list[Tensor]) -> np.ndarray:
    """Half whitened, so that the first few components don't take all of the student's attention."""
    joined = torch.cat([own / own.norm().clamp_min(1e-12) for own in each], 1)
    if len(each) > 1:
        joined = teacher_outputs.components(joined, COMPONENTS)
    joined /= joined.norm(dim=0).sqrt().clamp_min(1e-6)
    return (joined / joined.square().mean().sqrt().clamp_min(1e-12)).numpy()


def _joined(first: Spectrograms, second: Spectrograms, torch_device: torch.device) -> Spectrograms:
    tagged = [each.tagger_embeddings.cpu() for each in (first, second) if each.tagger_embeddings is not None]
    both = Spectrograms(
        torch.cat([first.log_mel.cpu(), second.log_mel]),
        np.r_[first.lengths, second.lengths],
        first.crop_frames,
        torch.cat(tagged) if tagged else None,
    )
    return both.to(torch_device) if hardware.has_room(torch_device, both.nbytes) else both
