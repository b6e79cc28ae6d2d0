"""Prints the scores of a fold, an ensemble or an evaluation."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rich import box
from rich.table import Table

from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.errors import listing
from asc_dist.runs.folder import FoldFolder
from asc_dist.runs.published import stored_with
from asc_dist.scoring.figures import ESTIMATE, SOFTMAX, SVM, VALIDATION_CLIPS, Metrics, headline, interval, value
from asc_dist.system.console import out, printable

SYNTHETIC = "The data is synthetic: these scores say nothing about real recordings."


def show_fold(fold: FoldFolder) -> None:
    metrics = fold.metrics()
    kind = "synthetic " * fold.origin()["synthetic"] + (
        "validation" if metrics.get("scored_on") == VALIDATION_CLIPS else "test"
    )
    loss = value(metrics, "log_loss")
    _show_lines([f"{fold.path}: {headline(metrics)}, log loss {loss}, on {metrics['clips']:,} {kind} clips"])


def show_ensemble(folder: Path) -> None:
    """Any SVMs' result, with that of the plain softmax ensemble beside it."""
    about, figures = ensemble_folder.info(folder), ensemble_folder.metrics(folder)
    if figures["multi_label"] or figures["scored_on"] == ESTIMATE:
        lines = [f"{folder}: {ensemble_folder.summary(about)}", f"On the {figures['scored_on']}: {headline(figures)}"]
        _show_lines([*lines, *[SYNTHETIC] * about["synthetic"]])
        return
    softmax = figures["softmax"]
    outputs = [SVM, SOFTMAX] if figures["kernels"] else [SOFTMAX]
    table = _table(*(f"{output}\n{figure}" for output in outputs for figure in ("accuracy", "log loss")))

    def add(title: str, *pair: Metrics, style: str | None = None) -> None:
        cells = [value(output, name) for output in pair[: len(outputs)] for name in ("accuracy", "log_loss")]
        table.add_row(printable(title), f"{pair[0]['clips']:,}", *cells, style=style)

    for number, fold in figures["folds"].items():
        add(fold.get("title", f"fold {number}"), fold, softmax["folds"][number])
    if figures["pooled"]["clips"] != figures["clips"]:
        add("held-out clips", figures["pooled"], softmax["pooled"])
    add(figures["scored_on"], figures, softmax, style="bold")
    lead = f"On the {figures['scored_on']}: {headline(figures)}"
    _show_lines([f"{folder}: {ensemble_folder.summary(about)}", lead])
    out.print(table)
    note = f"`predict` uses the SVMs. The softmax's 95% interval in the last row: {interval(softmax, 'accuracy')}"
    lines = [note] if figures["kernels"] else []
    if published := stored_with(about):
        lines.append(f"Published on the official test set, for the {published.output}: {published.accuracy:.1f}%")
    _show_lines([*lines, *[SYNTHETIC] * about["synthetic"]])


def show_evaluation(figures: Metrics) -> None:
    """`figures` is what `evaluate` returns."""
    _show_lines([f"{figures['clips']:,} clips: {headline(figures)}"])
    out.print(_tags(figures) if figures["multi_label"] else _classes(figures))
    _show_lines(_notes(figures))


def _tags(figures: Metrics) -> Table:
    table = _table("average precision\n(by chance)", "precision", "recall", "log loss")
    for name, own in figures["per_class"].items():
        ranking = f"{value(own, 'average_precision')} ({value(own, 'prevalence')})"
        cells = (value(own, key) for key in ("precision", "recall", "log_loss"))
        table.add_row(printable(name), f"{own['clips']:,}", ranking, *cells)
    return table


def _classes(figures: Metrics) -> Table:
    table = _table("accuracy", "95% interval", "log loss")
    devices = {f"device {name}": own for name, own in figures["per_device"].items()}
    for section in (figures["per_class"], devices, {"all": figures}):
        for name, own in section.items():
            cells = (f"{own['clips']:,}", value(own, "accuracy"), interval(own, "accuracy"), value(own, "log_loss"))
            table.add_row(printable(name), *cells, style="bold" if own is figures else None)
        table.add_section()
    return table


def _table(*titles: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("", overflow="fold")
    for title in ("clips", *titles):
        table.add_column(title, justify="right")
    return table


def _show_lines(lines: Iterable[str]) -> None:
    for line in lines:
        out.print(printable(line), soft_wrap=True)


def _notes(figures: Metrics) -> Iterator[str]:
    left_out, (fewest, most) = figures["left_out"], figures["voters"]
    if "mean_average_precision" in figures:
        mean = value(figures, "mean_average_precision")
        yield f"Mean average precision {mean}. For precision and recall, a tag counts from a probability of one half."
    if fewest < figures["members"]:
        voters = f"{fewest} to {most}" if fewest < most else str(most)
        yield f"Each clip was scored by the {voters} of {figures['members']} members that never met its location."
    if left_out["trained_on"]:
        yield f"Left out: {left_out['trained_on']:,} clip(s) whose location or audio every member trained on."
    if left_out["unlabelled"]:
        yield f"Left out: {left_out['unlabelled']:,} clip(s) without a label."
    if figures["unknown_classes"]:
        yield (
            f"Left out: {left_out['unknown_class']:,} clip(s) of classes that the model lacks "
            f"({listing(figures['unknown_classes'])}). Counting those classes as wrong, the accuracy is "
            f"{figures['accuracy_with_unknown_classes']:.1%}."
        )
    yield from (f"Not checked: {text}" for text in figures["unchecked"])
    if figures["synthetic"]:
        yield SYNTHETIC
