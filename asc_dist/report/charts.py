"""The report's figures, sized for a paper's column or page."""

import math
from collections import Counter
from itertools import accumulate
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.manifold import TSNE

from asc_dist.report.comparison import Comparison, Result
from asc_dist.runs.folder import FoldFolder
from asc_dist.scoring.calibration import Coverage, Reliability
from asc_dist.scoring.intervals import ALPHA, estimate
from asc_dist.scoring.scores import Scores, mean_per_clip
from asc_dist.system.console import printable

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.parse_math": False,  # a class may be called $x$
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.1,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",  # so that the browser's fonts draw any script
    "svg.hashsalt": "asc-dist",
}
COLOURS = colormaps["tab10"].colors  # type: ignore[attr-defined]
MARKERS = "os^DvP<X>*"
INK, ACCENT, MUTED, GRID = "#222222", "#1f5fa8", "#8a8f98", "#e8e8e8"
LONGEST_NAME = 28
MOST_ANNOTATED, MOST_NAMED, MOST_IN_LEGEND, MOST_DOTTED, MOST_CURVE_POINTS = 16, 80, 60, 15, 400
FEWEST_EMBEDDED, MOST_EMBEDDED = 5, 1000


def comparison(compared: Comparison) -> Figure:
    results = compared.results
    figure = Figure((6.8, 0.85 + 0.24 * len(results)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, gridspec_kw={"wspace": 0.06})
    for row, result in enumerate(results):
        _bar(left, row, *estimate(result.outcomes), colour=INK)
    if published := [(p, row) for row, result in enumerate(results) if (p := compared.published(result)) is not None]:
        left.plot(*zip(*published), "x", color=COLOURS[1], markersize=5, label="published")
    for row, gap in enumerate(compared.differences, 1):
        clear = gap.p < ALPHA
        _bar(right, row, *gap[:3], colour=ACCENT if clear else MUTED, label=f"p {'<' if clear else '≥'} {ALPHA}")
    right.axvline(0, color=INK, linewidth=0.6)
    right.tick_params(left=False)
    right.spines["left"].set_visible(False)
    mixed = len({result.output for result in results}) > 1
    names = [_short(result.system.name) + f" ({result.output})" * mixed for result in results]
    left.set_yticks(range(len(results)), names)
    left.set(xlabel="lwlrap (%)" if results[0].multi_label else "Accuracy (%)", ylim=(len(results) - 0.5, -0.5))
    right.set_xlabel("Difference from the baseline (points)")
    entries = {label: handle for axes in (left, right) for handle, label in zip(*axes.get_legend_handles_labels())}
    figure.legend(entries.values(), entries, loc="outside upper right", ncols=3)
    for axes in (left, right):
        axes.grid(axis="x", color=GRID, linewidth=0.5)
    return figure


def confusion(result: Result) -> Figure:
    count, totals = len(result.classes), result.confusion.sum(1, keepdims=True)
    shares = 100 * result.confusion / np.where(totals, totals, np.nan)
    side = min(1.2 + 0.21 * count, 7.5)
    figure = Figure((side + 0.7, side))
    axes = figure.subplots()
    scale = PowerNorm(0.5, 0, 100)  # on a linear one, the mistakes are too pale to see
    image = axes.imshow(shares, cmap="Blues", norm=scale, interpolation="none")
    bar = axes.inset_axes((1.03, 0, 0.035, 1))
    figure.colorbar(image, cax=bar, label="Share of the true class (%)", ticks=[0, 5, 10, 25, 50, 75, 100])
    if count <= MOST_NAMED:
        names, size = [_short(name) for name in result.classes], min(8, 340 / count)
        axes.set_xticks(range(count), names, size=size, rotation=45 if count <= 30 else 90, ha="right", va="center")
        axes.set_yticks(range(count), names, size=size)
        for label in axes.get_xticklabels():
            label.set_rotation_mode("anchor")
    if count <= MOST_ANNOTATED:
        for row, column in zip(*np.nonzero(shares >= 0.5)):
            share = shares[row, column]
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", size=7, c="white" if share > 35 else INK)
    axes.set(xlabel="Predicted class", ylabel="True class")
    axes.tick_params(length=0, pad=5)
    axes.spines[:].set_visible(True)
    return figure


def reliability(bins: Reliability, multi_label: bool) -> Figure:
    figure, axes = _column()
    points = 100 * bins.confidence, 100 * bins.accuracy
    axes.plot([0, 100], [0, 100], "--", color=MUTED, linewidth=0.7)
    axes.plot(*points, color=ACCENT, linewidth=0.7)
    axes.scatter(*points, s=6 + 70 * bins.clips / bins.clips.max(), color=ACCENT, linewidths=0, clip_on=False, zorder=3)
    ylabel = "Tags that are there (%)" if multi_label else "Answers that are right (%)"
    axes.set(xlabel="Probability given (%)", ylabel=ylabel, xlim=(0, 100), ylim=(0, 100))
    return figure


def coverage(curve: Coverage, mark: tuple[float, float] | None) -> Figure:
    figure, axes = _column()
    count = len(curve.answered)
    # The first few clips would make the line jump.
    shown = np.unique(np.linspace(count // 20, count - 1, MOST_CURVE_POINTS).astype(int))
    axes.plot(100 * curve.answered[shown], 100 * curve.accuracy[shown], color=ACCENT, clip_on=False)
    if mark:
        axes.plot(*np.multiply(100, mark), "o", color=INK, markersize=4, clip_on=False)
        axes.annotate(
            "threshold", (100 * mark[0], 100 * mark[1]), (-4, -5), textcoords="offset points", ha="right", va="top"
        )
    floor = max(0, min(90, 100 * curve.accuracy[shown].min() - 5))
    axes.set(xlabel="Clips answered (%)", ylabel="Answers that are right (%)", xlim=(0, 100), ylim=(floor, 100))
    return figure


def learning_curve(clips: list[int], results: list[Result]) -> Figure:
    figure, axes = _column()
    value, low, high = 100 * np.array([estimate(result.outcomes) for result in results]).T
    axes.fill_between(clips, low, high, color=ACCENT, alpha=0.15, linewidth=0)
    axes.plot(clips, value, "o-", color=ACCENT, markersize=4)
    axes.set(xlabel="Training clips", ylabel="lwlrap (%)" if results[0].multi_label else "Accuracy (%)", xlim=(0, None))
    return figure


def _column() -> tuple[Figure, Axes]:
    figure = Figure((3.4, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.grid(color=GRID, linewidth=0.5)
    return figure, axes


def training(histories: list[list[FoldFolder]]) -> Figure:
    """Each history is a fold, after any whose training it continues."""
    logs = {_short(folds[-1].title): _end_to_end(folds) for folds in histories}
    titles = {
        "loss": "Training loss",
        "lr": "Learning rate",
        "validation_loss": "Validation loss",
        "validation_accuracy": "Validation accuracy",
    }
    keys = [key for key in titles if any(key in line for log in logs.values() for line in log)]
    rows = math.ceil(len(keys) / 2)
    figure = Figure((6.8, 0.3 + 1.9 * rows), layout="constrained")
    for axes, key in zip(figure.subplots(rows, 2, squeeze=False, gridspec_kw={"wspace": 0.08}).flat, keys):
        for index, (title, log) in enumerate(logs.items()):
            style = ".-" if len(log) <= MOST_DOTTED else "-"
            axes.plot(*_curve(log, key), style, color=COLOURS[index % len(COLOURS)], label=title)
        for start in accumulate(fold.epochs() for fold in histories[0][:-1]):
            axes.axvline(start, linestyle="--", color=MUTED, linewidth=0.7)
        axes.set(xlabel="Epoch", ylabel=titles[key], xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.set_ylim(bottom=0 if key == "lr" else None)
    if len(logs) <= len(COLOURS):
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=5)
    return figure


def sample_of(scores: Scores) -> Scores | None:
    """Few enough clips for t-SNE to take seconds. None if there is nothing to spread out."""
    sample = scores.select(np.random.default_rng(0).permutation(len(scores.clips)) < MOST_EMBEDDED)
    if len(sample.clips) < FEWEST_EMBEDDED or not sample.embeddings.size:
        return None
    spread = np.ptp(mean_per_clip(sample.embeddings, sample.crop_counts), axis=0)
    return sample if np.isfinite(spread).all() and (spread > 0).sum() > 1 else None


def embeddings(sample: Scores, groupings: dict[str, list[str]]) -> Figure:
    """One t-SNE, in a panel for each way of naming the clips."""
    means = mean_per_clip(sample.embeddings, sample.crop_counts)
    points = TSNE(perplexity=min(30, (len(means) - 1) / 3), max_iter=500, random_state=0).fit_transform(means)
    figure = Figure((3.4 * len(groupings), 3.3))
    figure.subplots_adjust(0, 0, 1, 1, wspace=0.05)
    for axes, (kind, names) in zip(figure.subplots(1, len(groupings), squeeze=False).flat, groupings.items()):
        _scatter(axes, points, np.array(names))
        axes.set_title(f"By {kind}", size=8)
    return figure


def _scatter(axes: Axes, points: np.ndarray, names: np.ndarray) -> None:
    shown, size = sorted(dict(Counter(names.tolist()).most_common(MOST_IN_LEGEND))), 3 if len(points) > 300 else 4.5
    style: dict[str, Any] = {"linestyle": "", "markersize": size, "markeredgewidth": 0, "alpha": 0.85}
    rest = axes.plot(*points[~np.isin(names, shown)].T, marker=".", color=MUTED, **style)
    handles = []
    for index, name in enumerate(shown):
        # Shapes change along with colours, for print in grey and for readers who see fewer colours.
        marker, colour = MARKERS[(index + index // len(COLOURS)) % len(MARKERS)], COLOURS[index % len(COLOURS)]
        handles += axes.plot(*points[names == name].T, marker=marker, color=colour, **style)
    labels = [*map(_short, shown), *["others"] * (len(set(names)) > len(shown))]
    font = 7 if len(labels) <= 21 else 6
    columns = min(5, 460 // (font * (max(map(len, labels)) + 4)))  # as many as fit under the panel
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": columns, "fontsize": font}
    place |= {"handletextpad": 0.1, "columnspacing": 0.7, "labelspacing": 0.3, "markerscale": 5.5 / size}
    axes.legend([*handles, *rest][: len(labels)], labels, **place)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=MUTED)


def _bar(axes: Axes, row: int, value: float, low: float, high: float, *, colour: str, label: str = "") -> None:
    axes.plot([100 * low, 100 * high], [row, row], color=colour)
    axes.plot(100 * value, row, "o", color=colour, markersize=4, label=label)


def _end_to_end(folds: list[FoldFolder]) -> list[dict[str, Any]]:
    """Their logs as one. Each line gets its `position`: the epochs since the first began, with the fraction."""
    lines, before = [], 0
    for fold in folds:
        log = fold.log()
        per_epoch = max((line["step"] / line["epoch"] for line in log), default=1)
        lines += [line | {"position": before + line["step"] / per_epoch} for line in log]
        before += fold.epochs()
    return lines


def _curve(log: list[dict[str, Any]], key: str) -> np.ndarray:
    """(2, points): epochs and values, with neighbours averaged in a long log."""
    points = np.array([(line["position"], line[key]) for line in log if key in line]).reshape(-1, 2)
    if len(points) > MOST_CURVE_POINTS:
        points = np.array([part.mean(0) for part in np.array_split(points, MOST_CURVE_POINTS)])
    return points.T


def _short(name: str) -> str:
    half = LONGEST_NAME // 2
    return printable(name if len(name) <= LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}")
