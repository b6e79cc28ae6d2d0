"""Which labels are probably wrong, judged by the held-out probabilities and by each clip's neighbours."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, softmax

from asc_dist.data.clip import Clip
from asc_dist.data.corrections import ANSWER_COLUMN, FILE_COLUMN, NO_TAG, TAG_SEPARATOR
from asc_dist.scoring import metrics
from asc_dist.scoring.scores import Scores
from asc_dist.system.tables import csv_line

SMOOTHINGS = np.geomspace(0.01, 1000, 16)  # in clips
ITERATIONS = 20
FLOOR = 1e-3  # so that an overconfident model can't overrule every neighbour


class Suspect(NamedTuple):
    clip: Clip
    taken_for: tuple[str, ...]  # by the model alone
    suggestion: tuple[str, ...]  # with the location's other labels too
    # The model's own. With tags, they are of the most doubtful tag's being as labelled, and as suggested.
    p_label: float
    p_suggestion: float
    checked: bool

    @property
    def disputed(self) -> bool:
        return set(self.suggestion) != set(self.clip.labels)

    @property
    def mistaken(self) -> bool:
        return set(self.taken_for) != set(self.clip.labels)


def rank(seeds: Sequence[Scores], checked: Collection[str] = ()) -> list[Suspect]:
    """Every clip, the most doubtful first and those already `checked` last. The seeds hold the same clips."""
    clips, classes = seeds[0].clips, seeds[0].classes
    heard, truth = np.mean([scores.probabilities for scores in seeds], 0), metrics.targets(clips, classes)
    # (clips, questions, answers): one question with an answer for each class, or a yes-or-no question for each tag.
    if seeds[0].multi_label:
        heard, truth = np.stack([1 - heard, heard], 2), np.stack([~truth, truth], 2)
    else:
        heard, truth = heard[:, None], truth[:, None]
    places, belief = np.unique([clip.location for clip in clips], return_inverse=True)[1], np.nan_to_num(heard) + FLOOR
    for question in range(truth.shape[1]):
        belief[:, question] *= _support(places, truth[:, question])
    belief /= belief.sum(2, keepdims=True)
    doubt, suspects = 1 - (belief * truth).sum(2), []

    def names(chances: np.ndarray) -> tuple[str, ...]:
        answers = chances.argmax(1)
        return tuple(classes[k] for k in (np.flatnonzero(answers) if seeds[0].multi_label else answers))

    for row in np.argsort(-doubt.max(1), kind="stable"):
        clip, question = clips[row], doubt[row].argmax()
        own = heard[row, question]
        p_label, p_suggestion = float(own @ truth[row, question]), float(own[belief[row, question].argmax()])
        suspects.append(
            Suspect(clip, names(heard[row]), names(belief[row]), p_label, p_suggestion, clip.filename in checked)
        )
    return sorted(suspects, key=lambda suspect: suspect.checked)


def _support(places: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(clips, answers): how much likelier each answer to a question is, given those of the location's other clips.

    Each location has a smoothing of its own, which those labels reveal: a mixture of Dirichlet distributions. So
    neighbours count for much where a location has one scene, and for nothing on a walk that passes through them all.
    """
    sizes, prior = np.bincount(places), (truth.sum(0) + 1) / (len(truth) + truth.shape[1])
    if sizes.max() == 1:
        return np.ones(truth.shape)
    counts, smoothings = np.zeros((len(sizes), truth.shape[1]), np.float32), SMOOTHINGS[:, None]
    np.add.at(counts, places, truth)
    # Log likelihoods of each location's labels, (smoothings, locations), then of each clip's neighbours'.
    whole = np.stack([(gammaln(counts + each * prior) - gammaln(each * prior)).sum(1) for each in SMOOTHINGS])
    whole += gammaln(smoothings) - gammaln(sizes + smoothings)
    likelihoods, others, totals = softmax(whole, 0), counts[places] - truth, sizes[places] - 1 + smoothings
    own = ((others * truth).sum(1) + smoothings * (truth @ prior)) / totals
    weights = likelihoods[:, places] / own * _shares(likelihoods)[:, None]
    weights /= weights.sum(0) * totals
    return others / prior * weights.sum(0)[:, None] + (SMOOTHINGS @ weights)[:, None]


def _shares(likelihoods: np.ndarray) -> np.ndarray:
    """How common each smoothing is among the locations, by expectation-maximisation."""
    shares = np.ones(len(likelihoods))
    for _ in range(ITERATIONS):
        shares = shares * (likelihoods @ (1 / (shares @ likelihoods))) / likelihoods.shape[1] + 1e-9
    return shares


def labels_text(labels: Sequence[str]) -> str:
    return TAG_SEPARATOR.join(labels) or NO_TAG


def to_check(suspects: Sequence[Suspect]) -> bytes:
    """The table that `prepare --corrections` reads. Without the byte-order mark, Excel misreads accents."""
    header = [FILE_COLUMN, "label", "suggestion", ANSWER_COLUMN, "p_label", "p_suggestion", "location", "checked"]
    rows = (
        [
            each.clip.filename,
            labels_text(each.clip.labels),
            labels_text(each.suggestion),
            "",
            f"{each.p_label:.3f}",
            f"{each.p_suggestion:.3f}",
            each.clip.location if each.clip.has_location else "",
            "yes" * each.checked,
        ]
        for each in suspects
    )
    return "".join(map(csv_line, [header, *rows])).encode("utf-8-sig")
