"""Scores a trained fold, and stores its scores and figures."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from asc_dist.engine.setup import FoldSetup
from asc_dist.runs.folder import METRICS, SCORES, VALIDATION, FoldFolder, write_stored
from asc_dist.scoring import metrics
from asc_dist.scoring.figures import ESTIMATE, VALIDATION_CLIPS
from asc_dist.scoring.scores import Scores
from asc_dist.system.console import progress


def score_fold(setup: FoldSetup, check: Callable[[], None] = lambda: None) -> Scores:
    """One process scores every clip, so none is scored twice or left out. `check` may raise between batches."""
    clips = _clips(setup)
    with progress("Scoring", setup.spectrograms.crop_counts[clips].sum()) as advance:

        def advance_and_check(crops: int) -> None:
            advance(crops)
            check()

        return setup.score(clips, advance_and_check)


def write_results(setup: FoldSetup, fold: FoldFolder, scores: Scores, more: dict[str, Any]) -> None:
    """metrics.json, with `more` in it, comes last: it marks the fold as finished."""
    purpose = setup.recipe.cv.purpose
    if purpose == "final":
        figures = fold.origin()["estimate"] | {"scored_on": ESTIMATE}
    else:
        figures = metrics.summarise(scores.test_set(fold.number))
    if purpose == "trial":
        figures["scored_on"] = VALIDATION_CLIPS
    elif setup.split.validation:
        own = scores.select(np.isin(_clips(setup), setup.split.validation))
        clips = [replace(clip, fold=fold.number) for clip in own.clips]
        validation = Scores.held_out(own.classes, clips, own.probabilities, own.multi_label)
        validation.write(fold.path / VALIDATION)
        figures["validation"] = metrics.summarise(validation)
    scores.write(fold.path / SCORES)
    write_stored(fold.path / METRICS, figures | more)


def _clips(setup: FoldSetup) -> list[int]:
    return sorted({*setup.split.train, *setup.split.validation, *setup.split.test})
