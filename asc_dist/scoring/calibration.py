"""How well confidence matches accuracy, and what leaving doubtful clips unanswered gains."""

from typing import NamedTuple

import numpy as np

from asc_dist.scoring.scores import Scores, targets

BINS = 10


class Reliability(NamedTuple):
    """A value for each bin of confidence that holds anything."""

    confidence: np.ndarray
    accuracy: np.ndarray
    clips: np.ndarray


class Coverage(NamedTuple):
    """A value for each threshold, from the highest to the lowest."""

    threshold: np.ndarray
    answered: np.ndarray  # the share of clips that reach it
    accuracy: np.ndarray  # over those clips


def claims(probabilities: np.ndarray, truth: np.ndarray, multi_label: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each claim's confidence and whether it is true, (clips, claims): the likeliest class, or else every tag."""
    if multi_label:
        return probabilities, truth
    top = probabilities.argmax(1)[:, None]
    return np.take_along_axis(probabilities, top, 1), np.take_along_axis(truth, top, 1)


def reliability(scores: Scores) -> Reliability:
    truth = targets(scores.clips, scores.classes)
    confidence, right = (each.ravel() for each in claims(scores.probabilities, truth, scores.multi_label))
    bins = (np.nan_to_num(confidence) * BINS).astype(int).clip(0, BINS - 1)
    counts = np.bincount(bins)
    used = counts > 0
    confidence, accuracy = (np.bincount(bins, each)[used] / counts[used] for each in (confidence, right))
    return Reliability(confidence, accuracy, counts[used])


def calibration_error(scores: Scores) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, over the bins."""
    confidence, accuracy, clips = reliability(scores)
    return float(np.abs(confidence - accuracy) @ clips / max(1, clips.sum()))


def coverage(scores: Scores) -> Coverage:
    """Of each clip's likeliest class."""
    confidence, right = (
        each[:, 0] for each in claims(scores.probabilities, targets(scores.clips, scores.classes), False)
    )
    order, counts = np.argsort(-confidence, kind="stable"), np.arange(1, len(confidence) + 1)
    return Coverage(confidence[order], counts / len(counts), np.cumsum(right[order]) / counts)
