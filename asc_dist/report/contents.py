"""Which tables and charts a report holds, and in what order."""

from functools import partial

from asc_dist.errors import listing
from asc_dist.report import charts, tables
from asc_dist.report.comparison import Comparison, Result
from asc_dist.report.document import Chart, Document, Section, Table
from asc_dist.scoring import metrics
from asc_dist.scoring.figures import failures
from asc_dist.scoring.scores import is_by_file

SYNTHETIC = "Synthetic data: these scores show that the pipeline works, and say nothing about real audio."


def contents(comparison: Comparison, trust_code: bool) -> Document:
    results, first = comparison.results, comparison.baseline
    several = len(results) > 1
    sections = [_overview(comparison, trust_code)]
    for result in results:
        # t-SNE takes seconds, so a long comparison has it for the two systems of its Table 4.
        sections.append(_details(result, embed=result is first or result is comparison.best, folded=several))
    title = f"{len(results)} runs compared" if several else first.system.name
    return Document(title, _subtitle(comparison), first.system.origin["synthetic"], _warnings(comparison), sections)


def _subtitle(comparison: Comparison) -> str:
    clips, origin = comparison.baseline.clips, comparison.baseline.system.origin
    folds = sorted({clip.fold or 0 for clip in clips})
    held_out = f"the test set of fold {folds[0]}" if len(folds) == 1 else f"the test sets of folds {listing(folds)}"
    which = "the official test set" if comparison.official else held_out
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
    for result in comparison.results:
        faults = [failures(metrics.summarise(scores)) for scores in result.seeds]
        warnings += [f"{result.system.name}: Its score is {fault}." for fault in faults[0] if all(faults)]
    if comparison.left_out:
        warnings.append(f"{comparison.left_out:,} clips that only some of the runs have scored are left out.")
    return warnings + [f"{result.system.name}: {note}" for result in comparison.results for note in result.system.notes]


def _overview(comparison: Comparison, trust_code: bool) -> Section:
    results, first = comparison.results, comparison.baseline
    parts: list[Table | Chart] = [tables.scores(comparison)]
    if len(results) > 1:
        chart = Chart("Scores and differences", partial(charts.comparison, comparison), "Bars are 95% intervals.")
        parts += [tables.differences(comparison), chart]
        if plain := comparison.by_softmax:
            parts.append(tables.differences(plain, ", as in the paper's Table 3"))
        parts += [] if first.multi_label else [tables.confused_pairs(first, comparison.best)]
        parts.append(tables.classes_by_device(first, comparison.best))
    lines = [
        f"Tables of two runs set the baseline beside the highest scorer of the rest, {comparison.best.system.name}."
    ]
    parts += [tables.device_groups(results), tables.sizes(results, trust_code)]
    return _section("Results", parts, lines if len(results) > 2 else [])


def _details(result: Result, *, embed: bool, folded: bool) -> Section:
    system = result.system
    parts: list[Table | Chart] = []
    if not result.multi_label:
        note = "Each row is the percentage of a class's clips that went to each prediction."
        parts += [Chart("Confusion matrix", partial(charts.confusion, result), note), tables.confused_pairs(result)]
    parts.append(tables.tags(result) if result.multi_label else tables.classes(result))
    parts += [tables.devices(result), tables.folds(result), tables.classes_by_device(result)]
    parts += _embedding_chart(result) if embed else []
    for member in (member for member in system.members if any(fold.log() for fold in member)):
        title = f"Training of {member[0].run.path.absolute().name}" if len(system.members) > 1 else "Training"
        parts.append(Chart(title, partial(charts.training, member), "The first seed's." * (len(result.seeds) > 1)))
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
        f"The embeddings of {len(sample.clips):,} test clips, from the network of {fold.run.path.absolute().name}, "
        f"fold {fold.number}. Distances between clusters mean little."
    )
    groupings = {"class": [clip.labels[0] if clip.labels else "no tag" for clip in sample.clips]}
    if len({clip.device for clip in sample.clips}) > 1:
        groupings["device"] = [clip.device or "unknown" for clip in sample.clips]
    return [Chart("t-SNE", partial(charts.embeddings, sample, groupings), note)]


def _section(title: str, parts: list[Table | Chart], lines: list[str] | None = None, folded: bool = False) -> Section:
    return Section(title, [part for part in parts if isinstance(part, Chart) or part.rows], lines or [], folded)
