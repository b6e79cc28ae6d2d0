"""The figures in metrics.json."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from asc_dist.data.copy import Clip
from asc_dist.scoring.intervals import Outcomes, estimate
from asc_dist.scoring.scores import Scores

SMALLEST_PROBABILITY = 1e-15


def targets(clips: Sequence[Clip], classes: Sequence[str]) -> np.ndarray:
    """(clips, classes) bool."""
    column = {name: index for index, name in enumerate(classes)}
    truth = np.zeros((len(clips), len(classes)), bool)
    for row, clip in enumerate(clips):
        truth[row, [column[label] for label in clip.labels]] = True
    return truth


def summarise(scores: Scores, *, intervals: bool = True) -> dict[str, Any]:
    """`accuracy` (the mean over classes), `log_loss` (over clips) and `clips`, then the same per class and device.

    `accuracy_interval` is the 95% interval over locations, for this one seed.
    """
    truth, loss = targets(scores.clips, scores.classes), log_losses(scores)
    right, (clips, labels) = accuracy_outcomes(scores), np.nonzero(truth)

    def figure(name: str, outcomes: Outcomes) -> dict[str, Any]:
        interval = {f"{name}_interval": list(estimate(outcomes)[1:])} if intervals else {}
        return {name: float(outcomes.per_seed()[0]), **interval}

    def figures(items: np.ndarray) -> dict[str, Any]:
        rows = np.unique(clips[items])
        return figure("accuracy", right.select(items)) | {"log_loss": float(loss[rows].mean()), "clips": len(rows)}

    devices = np.array([clip.device or "" for clip in scores.clips])[clips]
    summary = figures(np.ones(len(clips), bool)) | {"multi_label": scores.multi_label}
    if scores.multi_label:
        summary |= figure("lwlrap", lwlrap_outcomes(scores))
    summary["per_class"] = {scores.classes[k]: figures(labels == k) for k in np.unique(labels)}
    summary["per_device"] = {name: figures(devices == name) for name in sorted(set(devices.tolist()) - {""})}
    return summary


def log_losses(scores: Scores) -> np.ndarray:
    """(clips,). With several labels to a clip, the mean over classes of the binary loss."""
    truth, probabilities = targets(scores.clips, scores.classes), scores.probabilities.astype(np.float64)
    surprise = -np.log(np.where(truth, probabilities, 1 - probabilities).clip(SMALLEST_PROBABILITY))
    return surprise.mean(1) if scores.multi_label else (surprise * truth).sum(1)


def accuracy_outcomes(scores: Scores) -> Outcomes:
    """An item for each true label of each clip, in order: whether the clip's likeliest class is a true one."""
    truth = targets(scores.clips, scores.classes)
    clips, labels = np.nonzero(truth)
    right = truth[clips, scores.probabilities.argmax(1)[clips]]
    return Outcomes(right[None].astype(float), labels, _locations(scores)[clips])


def lwlrap_outcomes(scores: Scores) -> Outcomes:
    """The same items as `accuracy_outcomes`, all of equal weight."""
    truth = targets(scores.clips, scores.classes)
    clips, _ = np.nonzero(truth)
    return Outcomes(_precisions(truth, scores.probabilities)[None], np.zeros_like(clips), _locations(scores)[clips])


def _precisions(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each true label, the share of true ones among the labels that rank as high or higher."""
    clips, labels = np.nonzero(truth)
    above = probabilities[clips] >= probabilities[clips, labels][:, None]
    return (above & truth[clips]).sum(1) / above.sum(1)


def _locations(scores: Scores) -> np.ndarray:
    return np.unique([clip.location for clip in scores.clips], return_inverse=True)[1]
