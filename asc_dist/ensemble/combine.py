"""How an ensemble combines its members: unweighted means over kernels, crops and members, joined by class name.

Over members, the mean may be geometric. That is the "product", in which any member can rule a class out.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from asc_dist.ensemble.svm import Svm
from asc_dist.recipe.schema import Combine
from asc_dist.scoring.scores import Scores

LEAST_PROBABILITY, TAG_FLOOR = 1e-12, 1e-6  # a zero has no logarithm, and float32 is coarse near 1


class Vote(NamedTuple):
    classes: Sequence[str]
    probabilities: np.ndarray  # (its clips, its classes)
    rows: Sequence[int] | slice = slice(None)  # which of all the clips it votes on
    novelty: np.ndarray | float = 0.0  # (its clips,)


class Evidence(NamedTuple):
    """What the members say together, before calibration."""

    probabilities: Tensor  # (clips, classes)
    logs: Tensor  # (clips, classes): the mean of the members' log probabilities
    sharpness: Tensor  # (clips, 1): the mean of the members' own
    novelty: Tensor  # (clips, 1): the same


def mean_over_svms(svms: Mapping[str, Svm], embeddings: Tensor) -> Tensor:
    """One member's (crops, embedding) -> (crops, classes)."""
    return torch.stack([svm(embeddings) for svm in svms.values()]).mean(0)


@torch.no_grad()
def svm_probabilities(svms: Mapping[str, Svm], embeddings: np.ndarray) -> np.ndarray:
    """`mean_over_svms`, in bounded memory."""
    size = min(svm.machines.batch_size for svm in svms.values())
    return torch.cat([mean_over_svms(svms, batch) for batch in torch.tensor(embeddings).split(size)]).numpy()


def logits_of(probabilities: Tensor, multi_label: bool = False) -> Tensor:
    logs = probabilities.clamp_min(LEAST_PROBABILITY).log()
    return logs - (1 - probabilities).clamp_min(TAG_FLOOR).log() if multi_label else logs


def sharpness(logs: Tensor) -> Tensor:
    """(clips, classes) -> (clips, 1): the deviation of log probabilities."""
    return (logs - logs.mean(1, keepdim=True)).square().mean(1, keepdim=True).sqrt()


def over_members(votes: Iterable[tuple[Tensor, Tensor, Tensor]], how: Combine = "mean") -> Evidence:
    """Each member gives probabilities, (clips, classes), and as (clips, 1) its novelty and 1 where it votes, else 0."""
    sums: list[Any] = [0, 0, 0, 0]
    voters: Any = 0
    for probabilities, novelty, weights in votes:
        logs = logits_of(probabilities)
        values = probabilities, logs, sharpness(logs), novelty
        sums, voters = [total + value * weights for total, value in zip(sums, values)], voters + weights
    mean, logs, *rest = (total / voters for total in sums)
    return Evidence(mean if how == "mean" else logs.softmax(1), logs, *rest)


def combine(votes: Iterable[Vote], classes: Sequence[str], clips: int, how: Combine = "mean") -> Evidence:
    """Each clip needs at least one vote."""
    column = {name: index for index, name in enumerate(classes)}

    def spread(vote: Vote) -> tuple[Tensor, Tensor, Tensor]:
        probabilities, novelty, weights = (np.zeros((clips, width)) for width in (len(classes), 1, 1))
        rows = np.arange(clips)[vote.rows]
        probabilities[np.ix_(rows, np.array([column[name] for name in vote.classes]))] = vote.probabilities
        novelty[rows, 0], weights[rows] = vote.novelty, 1
        return torch.from_numpy(probabilities), torch.from_numpy(novelty), torch.from_numpy(weights)

    return over_members(map(spread, votes), how)


def join(held_out: Sequence[Scores], how: Combine = "mean") -> Scores:
    """By file and class name, without embeddings. Where folds differ, a clip keeps the one that it has first."""
    return join_with_evidence(held_out, [0.0] * len(held_out), how)[0]


def join_with_evidence(
    held_out: Sequence[Scores], novelty: Sequence[np.ndarray | float], how: Combine
) -> tuple[Scores, Evidence]:
    clips = {clip.filename: clip for part in reversed(held_out) for clip in part.clips}
    row = {name: index for index, name in enumerate(sorted(clips))}
    classes = sorted({name for part in held_out for name in part.classes})
    votes = (
        Vote(part.classes, part.probabilities, [row[clip.filename] for clip in part.clips], own)
        for part, own in zip(held_out, novelty)
    )
    multi_label = held_out[0].multi_label
    evidence = combine(votes, classes, len(row), "mean" if multi_label else how)
    probabilities = evidence.probabilities.float().numpy()
    return Scores.held_out(classes, [clips[name] for name in row], probabilities, multi_label), evidence
