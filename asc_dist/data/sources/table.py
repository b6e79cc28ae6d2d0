"""Label tables, as text or as an Excel workbook."""

import csv
import io
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

from asc_dist.data.sources.columns import NAMES, Columns, candidates, describe, match, to_entry, trim
from asc_dist.data.sources.entries import Blob, Entry, check_count, on_disk
from asc_dist.errors import UserError, listing
from asc_dist.system.console import say

SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_BYTES = 1 << 30
HEADER_WITHIN_ROWS = 50
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")

Rows = Iterator[tuple[int, list[str]]]  # the line's number and its cells


def read_label_table(path: Path, columns: Columns, audio_dir: Path | None) -> list[Entry]:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than 1 GiB, the limit for a label table.")
    folder = audio_dir or path.parent
    entries = parse(path.read_bytes(), str(path), columns, lambda name: on_disk(folder / name), announce=True)
    if entries and all(entry.blob.size is None for entry in entries):
        raise UserError(
            f"None of the files that {path} lists is there: {entries[0].where} leads to {entries[0].blob.place}. "
            "Names are relative to the table's folder, unless --audio-dir gives another."
        )
    return entries


def parse(
    content: bytes, source: str, columns: Columns, locate: Callable[[str], Blob], announce: bool = False
) -> list[Entry]:
    """The clips of a table. `locate` finds a file by the name in its row."""
    readings = _sheets(content, source) if source.lower().endswith(".xlsx") else _delimited(content, source)
    header, rows = _find_header(readings, source, columns)
    roles = match(header, columns, source)
    if announce:
        say(describe(header, roles))
    entries = []
    for line, cells in rows:
        if not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise UserError(
                f"{source}, line {line}: {listing(map(repr, filter(None, cells[len(header) :])))} lies beyond "
                f"the header's {len(header)} column(s). Put quotes around a value that contains the separator."
            )
        values = {role: cells[i] if i < len(cells) else "" for role, i in roles.items()}
        for role, value in values.items():
            if _CONTROL.search(value):
                raise UserError(
                    f"{source}, line {line}: the {role} {value[:80]!r} has a line break, tab or control code. "
                    "Remove it, or look for an unclosed quote."
                )
        if not values["file"]:
            raise UserError(f"{source}, line {line}: no file is named. Name one, or remove the row.")
        name = posixpath.normpath(values["file"].replace("\\", "/"))
        entries.append(to_entry(values, name, locate(name), f"line {line}", source))
        check_count(len(entries), source)
    return entries


def _find_header(readings: dict[str, Callable[[], Rows]], source: str, columns: Columns) -> tuple[list[str], Rows]:
    """Of all separators or sheets, and all rows near the top, take the row that names the most known columns."""
    found, first_rows, failure = [], [], None
    for reading, rows in readings.items():
        try:
            for index, (_, cells) in enumerate(islice(rows(), HEADER_WITHIN_ROWS)):
                first_rows += [(index, -len(cells), cells)] if any(cells) else []
                if "file" in (roles := candidates(cells, columns)):
                    found.append((len(roles), -index, reading, cells))
        except UserError as error:  # quotes that are sound with one separator are faulty with another
            failure = failure or error
    if not found:
        if not first_rows:
            raise failure or UserError(f"{source} is empty.")
        names = columns.get("file") or " or ".join(NAMES["file"][:3])
        raise UserError(
            f"{source} has no column called {names}. Its first row is: {listing(min(first_rows)[2])[:300]}. "
            "Add a header row, or name the column of audio files with --file-column."
        )
    if source.lower().endswith(".xlsx") and len(sheets := {reading for _, _, reading, _ in found}) > 1:
        raise UserError(f"{source} has label tables on several sheets ({listing(sorted(sheets))}). Keep one.")
    _, index, reading, header = max(found, key=lambda option: option[:2])
    return header, islice(readings[reading](), 1 - index, None)


def _delimited(content: bytes, source: str) -> dict[str, Callable[[], Rows]]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f'{source}, line {line}: this is not UTF-8 text. Save the table as "CSV UTF-8".') from None

    def rows(separator: str) -> Rows:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                yield line, _trimmed(cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f'{source}, line {line}: a quote is out of place ({error}). Write one inside a value as "a ""b"" c".'
            ) from None

    return {separator: partial(rows, separator) for separator in "\t,;|"}


def _sheets(content: bytes, source: str) -> dict[str, Callable[[], Rows]]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except (BadZipFile, KeyError, ValueError, OSError) as error:
        raise UserError(f'{source} is not an Excel workbook ({error}). Save it again, or as "CSV UTF-8".') from None

    def rows(title: str) -> Rows:
        book[title].reset_dimensions()  # some programs state too few rows
        return enumerate(map(_trimmed, book[title].iter_rows(values_only=True)), 1)

    return {sheet.title: partial(rows, sheet.title) for sheet in book.worksheets}


def _trimmed(row: Iterable[object]) -> list[str]:
    cells = [trim(cell) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
