"""A study's plot: the validation score of each trial, in order and against each key."""

import math

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from asc_dist.recipe.space import Choice, Range
from asc_dist.report.charts import ACCENT, INK, MUTED, STYLE
from asc_dist.runs.study import Score, Study, Trial
from asc_dist.scoring.figures import main_metric
from asc_dist.system.console import printable
from asc_dist.system.files import atomic

COLUMNS, LONGEST_TICK = 3, 24
MARKS = {
    "done": {"marker": "o", "color": INK, "markersize": 4},
    "pruned": {"marker": "o", "color": MUTED, "markersize": 4, "markerfacecolor": "none"},
    "failed": {"marker": "x", "color": MUTED, "markersize": 4},
    "best": {"marker": "*", "color": ACCENT, "markersize": 11},
}


def save_plot(study: Study, winner: Trial) -> None:
    with rc_context(STYLE):
        figure = _figure(study, winner)
        for path in study.plot_files:
            with atomic(path) as scratch:
                figure.savefig(scratch, format=path.suffix[1:], dpi=200)


def _figure(study: Study, winner: Trial) -> Figure:
    groups: dict[str, list[Trial]] = {name: [] for name in MARKS}
    for trial in study.proposed():
        if (state := trial.state) != "unfinished":
            groups["best" if trial == winner else state if state in groups else "failed"].append(trial)
    scores = {
        name: [0 if name == "failed" else Score.of(t.metrics()).figure for t in own] for name, own in groups.items()
    }
    panels: list[tuple[str, Choice | Range | None]] = [("trial", None), *study.info().space.keys.items()]
    columns, rows = min(len(panels), COLUMNS), math.ceil(len(panels) / COLUMNS)
    figure = Figure((6.8, 0.4 + 2.1 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, (key, own) in zip(grid.flat, panels):
        for name, trials in groups.items():
            if trials:
                places = [_place(trial, key, own) for trial in trials]
                axes.plot(places, scores[name], linestyle="none", label=name, **MARKS[name])
        axes.set_xlabel(printable(key))
        if isinstance(own, Choice):
            ticks = [printable(text)[-LONGEST_TICK:] for text in own.texts]
            slant = {"rotation": 30, "ha": "right"} if sum(map(len, ticks)) > LONGEST_TICK else {}
            axes.set_xticks(range(len(ticks)), ticks, **slant)
            axes.set_xlim(-0.5, len(ticks) - 0.5)
        elif own and own.log:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.tick_params(axis="x", which="minor", labelbottom=False)
        elif not own or own.whole:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    metric = main_metric(winner.metrics()["multi_label"])
    for axes in grid[:, 0]:
        axes.set_ylabel(f"validation {metric}" + " (%)" * (metric == "accuracy"))
        if metric == "accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=len(MARKS))
    return figure


def _place(trial: Trial, key: str, own: Choice | Range | None) -> float:
    if own is None:
        return trial.number
    text = trial.proposal().values[key]
    return own.texts.index(text) if isinstance(own, Choice) else float(text)
