"""The report's tables."""

from collections import Counter
from dataclasses import replace

import numpy as np

from asc_dist.report.comparison import Comparison, Result, result_of
from asc_dist.report.document import Cell, Table
from asc_dist.report.size import size_of
from asc_dist.runs.published import is_papers_data
from asc_dist.scoring import metrics
from asc_dist.scoring.figures import BY_FILE, SOFTMAX, SVM, main_metric
from asc_dist.scoring.intervals import ALPHA, Outcomes, estimate
from asc_dist.scoring.scores import is_by_file

MOST_DEVICES, MOST_PAIRS, MOST_MISTAKES = 16, 5, 20
OUTPUTS = {
    SOFTMAX: "Softmax: the networks' own answers.",
    SVM: "SVM: those of a second classifier, fitted to what the networks extract.",
}
TAG_COLUMNS = {
    "average_precision": "average precision",
    "prevalence": "by chance",
    "precision": "precision",
    "recall": "recall",
}
LWLRAP = "lwlrap says how well a clip's true tags are ranked above the others, and is 100 if they all come first."
MOST_SETTINGS_IN_TERMINAL = 4
NOTHING = Cell("")


def measure(result: Result) -> str:
    return main_metric(result.multi_label)


def scores(comparison: Comparison) -> Table:
    results = [output for result in comparison.results for output in comparison.outputs(result)]
    heading = "validation " * comparison.on_validation + measure(results[0])
    rows = [
        {
            "run": Cell(result.system.name),
            "from": NOTHING if result.multi_label else Cell(result.output),
            f"{heading} %": figure_of(result.outcomes),
            "validation %": _validation(result) if result.output == SOFTMAX else NOTHING,
            "log loss": Cell(f"{result.log_loss:.3f}"),
            "seeds": Cell(str(len(result.seeds))) if any(len(other.seeds) > 1 for other in results) else NOTHING,
            "SD": Cell(f"{100 * result.outcomes.per_seed().std(ddof=1):.1f}") if len(result.seeds) > 1 else NOTHING,
            "published": Cell(f"{figure:.1f}") if (figure := comparison.published(result)) is not None else NOTHING,
        }
        for result in results
    ]
    first = comparison.baseline
    notes = [LWLRAP if first.multi_label else "Accuracy is the mean over classes."]
    notes.append("Log loss also counts how sure the answers were, and lower is better.")
    notes += [text for name, text in OUTPUTS.items() if any(row["from"].text == name for row in rows)]
    if is_papers_data(first.system.origin) and not first.multi_label:
        notes.append("The paper's Table 3 has the softmax, and the submissions have SVMs.")
    if any(row["validation %"].text for row in rows):
        notes.append("Validation clips are set aside from training, to choose settings by.")
    if len(rows) > len(comparison.results):
        notes.append("`asc-dist predict` uses each run's first row, and the rest of the report is about it.")
    several = [len(result.seeds) > 1 for result in results]
    notes.append("The ranges (95%) allow for the luck of which locations were recorded.")
    if any(several):
        notes.append("With several seeds, figures are their mean, SD is their spread, and intervals cover them too.")
    if not all(several):
        notes.append("With one seed they don't cover the luck of training: `asc-dist cv --seeds 5` measures it.")
    title = f"Scores, {BY_FILE}" if is_by_file(first.clips) else "Scores"
    return table_of(title, rows, " ".join(notes), text_columns=1 if first.multi_label else 2)


def differences(comparison: Comparison, subject: str = "Against the baseline") -> Table:
    mixed = len({result.output for result in comparison.results}) > 1
    rows = [
        {
            "run": Cell(result.system.name),
            "from": Cell(result.output) if mixed else NOTHING,
            "points": Cell(f"{100 * gap.value:+z.1f}", (f"{100 * gap.low:+z.1f}", f"{100 * gap.high:+z.1f}")),
            "p": Cell("<0.001" if gap.p < 0.001 else f"{gap.p:.3f}"),
            "verdict": Cell("unclear") if gap.p >= ALPHA else Cell("higher" if gap.value > 0 else "lower", strong=True),
        }
        for result, gap in zip(comparison.results[1:], comparison.differences)
    ]
    note = "A test paired by location. Unclear: a gap of this size could be noise."
    if len(rows) > 1:
        note += f" p and the verdict are corrected for {len(rows)} comparisons (Holm); the intervals are not."
    if any(len(result.seeds) == 1 for result in comparison.results):
        note += " With one seed, a verdict is about these trained models, not their recipes."
    first = comparison.baseline
    title = f"{subject}, {first.system.name}{'' if first.multi_label else f' ({first.output})'}"
    return table_of(title, rows, note, text_columns=2 if mixed else 1)


def settings(comparison: Comparison) -> Table:
    """The longer list, of runs or of settings, runs downwards."""
    systems, keys = [result.system for result in comparison.results], comparison.varied
    grid = [[system.name, *(_setting(key, system.settings.get(key, "")) for key in keys)] for system in systems]
    columns, *rows = zip(["setting", *keys], *grid) if len(keys) > len(systems) else (["run", *keys], *grid)
    cells = [list(map(Cell, row)) for row in rows if keys]
    fits = len(columns) <= 1 + MOST_SETTINGS_IN_TERMINAL
    note = "An ensemble's cell is empty where its members differ." * any(NOTHING in row for row in cells)
    return Table("Settings that differ", list(columns), cells, note, text_columns=len(columns), in_terminal=fits)


def _setting(key: str, value: object) -> str:
    if isinstance(value, list) and value:
        return f"{len(value):,} locations" if key == "cv.tuned_on" else ", ".join(map(str, value))
    if value in (None, []):
        return "none"
    return f"{value:g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)


def device_groups(results: list[Result]) -> Table:
    groups = [result.device_groups() for result in results]
    rows = [
        {"run": Cell(result.system.name)} | {name: figure_of(result.outcomes.select(own[name])) for name in own}
        for result, own in zip(results, groups)
        if own
    ]
    real = "Real: a, b and c. Seen: the other devices" if any("real" in own for own in groups) else "Seen: the devices"
    note = f"{real} of the training clips. Unseen: those absent from them."
    return table_of(f"By kind of device, {measure(results[0])} %", rows, note)


def folds(result: Result) -> Table:
    system, rows = result.system, []
    wholes = [result_of(system, name, [clip.filename for clip in system.seeds[0].clips]) for name in system.outputs]
    numbers = sorted({clip.fold or 0 for clip in wholes[0].clips})
    for number in [*numbers, None] if len(numbers) > 1 else []:
        keep = wholes[0].where(lambda clip, number=number: number in (None, clip.fold))  # type: ignore[misc]
        count = sum(number in (None, clip.fold) for clip in wholes[0].clips)
        title = "all" if number is None else system.titles.get(number, str(number)).removeprefix("fold ")
        row = {"fold": Cell(title), "clips": Cell(f"{count:,}")}
        names = [measure(whole) if whole.multi_label else whole.output for whole in wholes]
        row |= {name: figure_of(whole.outcomes.select(keep)) for name, whole in zip(names, wholes)}
        rows.append(row | {"validation": _validation(result, number)})
    official = any(clip.split == "test" for clip in wholes[0].clips)
    note = "Each fold tests on its own part of the clips, with networks that trained on other locations."
    if len(wholes[0].clips) != len(result.clips):
        note += f" Unlike the other tables, this one has all {len(wholes[0].clips):,} clips that the run has scored."
    note += " The other folds have another mix of clips than the official test set, and may be easier." * (
        official and not system.settings.get("cv.hold_out")
    )
    return table_of(f"By fold, {measure(result)} %", rows, note)


def classes(result: Result) -> Table:
    labels, rows = result.items[1], []
    parts = {k: result.outcomes.select(labels == k) for k in np.unique(labels)}
    for k, part in sorted(parts.items(), key=lambda pair: pair[1].values.mean()):
        counts = {"clips": Cell(f"{len(part.classes):,}"), "locations": Cell(f"{len(set(part.locations)):,}")}
        rows.append({"class": Cell(result.classes[k]), **counts, f"{measure(result)} %": figure_of(part, shaded=True)})
    untested = len(result.classes) - len(parts)
    return table_of("By class, hardest first", rows, f"{untested} other class(es) have no test clip." * bool(untested))


def tags(result: Result) -> Table:
    truth, rows = metrics.targets(result.clips, result.classes), []
    means = {}
    for k in np.flatnonzero(truth.any(0)):
        seeds = [metrics.tag_figures(truth[:, k], scores.probabilities[:, k]) for scores in result.seeds]
        means[k] = {key: np.mean([own[key] for own in seeds]) for key in TAG_COLUMNS}
    for k in sorted(means, key=lambda k: means[k]["average_precision"]):
        cells = {f"{title} %": Cell(f"{100 * means[k][key]:.1f}") for key, title in TAG_COLUMNS.items()}
        if isinstance(result.system.threshold, dict):
            cells["threshold %"] = Cell(f"{100 * result.system.threshold[result.classes[k]]:.1f}")
        rows.append({"tag": Cell(result.classes[k]), "clips": Cell(f"{truth[:, k].sum():,}"), **cells})
    note = (
        "Precision is the share of predicted tags that are right, and recall the share of true tags that are found, "
        f"both from a probability of {metrics.THRESHOLD:.0%}. Average precision sums up all thresholds."
    )
    if result.system.threshold:
        note += " `asc-dist predict` uses each tag's own threshold, which these clips chose."
    return table_of("By tag, hardest first", rows, note)


def devices(result: Result) -> Table:
    rows = [
        {
            "device": Cell(name),
            "clips": Cell(f"{sum(clip.device == name for clip in result.clips):,}"),
            f"{measure(result)} %": figure_of(result.outcomes.select(items), shaded=True),
        }
        for name, items in _devices(result).items()
    ]
    return table_of("By device", rows, _devices_note(result))


def classes_by_device(*results: Result) -> Table:
    """Of one result, or of the baseline and another as in the technical report's Table 4."""
    first, rows = results[0], []
    every = np.ones(len(first.items[1]), bool)
    by_class = [(first.classes[k], first.items[1] == k) for k in np.unique(first.items[1])]
    by_device = [*_devices(first).items(), ("all", every)]

    def cell(items: np.ndarray) -> Cell:
        if not items.any():
            return NOTHING
        if len(results) == 1:
            return figure_of(first.outcomes.select(items), shaded=True)
        before, after = (100 * result.outcomes.select(items).per_seed().mean() for result in results)
        return Cell(f"{before:.1f} / {after:.1f}", strong=round(after, 1) > round(before, 1))

    for name, members in [*by_class, ("all", every)] if len(by_device) > 1 else []:
        rows.append([Cell(name), *(cell(members & items) for _, items in by_device)])
    title, note = f"Class × device, {measure(first)} %", _devices_note(first)
    if len(results) > 1:
        title += f": {first.system.name} / {results[1].system.name}"
        note = f"Bold where the second is higher. Single cells are noisy: each run's own table has intervals. {note}"
    return Table(title, ["class", *(name for name, _ in by_device)], rows, note, in_terminal=False)


def confused_pairs(*results: Result) -> Table:
    """The first result's most confused pairs and, as in the paper's Table 4, what a second makes of them."""
    names, both_ways = results[0].classes, [np.triu(result.confusion + result.confusion.T, 1) for result in results]
    order = np.argsort(-both_ways[0], axis=None, kind="stable")[:MOST_PAIRS]
    pairs = [(a, b) for a, b in zip(*np.unravel_index(order, both_ways[0].shape)) if both_ways[0][a, b]]
    counts = [(f"{names[a]} – {names[b]}", [each[a, b] for each in both_ways]) for a, b in pairs]
    counts += [("total", np.sum([numbers for _, numbers in counts], 0).tolist())] if len(counts) > 1 else []
    digits = int(any(len(result.seeds) > 1 for result in results))
    rows = []
    for title, numbers in counts:
        reduction = [numbers[0] - numbers[1]] if len(numbers) > 1 else []
        rows.append([Cell(title), *(Cell(f"{number:,.{digits}f}") for number in (*numbers, *reduction))])
    columns = [*(result.system.name for result in results), "reduction"] if len(results) > 1 else ["clips"]
    note = f"Clips of either class that were taken for the other{', as a mean over seeds' * digits}."
    if len(results) > 1:
        note += " The pairs are the baseline's worst, so chance alone tends to show a reduction."
    return Table("Most confused pairs", ["pair", *columns], rows, note)


def mistakes(result: Result) -> Table:
    probabilities = np.mean([scores.probabilities for scores in result.seeds], 0)
    guesses, belief = probabilities.argmax(1), np.zeros(len(probabilities))
    np.maximum.at(belief, result.items[0], probabilities[result.items])
    order = np.argsort(belief - probabilities.max(1), kind="stable")
    wrong = [index for index in order if result.classes[guesses[index]] not in result.clips[index].labels]
    # A clip without a tag is right unless some tag is predicted.
    wrong = [index for index in wrong if result.clips[index].labels or probabilities[index].max() >= metrics.THRESHOLD]
    rows = [
        {
            "file": Cell(result.clips[index].filename),
            "label": Cell(", ".join(result.clips[index].labels)),
            "taken for": Cell(result.classes[guesses[index]]),
            "its probability": Cell(f"{probabilities[index].max():.3f}"),
            "the label's": Cell(f"{belief[index]:.3f}"),
        }
        for index in wrong[:MOST_MISTAKES]
    ]
    note = f"The most confident of {len(wrong):,}. The label may be what is wrong."
    note += " Probabilities are means over seeds." * (len(result.seeds) > 1)
    return replace(table_of("Worst mistakes", rows, note, text_columns=3), in_terminal=False)


def sizes(results: list[Result], trust_code: bool) -> Table:
    rows = []
    note = (
        "Of one fold's networks, without the spectrogram, SVMs or a frozen tagger, and at 16 bits a parameter. "
        "MMACs are millions of multiply-adds. A crop is the stretch of audio that a network hears at once."
    )
    for system in (result.system for result in results):
        each = [size_of(path, trust_code) for path in system.models]
        work = [size.multiply_adds for size in each if size.multiply_adds is not None]
        per_second = [size.multiply_adds_per_second or 0 for size in each]
        counted = len(work) == len(each)
        rows.append(
            {
                "run": Cell(system.name),
                "parameters": Cell(f"{sum(size.parameters for size in each):,}"),
                "kB": Cell(f"{sum(size.bytes for size in each) / 1000:,.1f}"),
                "MMACs a second": Cell(f"{sum(per_second) / 1e6:,.1f}") if counted else NOTHING,
                "MMACs a crop": Cell(f"{sum(work) / 1e6:,.1f}" if counted else "not counted"),
                "crop s": Cell(", ".join(dict.fromkeys(f"{size.crop_seconds:g}" for size in each))),
            }
        )
    if any(row["MMACs a crop"].text == "not counted" for row in rows):
        note += (
            " Counting a network of your own runs its code: add --trust-code. Until then its buffers may be counted."
        )
    return table_of("Size", rows, note)


def _validation(result: Result, fold: int | None = None) -> Cell:
    return replace(figure_of(own.outcomes), bounds=None) if (own := result.validation(fold)) else NOTHING


def figure_of(outcomes: Outcomes, *, shaded: bool = False) -> Cell:
    if not len(outcomes.classes):  # no clip has a tag
        return NOTHING
    value, low, high = estimate(outcomes)
    return Cell(f"{100 * value:.1f}", (f"{100 * low:.1f}", f"{100 * high:.1f}"), value if shaded else None)


def _devices(result: Result) -> dict[str, np.ndarray]:
    """The items of each of the commonest devices."""
    counts = Counter(clip.device for clip in result.clips if clip.device)
    names = np.array([clip.device or "" for clip in result.clips])[result.items[0]]
    return {name: names == name for name in sorted(dict(counts.most_common(MOST_DEVICES)))}


def _devices_note(result: Result) -> str:
    count = len({clip.device for clip in result.clips if clip.device})
    return f"The {MOST_DEVICES} commonest of {count:,} devices." if count > MOST_DEVICES else ""


def table_of(title: str, rows: list[dict[str, Cell]], note: str = "", text_columns: int = 1) -> Table:
    """Without the columns that are empty throughout."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [name for name in names if any(row.get(name, NOTHING) != NOTHING for row in rows)]
    return Table(title, columns, [[row.get(name, NOTHING) for name in columns] for row in rows], note, text_columns)
