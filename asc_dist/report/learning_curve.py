"""For runs that differ only in how much of the data they trained on: would more recordings help?"""

from functools import partial
from math import log

import numpy as np

from asc_dist.report import charts
from asc_dist.report.comparison import Comparison, Result
from asc_dist.report.document import Cell, Chart, Section
from asc_dist.report.tables import figure_of, measure, table_of
from asc_dist.scoring.intervals import ALPHA, difference

SHARE = "data.share"
WORTHWHILE = 0.02  # the least gain for which recording as much again would pay


def sections(comparison: Comparison) -> list[Section]:
    if comparison.varied != [SHARE] or any(SHARE not in result.system.settings for result in comparison.results):
        return []
    results = sorted(comparison.results, key=_share)
    clips = [round(np.mean(result.system.training_clips)) for result in results]
    rows = [
        {
            "share %": Cell(f"{100 * _share(result):g}"),
            "training clips": Cell(f"{count:,}"),
            f"{measure(result)} %": figure_of(result.outcomes),
        }
        for result, count in zip(results, clips)
    ]
    table = table_of("Learning curve", rows, "Clips are a fold's mean. Every run is scored on the same clips.", 0)
    chart = Chart(
        "Score against the amount of data", partial(charts.learning_curve, clips, results), "The band is 95%."
    )
    return [Section("More data", [table, chart], [f"Should I record more? {answer(results)}"])]


def answer(results: list[Result]) -> str:
    """By what the last doubling gained. `results` go from the smallest share to the largest."""
    most = results[-1]
    half = min(
        (own for own in results if _share(own) < _share(most)), key=lambda own: abs(log(2 * _share(own) / _share(most)))
    )
    gain = difference(most.outcomes, half.outcomes)
    found = (
        f"Going from {_share(half):.0%} to {_share(most):.0%} of the training data changed the {measure(most)} by "
        f"{100 * gain.value:+z.1f} points (95%: {100 * gain.low:+z.1f} to {100 * gain.high:+z.1f})."
    )
    more = "Record at new locations. Doubling them again usually gains somewhat less than the last time."
    if gain.value >= WORTHWHILE and gain.p < ALPHA:
        return f"Yes. {found} {more}"
    if min(gain.high, 1 - most.value) < WORTHWHILE:
        return f"Probably not. {found} Checking the labels, or another recipe, is more likely to help."
    if gain.value >= WORTHWHILE:
        return f"Probably, though the gain could be noise. {found} {more}"
    return f"These runs can't tell. {found} More seeds, or more locations to test on, would narrow that."


def _share(result: Result) -> float:
    return result.system.settings[SHARE]
