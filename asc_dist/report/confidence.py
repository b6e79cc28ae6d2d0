"""Whether a system's probabilities can be taken at their word, and what saying "unknown" gains."""

from functools import partial

import numpy as np

from asc_dist.report import charts
from asc_dist.report.comparison import Result
from asc_dist.report.document import Cell, Chart, Table
from asc_dist.report.tables import table_of
from asc_dist.scoring.calibration import calibration_error, coverage, reliability
from asc_dist.scoring.scores import Scores


def table(results: list[Result]) -> Table:
    rows = []
    for result in (result for result in results if not result.multi_label):
        # Each seed's reliability has bins of its own, so the figures are averaged, and not the bins.
        sure, right = np.mean([np.average(own[:2], 1, own.clips) for own in map(reliability, result.seeds)], 0)
        error = np.mean([calibration_error(scores) for scores in result.seeds])
        figures = {"sure %": sure, "right %": right, "error": error}
        if isinstance(threshold := result.system.threshold, float):
            answered, accuracy = _at_threshold(result.seeds[0], threshold)
            figures |= {"threshold %": threshold, "answered %": answered, "then right %": accuracy}
        rows.append({"run": Cell(result.system.name)} | {key: Cell(f"{100 * x:.1f}") for key, x in figures.items()})
    note = (
        "Sure is the mean probability of the answers, and should be close to the share of clips that are right. "
        "The calibration error is the usual gap between the two, in points, at each level of probability."
    )
    if any("threshold %" in row for row in rows):
        note += " Below the threshold, `asc-dist predict` says unknown, and the last column is of the other clips."
    if any("threshold %" not in row for row in rows):
        note += (
            " A run without a threshold is not calibrated. `asc-dist ensemble RUN` does that, if the run has "
            "tested on clips outside any official test set."
        )
    return table_of("How far to trust the probabilities", rows, note)


def _at_threshold(scores: Scores, threshold: float) -> tuple[float, float]:
    """The share of clips that is answered, and the share of those that is right."""
    curve = coverage(scores)
    last = int((curve.threshold >= threshold).sum()) - 1
    return (float(curve.answered[last]), float(curve.accuracy[last])) if last >= 0 else (0.0, 0.0)


def figures(result: Result) -> list[Chart]:
    """Of the first seed, whose threshold it is."""
    scores, threshold = result.seeds[0], result.system.threshold
    claim, error = "is there" if result.multi_label else "is right", 100 * calibration_error(scores)
    note = (
        f"Points on the diagonal mean that {'a tag' if result.multi_label else 'an answer'} of 70% {claim} 70% of the "
        f"time. Larger points stand for more clips. The calibration error is {error:.1f} points."
    )
    found = [Chart("Reliability", partial(charts.reliability, reliability(scores), result.multi_label), note)]
    if not result.multi_label:
        mark = _at_threshold(scores, threshold) if isinstance(threshold, float) else None
        note = "Leaving the least certain clips unanswered makes the remaining answers right more often."
        note += f" The dot is the threshold of {threshold:.1%}." if mark else ""
        found.append(
            Chart("Accuracy against the share answered", partial(charts.coverage, coverage(scores), mark), note)
        )
    return found
