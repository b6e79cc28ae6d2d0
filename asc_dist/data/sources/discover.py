"""Sorts a folder's text files into label tables, annotations of single recordings, and the rest."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from asc_dist.data.corrections import is_table_to_check
from asc_dist.data.sources import rows
from asc_dist.data.sources.annotations import recordings_of
from asc_dist.data.sources.columns import Columns, key
from asc_dist.data.sources.entries import Entry
from asc_dist.data.sources.finder import Finder, folded, stem_of
from asc_dist.data.sources.splits import FOLD, split_kind
from asc_dist.data.sources.table import Layout
from asc_dist.errors import UserError, suggestion

_UNREAD_SUFFIXES = (".json", ".xls", ".ods", ".parquet", ".textgrid", ".eaf", ".jams", ".xml")


@dataclass(frozen=True, eq=False)
class Listing:
    """A table that names some of the folder's audio."""

    name: str
    layout: Layout
    entries: list[Entry]
    files: frozenset[str]

    @property
    def split(self) -> str | None:
        return _split_of(self.name)

    @property
    def fold(self) -> int | None:
        return int(found[1]) if (found := FOLD.search(self.name)) else None


@dataclass
class Tables:
    listings: list[Listing] = field(default_factory=list)
    annotations: dict[str, Layout | None] = field(default_factory=dict)  # by the file's name; None if it is empty
    failures: list[UserError] = field(default_factory=list)  # of what seems meant as a table of the audio
    others: list[str] = field(default_factory=list)


def find_tables(finder: Finder, columns: Columns) -> Tables:
    tables = Tables(others=[name for name in finder.files if name.lower().endswith(_UNREAD_SUFFIXES)])
    beside = {name: bool(recordings_of(name, finder)) for name in finder.files if name.lower().endswith(rows.SUFFIXES)}
    # Annotation files and a table of other files have different columns, so an option needs to fit only some of them.
    mixed, headers = any(beside.values()), set()
    for name, of_recording in beside.items():
        path = finder.root / name
        try:
            table = rows.load(path, columns)
            if not is_table_to_check(table.header):
                headers.update(table.header)
                own = _fitting(columns, table.header) if mixed else columns
                _sort(name, _layout(table, name, own), of_recording, finder, tables)
        except UserError as error:
            text, is_table = _beginning(path), not isinstance(error, rows.NoTableError)
            if of_recording and not text.strip():
                tables.annotations[name] = None
            elif of_recording and is_table and re.search(r"\d[\t,;]\d+[.,\t;]", text):
                raise
            elif path.suffix.lower() == ".xlsx" and is_table:
                tables.failures.append(error)
            elif not of_recording and (is_table or path.suffix.lower() != ".txt") and _names_audio(text, finder):
                if is_table and not columns:
                    raise
                tables.failures.append(error)
            else:
                tables.others.append(name)
    if mixed and (role := min(columns.keys() - _fitting(columns, headers).keys(), default=None)):
        hint = suggestion(columns[role], sorted(headers)) if headers else ""
        raise UserError(f"No table in {finder.root} has the column {columns[role]!r} for --{role}-column. {hint}")
    return tables


def _fitting(columns: Columns, header: Iterable[str]) -> Columns:
    """The options that name a column of this header, or none."""
    keys = {"", *map(key, header)}
    return {role: name for role, name in columns.items() if keys & {key(name), key(name.partition(",")[0])}}


def _split_of(name: str) -> str | None:
    *folders, base = posixpath.splitext(name)[0].split("/")
    return split_kind(base, exact=False) or next(filter(None, map(split_kind, reversed(folders))), None)


def _layout(table: rows.Table, name: str, columns: Columns) -> Layout:
    try:
        return Layout.of(table, columns)
    except UserError:  # the options are for the main table, and the list of a split has fewer columns
        if columns and _split_of(name) and len(table.header) <= 2:
            return Layout.of(table, {})
        raise


def _sort(name: str, layout: Layout, of_recording: bool, finder: Finder, tables: Tables) -> None:
    table, roles = layout.table, layout.roles
    of_one_file = "file" not in roles or len(set(table.column(roles["file"]))) < 2
    timed = "start" in roles and (table.has_header or layout.labelled or _is_audacitys(table))
    if of_recording and timed and of_one_file:
        tables.annotations[name] = layout
    elif "file" not in roles and not of_recording and (column := _column_of_stems(table, finder)):
        tables.failures.append(
            UserError(f"{table.source} seems to name the audio in {column}. Add --file-column {column!r}.")
        )
    elif "file" not in roles:
        if layout.labelled and (table.has_header or _is_audacitys(table)):
            tables.annotations[name] = layout
        else:
            tables.others.append(name)
    else:
        located = finder.locate(layout, posixpath.dirname(name))
        if files := frozenset(file for file, blob in located if blob.size is not None):
            tables.listings.append(Listing(name, layout, layout.entries(located, f"{name}, "), files))
        elif layout.labelled and table.has_header:
            example = f", such as {located[0][0]}" if located else ""
            way_out = "Correct its names, or give the table itself with --audio-dir, or move it out."
            tables.failures.append(
                UserError(f"{table.source} lists no file that is in {finder.root}{example}. {way_out}")
            )
        else:
            tables.others.append(name)


def _column_of_stems(table: rows.Table, finder: Finder) -> str | None:
    columns = ((name, table.column(i)) for i, name in enumerate(table.header) if table.has_header and table.rows)
    return next((name for name, cells in columns if all(folded(cell) in finder.by_stem for cell in cells)), None)


def _is_audacitys(table: rows.Table) -> bool:
    """It writes six decimals, which tells its labels from other lists of numbers."""
    return all(re.fullmatch(r"\d+[.,]\d{6}", cell) for cell in table.column(0))


def _beginning(path: Path) -> str:
    """Of a file that can't be read as a table, to see whether it was meant as one."""
    with path.open("rb") as file:
        return file.read(1 << 16).replace(b"\0", b"").decode(errors="ignore")


def _names_audio(text: str, finder: Finder) -> bool:
    cells = {cell.strip().replace("\\", "/").rpartition("/")[2] for cell in re.split(r"[\t\r\n,;|\"]", text)}
    return any(folded(stem_of(cell)) in finder.by_stem for cell in cells if not cell.isdecimal())
