"""The header and rows of a table, as delimited text, JSON Lines or an Excel workbook."""

import csv
import io
import json
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from asc_dist.audio.files import is_audio
from asc_dist.data.sources.cells import seconds_of
from asc_dist.data.sources.columns import NAMES, Columns, candidates, trim
from asc_dist.data.sources.entries import check_count
from asc_dist.errors import UserError, listing

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".ndjson", ".ann", ".lab")
MAX_BYTES = 1 << 30
HEADER_WITHIN_ROWS = 50

Row = tuple[int, list[str]]  # the line's number and its cells
Readings = dict[str, Callable[[], Iterator[Row]]]  # by separator or sheet


@dataclass(frozen=True)
class Table:
    source: str
    header: list[str]  # 1, 2, 3... where the table has none
    rows: list[Row]  # none is blank, and each is as long as the header
    has_header: bool = True

    def column(self, index: int) -> list[str]:
        return [cells[index] for _, cells in self.rows]


class NoTableError(UserError):
    """A file that names neither audio files nor times."""


def load(path: Path, columns: Columns) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than 1 GiB, the limit for a label table.")
    return read(path.read_bytes(), str(path), columns)


def read(content: bytes, source: str, columns: Columns) -> Table:
    if source.lower().endswith((".jsonl", ".ndjson")):
        return _json_lines(_text(content, source), source)
    readings = _sheets(content, source) if source.lower().endswith(".xlsx") else _delimited(content, source)
    header, rows = _find_header(readings, source, columns)
    kept = [(line, cells) for line, cells in rows if any(cells) and cells != header]
    check_count(len(kept), source)
    if header is None:  # under each label, Audacity may give its frequencies after a backslash
        kept = [(line, cells) for line, cells in kept if cells[0] != "\\"]
    names = header or [str(i + 1) for i in range(max((len(cells) for _, cells in kept), default=0))]
    for line, cells in kept:
        if any(cells[len(names) :]):
            raise UserError(
                f"{source}, line {line}: {listing(map(repr, filter(None, cells[len(names) :])))} lies beyond "
                f"the header's {len(names)} column(s). Put quotes around a value that contains the separator."
            )
        cells += [""] * (len(names) - len(cells))
    return Table(source, names, kept, header is not None)


class _Start(NamedTuple):
    """One way to read a table."""

    rank: tuple[bool, int, bool, int]  # several columns, known columns, a known header, and an early one or a wide one
    reading: str
    skipped: int  # rows before the data
    header: list[str] | None


def _find_header(readings: Readings, source: str, columns: Columns) -> tuple[list[str] | None, Iterator[Row]]:
    """Of all separators or sheets, and all rows near the top, take the row that names the most known columns."""
    found: list[_Start] = []
    first_rows, failure = [], None
    for reading, rows in readings.items():
        top = []
        try:
            for _, cells in islice(rows(), HEADER_WITHIN_ROWS):
                top.append(cells)
        except UserError as error:  # quotes that are sound with one separator are faulty with another
            failure = failure or error
        found += _starts(top, reading, columns)
        first_rows += [(index, -len(cells), cells) for index, cells in enumerate(top) if any(cells)]
    if not found:
        if not first_rows:
            raise failure or NoTableError(f"{source} is empty.")
        names = columns.get("file") or " or ".join(NAMES["file"][:3])
        raise NoTableError(
            f"{source} has no column called {names}. Its first row is: {listing(min(first_rows)[2])[:300]}. "
            "Add a header row, or name the column of audio files with --file-column."
        )
    sheets = {start.reading for start in found if start.rank[2]} or {start.reading for start in found}
    if source.lower().endswith(".xlsx") and len(sheets) > 1:
        raise UserError(f"{source} has label tables on several sheets ({listing(sorted(sheets))}). Keep one.")
    best = max((start for start in found if start.reading in sheets), key=lambda start: start.rank)
    return best.header, islice(readings[best.reading](), best.skipped, None)


def _starts(top: list[list[str]], reading: str, columns: Columns) -> Iterator[_Start]:
    """Each row with a known name for the files or times; and the first row of data, with any header above it."""
    above: list[str] = []
    data_found = False
    for index, cells in enumerate(top):
        # A row with a number in it is neither a header nor a title, so a slip in the first row can't hide it.
        flawed = len(cells) > 2 and any(seconds_of(cell) is not None for cell in cells[:2]) and not data_found
        if not _is_data(cells) and not (flawed and _is_data(next(iter(top[index + 1 :]), cells))):
            if {"file", "start"} & (roles := candidates(cells, columns)).keys():
                yield _Start((True, len(roles), True, -index), reading, index + 1, cells)
            above = cells or above
        elif not data_found:
            data_found, header = True, above if len(above) >= max(2, len(cells)) else None
            known = len(candidates(header or [], columns))
            yield _Start((len(cells) > 1, known, False, len(cells)), reading, index, header)


def _is_data(cells: list[str]) -> bool:
    times = len(cells) > 1 and all(seconds_of(cell) is not None for cell in cells[:2])
    return any(map(is_audio, cells)) or times


def _text(content: bytes, source: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f'{source}, line {line}: this is not UTF-8 text. Save the table as "CSV UTF-8".') from None


def _delimited(content: bytes, source: str) -> Readings:
    text = _text(content, source)

    def rows(separator: str) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
        line, way_out = 1, 'Remove it, or write one inside a value as "a ""b"" c".'
        try:
            for cells in reader:
                # Two stray quotes, such as ditto marks, make one cell of all the rows between them.
                inner = (part for cell in cells if reader.line_num > line for part in cell.splitlines()[1:])
                if any(
                    part.count(separator) >= max(1, len(cells) - 1) or _names_audio(part, separator) for part in inner
                ):
                    raise UserError(
                        f"{source}, line {line}: a quote swallows the rows up to {reader.line_num}. {way_out}"
                    )
                yield line, _trimmed(cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{source}, line {line}: a quote is out of place ({error}). {way_out}") from None

    return {separator: partial(rows, separator) for separator in "\t,;|"}


def _names_audio(line: str, separator: str) -> bool:
    return separator in line and any(is_audio(cell.strip()) for cell in line.split(separator))


def _json_lines(text: str, source: str) -> Table:
    records = []
    for line, record in enumerate(io.StringIO(text, newline=None), 1):
        if record.strip():
            try:
                records.append((line, dict(json.loads(record).items())))
            except (ValueError, AttributeError, RecursionError):
                raise UserError(f"{source}, line {line}: this is not a JSON object. Give one on each line.") from None
    if not records:
        raise NoTableError(f"{source} is empty.")
    header = list(dict.fromkeys(name for _, record in records for name in record))

    def cell(value: object) -> str:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else trim(value)

    return Table(source, header, [(line, [cell(record.get(name)) for name in header]) for line, record in records])


def _sheets(content: bytes, source: str) -> Readings:
    import openpyxl

    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not used
            for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs state too few rows
                sheets[sheet.title] = list(enumerate(map(_trimmed, sheet.iter_rows(values_only=True)), 1))
    except Exception as error:  # the zip, the XML and each kind of cell fail in their own ways
        raise UserError(
            f'{source} is damaged, or is not an Excel workbook ({str(error)[:200]}). Save it again, or as "CSV UTF-8".'
        ) from None
    return {title: rows.__iter__ for title, rows in sheets.items()}


def _trimmed(row: Iterable[object]) -> list[str]:
    cells = [trim(cell) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
