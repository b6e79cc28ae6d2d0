"""An ensemble's held-out scores, its calibration and its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.ensemble.calibration import Calibration, fit
from asc_dist.ensemble.combine import Evidence, join, join_with_evidence, svm_probabilities
from asc_dist.ensemble.novelty import Novelty
from asc_dist.ensemble.svm import Svm
from asc_dist.recipe.schema import Combine
from asc_dist.runs.folder import SCORES, VALIDATION, FoldFolder, Run
from asc_dist.scoring.calibration import claims
from asc_dist.scoring.figures import ESTIMATE, HELD_OUT, OFFICIAL, VALIDATION_CLIPS
from asc_dist.scoring.metrics import summarise
from asc_dist.scoring.scores import Scores, mean_per_clip, targets

Tally = tuple[Scores, dict[str, Any], Calibration | None]


@dataclass(frozen=True)
class HeldOut:
    """What one member made of the clips that it never trained on."""

    fold: FoldFolder
    used: Scores  # by its SVMs, if it has any
    softmax: Scores
    novelty: np.ndarray  # (clips,)
    has_official_test: bool

    @classmethod
    def of(cls, fold: FoldFolder, test: Scores, svms: Mapping[str, Svm], novelty: Novelty, official: bool) -> "HeldOut":
        softmax = used = Scores.held_out(test.classes, test.clips, test.probabilities, test.multi_label)
        if not test.clips:  # a final model
            return cls(fold, used, softmax, np.zeros(0), official)
        if svms:
            used = replace(
                used, probabilities=mean_per_clip(svm_probabilities(svms, test.embeddings), test.crop_counts)
            )
        distances = novelty(torch.from_numpy(test.embeddings))[:, None].numpy()
        return cls(fold, used, softmax, mean_per_clip(distances, test.crop_counts)[:, 0], official)


def tally(held_out: Sequence[HeldOut], how: Combine) -> Tally:
    """Every held-out clip's scores, the figures, and the calibration if there are clips to fit one on."""
    scores, evidence = _joined(held_out, how)
    usable = np.array([clip.split != "test" for clip in scores.clips])
    calibration = None
    if usable.any():
        clips = scores.select(usable).clips
        own = Evidence(*(each[usable] for each in evidence))
        calibration = fit(own, clips, targets(clips, scores.classes), scores.multi_label)
        scores = replace(scores, probabilities=calibration.held_out(evidence, scores.clips))
    softmax = [replace(part, used=part.softmax) for part in held_out]
    figures = _figures(scores, held_out, how, calibration)
    figures["softmax"] = _figures(_joined(softmax, how)[0], softmax, how, None)
    if all(part.fold.metrics().get("validation") and (part.fold.path / VALIDATION).exists() for part in held_out):
        figures["validation"] = summarise(join([Scores.read(part.fold.path / VALIDATION) for part in held_out], how))
    if calibration and not scores.multi_label:
        confidence, right = claims(scores.probabilities, targets(scores.clips, scores.classes), False)
        answered = right[confidence >= calibration.threshold]
        figures["answered"] = {
            "share": len(answered) / len(right),
            "accuracy": float(answered.sum() / max(1, len(answered))),
        }
    return scores, figures, calibration


def carried_over(final: Run) -> Tally:
    """A final model has no held-out clips. It takes all three from the cross-validation that it came from."""
    source = Run(final.path.absolute().parent).ensemble
    figures = ensemble_folder.metrics(source) | {"scored_on": ESTIMATE}
    return Scores.read(source / SCORES), figures, ensemble_folder.read_calibration(source)


def _joined(held_out: Sequence[HeldOut], how: Combine) -> tuple[Scores, Evidence]:
    return join_with_evidence([part.used for part in held_out], [part.novelty for part in held_out], how)


def _calibrated(held_out: Sequence[HeldOut], how: Combine, calibration: Calibration | None) -> Scores:
    scores, evidence = _joined(held_out, how)
    return replace(scores, probabilities=calibration.held_out(evidence, scores.clips)) if calibration else scores


def _figures(
    scores: Scores, held_out: Sequence[HeldOut], how: Combine, calibration: Calibration | None
) -> dict[str, Any]:
    """Of all members' `scores`. A fold's own come from that fold's members alone."""
    folds = {}
    for number in sorted({part.fold.number for part in held_out}):
        own = [part for part in held_out if part.fold.number == number]
        title = {"title": own[0].fold.title}
        folds[str(number)] = summarise(_calibrated(own, how, calibration).test_set(number)) | title
    headline = pooled = summarise(scores)
    scored_on = VALIDATION_CLIPS if held_out[0].fold.recipe().cv.purpose == "trial" else HELD_OUT
    if any(part.has_official_test for part in held_out):
        headline, scored_on = summarise(scores.select(clip.split == "test" for clip in scores.clips)), OFFICIAL
    return headline | {"scored_on": scored_on, "folds": folds, "pooled_accuracy": pooled["accuracy"], "pooled": pooled}
