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

LEAST_PROBABILITY = 1e-12  # a zero has no logarithm


class Vote(NamedTuple):
    classes: Sequence[str]
    probabilities: np.ndarray  # (its clips, its classes)
    rows: Sequence[int] | slice = slice(None)  # which of all the clips it votes on


def mean_over_svms(svms: Mapping[str, Svm], embeddings: Tensor) -> Tensor:
    """One member's (crops, embedding) -> (crops, classes)."""
    return torch.stack([svm(embeddings) for svm in svms.values()]).mean(0)


@torch.no_grad()
def svm_probabilities(svms: Mapping[str, Svm], embeddings: np.ndarray) -> np.ndarray:
    """`mean_over_svms`, in bounded memory."""
    size = min(svm.machines.batch_size for svm in svms.values())
    return torch.cat([mean_over_svms(svms, batch) for batch in torch.tensor(embeddings).split(size)]).numpy()


def over_members(votes: Iterable[tuple[Tensor, Tensor]], how: Combine = "mean") -> Tensor:
    """Each member gives probabilities, (clips, classes), and a weight for each clip: 1 if it votes and else 0."""
    total: Any = 0
    voters: Any = 0
    for probabilities, weights in votes:
        values = probabilities if how == "mean" else probabilities.clamp_min(LEAST_PROBABILITY).log()
        total, voters = total + values * weights, voters + weights
    return total / voters if how == "mean" else (total / voters).softmax(1)


def combine(votes: Iterable[Vote], classes: Sequence[str], clips: int, how: Combine = "mean") -> np.ndarray:
    """(clips, classes). Each clip needs at least one vote."""

    def spread(vote: Vote) -> tuple[Tensor, Tensor]:
        probabilities, weights, rows = (
            np.zeros((clips, len(classes))),
            np.zeros((clips, 1)),
            np.arange(clips)[vote.rows],
        )
        probabilities[np.ix_(rows, np.array([classes.index(name) for name in vote.classes]))] = vote.probabilities
        weights[rows] = 1
        return torch.from_numpy(probabilities), torch.from_numpy(weights)

    return over_members(map(spread, votes), how).float().numpy()


def join(held_out: Sequence[Scores], how: Combine = "mean") -> Scores:
    """By file and class name, without embeddings. Where folds differ, a clip keeps the one that it has first."""
    clips = {clip.filename: clip for part in reversed(held_out) for clip in part.clips}
    row = {name: index for index, name in enumerate(sorted(clips))}
    classes = sorted({name for part in held_out for name in part.classes})
    votes = (Vote(b.classes, b.probabilities, [row[clip.filename] for clip in b.clips]) for b in held_out)
    probabilities = combine(votes, classes, len(row), how)
    return Scores.held_out(classes, [clips[name] for name in row], probabilities, held_out[0].multi_label)
