"""The figures in metrics.json."""

from typing import Any

import numpy as np

from asc_dist.scoring.calibration import calibration_error
from asc_dist.scoring.intervals import Outcomes, estimate
from asc_dist.scoring.scores import Scores, is_by_file, targets

SMALLEST_PROBABILITY = 1e-15
THRESHOLD = 0.5  # from which a tag counts as predicted


def summarise(scores: Scores, *, intervals: bool = True) -> dict[str, Any]:
    """`accuracy` (the mean over classes), `log_loss` (over clips) and `clips`, then the same per class and device.

    `accuracy_interval` is the 95% interval over locations, for this one seed.
    """
    truth, loss = targets(scores.clips, scores.classes), log_losses(scores)
    right, (clips, _) = accuracy_outcomes(scores), np.nonzero(truth)

    def figure(name: str, outcomes: Outcomes) -> dict[str, Any]:
        if not len(outcomes.classes):  # no clip has a tag
            return {name: 0.0, f"{name}_interval": [0.0, 1.0]}
        interval = {f"{name}_interval": list(estimate(outcomes)[1:])} if intervals else {}
        return {name: float(outcomes.per_seed()[0]), **interval}

    def figures(rows: np.ndarray) -> dict[str, Any]:
        counts = {"log_loss": float(loss[rows].mean()), "clips": int(rows.sum())}
        return figure("accuracy", right.select(rows[clips])) | counts

    def of_tag(k: int) -> dict[str, Any]:
        present, probabilities = truth[:, k], scores.probabilities[:, k]
        decisions = Outcomes(((probabilities >= THRESHOLD) == present)[None].astype(float), present, locations)
        counts = {"log_loss": float(_surprise(present, probabilities).mean()), "clips": int(present.sum())}
        return figure("accuracy", decisions) | counts | tag_figures(present, probabilities)

    locations, tested = _locations(scores), np.flatnonzero(truth.any(0)).tolist()
    summary = figures(np.ones(len(truth), bool)) | {"multi_label": scores.multi_label}
    summary |= {"class_count": len(scores.classes), "by_file": is_by_file(scores.clips)}
    summary["calibration_error"] = calibration_error(scores)
    per_class = {scores.classes[k]: of_tag(k) if scores.multi_label else figures(truth[:, k]) for k in tested}
    if scores.multi_label:
        summary |= figure("lwlrap", lwlrap_outcomes(scores))
    if scores.multi_label and per_class:
        commonest_first = np.broadcast_to(truth.sum(0).argsort(kind="stable").argsort(), truth.shape)
        summary["lwlrap_by_chance"] = float(_precisions(truth, commonest_first).mean())
        summary["mean_average_precision"] = float(np.mean([own["average_precision"] for own in per_class.values()]))
    devices = np.array([clip.device or "" for clip in scores.clips])
    summary["per_class"] = per_class
    summary["per_device"] = {name: figures(devices == name) for name in sorted(set(devices[clips].tolist()) - {""})}
    return summary


def tag_figures(present: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Of one tag that some clip has, over all clips. `prevalence` is the average precision of guessing."""
    ranked, own = np.sort(probabilities), np.sort(probabilities[present])
    precisions = (len(own) - np.searchsorted(own, own)) / (len(ranked) - np.searchsorted(ranked, own))
    found = int((own >= THRESHOLD).sum())
    return {
        "average_precision": float(precisions.mean()),
        "prevalence": float(present.mean()),
        "precision": found / max(1, int((probabilities >= THRESHOLD).sum())),
        "recall": found / len(own),
    }


def log_losses(scores: Scores) -> np.ndarray:
    """(clips,). With several labels to a clip, the mean over classes of the binary loss."""
    truth = targets(scores.clips, scores.classes)
    surprise = _surprise(truth, scores.probabilities)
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


def _surprise(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    exact = probabilities.astype(np.float64)
    return -np.log(np.where(truth, exact, 1 - exact).clip(SMALLEST_PROBABILITY))


def _precisions(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each true label, the share of true ones among the labels that rank as high or higher."""
    clips, labels = np.nonzero(truth)
    above = probabilities[clips] >= probabilities[clips, labels][:, None]
    return (above & truth[clips]).sum(1) / above.sum(1)


def _locations(scores: Scores) -> np.ndarray:
    return np.unique([clip.location for clip in scores.clips], return_inverse=True)[1]
