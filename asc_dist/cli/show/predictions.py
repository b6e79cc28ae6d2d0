"""Prints predictions as they come."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from typing import Literal

from rich.cells import cell_len, set_cell_size

from asc_dist.inference import rows
from asc_dist.inference.predictor import Prediction, Predictor, Update
from asc_dist.inference.recordings import Recording
from asc_dist.inference.stretches import Stretches
from asc_dist.system.console import duration, err, out, printable, progress, say

Style = Literal["table", "csv", "json"]
TABLE_TOP = 3
WIDEST_NAME, TIMELINE_WIDTH = 60, 80
UNKNOWN, TRAINED_ON = "unknown", "(trained on)"
CLEAR_LINE = "\r\x1b[K"


def predictions(
    predictor: Predictor,
    found: Sequence[Recording],
    updates: Iterable[Update],
    style: Style,
    top: int | None,
    timed: bool,
) -> int:
    """Returns how many recordings could not be read."""
    table = (_Timeline if timed else _Table)(predictor.classes, found, top) if style == "table" else None
    failed = unknown = 0
    say(f"Classifying {len(found):,} file(s) by {predictor.summary}.")
    if style == "csv":
        sys.stdout.write(rows.csv_header(predictor.classes, top, timed))
    try:
        for update in _with_progress(updates, len(found)):
            line = rows.json_line if style == "json" else rows.csv_row
            _print(table.lines(update) if table else (line(each, top, timed) for each in update.predictions))
            if style == "csv" and any(each.trained_on and not each.start for each in update.predictions):
                say(f"{printable(update.recording.name)}: the model trained on this audio.")
            if update.error:
                say(f"Error: {printable(str(update.error))}")
            failed += update.error is not None
            unknown += sum(each.unknown for each in update.predictions)
    except KeyboardInterrupt:
        _status("")
        _print(table.rest() if table else [])
        raise
    if style == "csv" and unknown:  # scripts take every column after `label` for a class
        say(f"{unknown:,} row(s) are unknown, whatever their label. --json says which.")
    return failed


def _print(lines: Iterable[str]) -> None:
    sys.stdout.writelines(lines)
    sys.stdout.flush()


def _with_progress(updates: Iterable[Update], count: int) -> Iterator[Update]:
    if out.is_terminal:  # the results are the progress, and a bar would overwrite them
        for update in updates:
            _status("")
            yield update
            _status("" if update.last else _position(update))
        return
    with progress("Classifying", count) as advance:
        shown = 0.0
        for update in updates:
            yield update
            length = 0 if update.last or update.recording.pipe else update.recording.stated_seconds
            share = 1 if update.last else min(1, update.seconds / length) if length else 0
            advance(share - shown, None if update.last else _position(update))
            shown = 0 if update.last else share


def _position(update: Update) -> str:
    length = 0 if update.recording.pipe else update.recording.stated_seconds
    return f"at {duration(update.seconds)}" + (f" of {duration(length)}" if length else "")


def _status(text: str) -> None:
    """A line that the next one replaces."""
    if err.is_terminal and not err.is_dumb_terminal:
        err.file.write(CLEAR_LINE + text)
        err.file.flush()


class _Table:
    """A line for each recording. In a terminal that is too narrow for that, its name has a line of its own."""

    def __init__(self, classes: list[str], found: Sequence[Recording], top: int | None) -> None:
        self.top = top
        self.class_width = min(WIDEST_NAME, max(cell_len(printable(name)) for name in classes))
        self.name_width = min(WIDEST_NAME, max(cell_len(printable(recording.name)) for recording in found))
        self.count = min(top or TABLE_TOP, len(classes))

    def lines(self, update: Update) -> Iterator[str]:
        for each in update.predictions:
            cells, mark = self._cells(each), [TRAINED_ON] * each.trained_on
            line = "  ".join([_padded(each.file, self.name_width), *cells, *mark]).rstrip()
            usual = self.name_width + self.count * (self.class_width + 9)  # so that most rows look alike
            if out.is_terminal and max(usual, cell_len(line)) > out.width:
                yield _heading(each, out.width)
                yield from _wrapped("", cells, out.width)
            else:
                yield line + "\n"

    def rest(self) -> Iterator[str]:
        """What has been held back."""
        return iter(())

    def _cells(self, prediction: Prediction) -> list[str]:
        """The mark takes the place of the answer, and the likeliest classes follow it."""
        cells = [f"{share:6.1%} {_padded(name, self.class_width)}" for name, share in prediction.top(self.count)]
        if not prediction.unknown:
            return cells
        return [_padded(UNKNOWN, self.class_width + 7), *(cells if self.top else cells[: TABLE_TOP - 1])]


class _Timeline(_Table):
    """The recording's name, and below it a line for each stretch. From a pipe, each step is shown at once."""

    def __init__(self, classes: list[str], found: Sequence[Recording], top: int | None) -> None:
        super().__init__(classes, found, top)
        self.stretches, self.day = Stretches(), date.min

    def lines(self, update: Update) -> Iterator[str]:
        live = update.recording.pipe is not None
        return self._rows(update.predictions if live else self.stretches.add(update.predictions, update.last))

    def rest(self) -> Iterator[str]:
        return self._rows(self.stretches.finish())

    def _rows(self, stretches: list[Prediction]) -> Iterator[str]:
        for each in stretches:
            if not each.start:
                self.day = date.min
                yield _heading(each, TIMELINE_WIDTH)
            if each.time and self.day != (day := each.time.date()):
                self.day = day
                yield f"  {day} {each.time:%Z}".rstrip() + "\n"
            span, cells = _span(each), self._cells(each)
            if each.tags and not self.top:
                cells = [f"{each.probabilities[tag]:6.1%} {_padded(tag, self.class_width)}" for tag in each.tags]
            lines = _wrapped(span, cells, TIMELINE_WIDTH)
            yield from lines if self.top or each.tags else lines[:1]


def _wrapped(head: str, cells: list[str], width: int) -> list[str]:
    lines, room = [head], width - len(head) - 2
    for cell in cells:
        cell = cell if cell_len(cell.rstrip()) <= room else set_cell_size(cell, room - 1) + "…"
        if cell_len(f"{lines[-1]}  {cell.rstrip()}") > width:
            lines.append(" " * len(head))
        lines[-1] += f"  {cell}"
    return [line.rstrip() + "\n" for line in lines]


def _span(stretch: Prediction) -> str:
    if not stretch.time:
        return f"{_clock(stretch.start):>12} to {_clock(stretch.end):>10}"
    times = (stretch.time + timedelta(seconds=later + 0.05) for later in (0, stretch.end - stretch.start))
    return "  " + " to ".join(f"{time:%H:%M:%S}.{time.microsecond // 100_000}" for time in times)


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


def _padded(text: str, width: int) -> str:
    return printable(text) + " " * (width - cell_len(printable(text)))


def _heading(prediction: Prediction, width: int) -> str:
    """A long path loses its beginning, since it differs from its neighbours at its end."""
    name, mark = printable(prediction.file), f"  {TRAINED_ON}" * prediction.trained_on
    room = width - len(mark)
    return (name if cell_len(name) <= room else "…" + set_cell_size(name[::-1], room - 1)[::-1]) + mark + "\n"
