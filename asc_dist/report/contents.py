"""Which tables and charts a report holds, and in what order."""

from functools import partial

import numpy as np

from asc_dist.errors import listing
from asc_dist.report import charts, confidence, learning_curve, tables
from asc_dist.report.comparison import Comparison, Result
from asc_dist.report.document import Chart, Document, Part, Playlist, Section, Table
from asc_dist.report.systems import history
from asc_dist.scoring import metrics
from asc_dist.scoring.figures import failures
from asc_dist.scoring.intervals import estimate
from asc_dist.scoring.scores import is_by_file

SYNTHETIC = "Synthetic data: these scores show that the pipeline works, and say nothing about real audio."


def contents(comparison: Comparison, trust_code: bool, playlist: Playlist | None = None) -> Document:
    results, first = comparison.results, comparison.baseline
    several = len(results) > 1
    sections = [*learning_curve.sections(comparison), _overview(comparison, trust_code)]
    for result in results:
        # t-SNE takes seconds, so a long comparison has it for only the two systems that it sets side by side.
        sections.append(_details(result, embed=result is first or result is comparison.rival, folded=several))
    if playlist:
        sections.append(Section("Review", [playlist]))
    title = f"{len(results)} runs compared" if several else first.system.name
    return Document(title, _subtitle(comparison), first.system.origin["synthetic"], _warnings(comparison), sections)


def _subtitle(comparison: Comparison) -> str:
    clips, origin = comparison.baseline.clips, comparison.baseline.system.origin
    folds = sorted({clip.fold or 0 for clip in clips})
    held_out = f"the test set of fold {folds[0]}" if len(folds) == 1 else f"the test sets of folds {listing(folds)}"
    if "cv.hold_out" in comparison.varied:
        held_out = "those that every run held out"
    elif column := comparison.baseline.system.settings.get("cv.hold_out"):
        held_out = f"{'each' if len(folds) > 1 else 'one'} held-out {column}"
    which = "the official test set" if comparison.official else held_out
    which = "the validation clips" if comparison.on_validation else which
    data = " of synthetic data" if origin["synthetic"] else f" of {origin['data_name']}" if origin["data_name"] else ""
    locations = len({clip.location for clip in clips if clip.has_location})
    places = f" from {locations:,} locations" if locations else ""
    return f"Scored on {len(clips):,} clips{places}: {which}{data}."


def _warnings(comparison: Comparison) -> list[str]:
    first = comparison.baseline
    warnings = [SYNTHETIC] if first.system.origin["synthetic"] else []
    if is_by_file(first.clips):
        warnings.append(
            "The data names no locations, so each file counts as one. If files share a recording or a place, "
            "the scores are too high and the intervals too narrow."
        )
    if "cv.hold_out" in comparison.varied:
        warnings.append("These runs hold out different things (cv.hold_out), so a gap may be due to that alone.")
    for result in comparison.results:
        faults = [failures(metrics.summarise(scores)) for scores in result.seeds]
        warnings += [f"{result.system.name}: Its score is {fault}." for fault in faults[0] if all(faults)]
    if trials := [result.system.name for result in comparison.results if result.system.is_trial]:
        warnings.append(
            f"{listing(trials, 5)}: A trial is scored on the validation clips that choose the settings, "
            "so the highest is too high. Quote a test score instead."
        )
    if comparison.left_out:
        warnings.append(f"{comparison.left_out:,} clips that only some of the runs have scored are left out.")
    return warnings + [f"{result.system.name}: {note}" for result in comparison.results for note in result.system.notes]


def _overview(comparison: Comparison, trust_code: bool) -> Section:
    results, first = comparison.results, comparison.baseline
    parts: list[Part] = [tables.scores(comparison)]
    if len(results) > 1:
        chart = Chart("Scores and differences", partial(charts.comparison, comparison), "Bars are 95% intervals.")
        parts += [tables.differences(comparison), chart]
        if plain := comparison.by_softmax:
            parts.append(tables.differences(plain, "Against the baseline without SVMs"))
        parts.append(tables.settings(comparison))
        parts += [] if first.multi_label else [tables.confused_pairs(first, comparison.rival)]
        parts.append(tables.classes_by_device(first, comparison.rival))
    parts += [confidence.table(results), tables.device_groups(results), tables.sizes(results, trust_code)]
    return _section("Results", parts, _choice(comparison) if len(results) > 1 else _in_short(first))


def _in_short(result: Result) -> list[str]:
    if result.multi_label or result.system.is_trial:
        return []
    value, low, high = estimate(result.outcomes)
    unmet = "files" if is_by_file(result.clips) else "locations"
    chance = 1 / len(np.unique(result.items[1]))
    return [
        f"On {unmet} that it never trained on, it names the right class {value:.0%} of the time, as a mean over "
        f"classes (probably between {low:.0%} and {high:.0%}). Guessing would give {chance:.0%}."
    ]


def _choice(comparison: Comparison) -> list[str]:
    """Which run to prefer, where validation clips can say so."""
    if comparison.by_validation:
        lines = [f"{comparison.by_validation[0].system.name} has the highest validation score. Choose by that score."]
    else:
        lines = [
            "A run that is chosen by its test score will look better than it is. To choose settings, use "
            "asc-dist tune, or give every run the same data.validation."
        ]
    if len(comparison.results) > 2:
        reason = "the best of the rest by validation" if comparison.by_validation else "the run that was named next"
        lines.append(f"Tables of two runs set the baseline beside {reason}, {comparison.rival.system.name}.")
    return lines


def _details(result: Result, *, embed: bool, folded: bool) -> Section:
    system = result.system
    parts: list[Part] = []
    if not result.multi_label:
        note = "Each row is the percentage of a class's clips that went to each prediction."
        parts += [Chart("Confusion matrix", partial(charts.confusion, result), note), tables.confused_pairs(result)]
    parts.append(tables.tags(result) if result.multi_label else tables.classes(result))
    parts += [tables.devices(result), tables.folds(result), tables.classes_by_device(result)]
    parts += confidence.figures(result)
    parts += _embedding_chart(result) if embed else []
    for member in (member for member in system.members if any(fold.log() for fold in member)):
        title = f"Training of {member[0].run.path.absolute().name}" if len(system.members) > 1 else "Training"
        histories = [history(fold) for fold in member]
        notes = ["The first seed's."] * (len(result.seeds) > 1)
        if earlier := [fold.run.path.absolute().name for fold in histories[0][:-1]]:
            notes.append(f"It continues {listing(earlier)}. Each dashed line is the start of a new schedule.")
        parts.append(Chart(title, partial(charts.training, histories), " ".join(notes)))
    lines = [system.description.rstrip(".") + "."] if system.description else []
    if not result.multi_label:
        lines.append(f"Figures are of the {result.output} outputs, unless they say otherwise.")
    if system.embedded and not embed:
        lines.append("A report on this run alone also has its t-SNE.")
    title = system.name if folded else "Details"
    return _section(title, [*parts, tables.mistakes(result)], lines, folded)


def _embedding_chart(result: Result) -> list[Chart]:
    if result.system.embedded is None or (sample := charts.sample_of(result.system.embedded)) is None:
        return []
    fold = result.system.members[0][0]
    note = (
        f"A map of {len(sample.clips):,} held-out clips, where those that the network "
        f"({fold.run.path.absolute().name}, {fold.title}) finds alike lie together. "
        "Distances between clusters mean little."
    )
    groupings = {"class": [clip.labels[0] if clip.labels else "no tag" for clip in sample.clips]}
    if len({clip.device for clip in sample.clips}) > 1:
        groupings["device"] = [clip.device or "unknown" for clip in sample.clips]
    return [Chart("t-SNE", partial(charts.embeddings, sample, groupings), note)]


def _section(title: str, parts: list[Part], lines: list[str] | None = None, folded: bool = False) -> Section:
    return Section(title, [part for part in parts if not isinstance(part, Table) or part.rows], lines or [], folded)
