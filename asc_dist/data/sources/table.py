"""Reads a table's rows as clips or annotations."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from asc_dist.audio.files import is_audio
from asc_dist.data.sources.cells import check_cell, is_list, seconds_of, to_entry
from asc_dist.data.sources.columns import TIMES, Columns, describe, implied, key, match, seconds_in, tidy
from asc_dist.data.sources.entries import Blob, Entry
from asc_dist.data.sources.rows import NoTableError, Table
from asc_dist.data.sources.splits import TESTED, split_kind
from asc_dist.errors import UserError, listing

_YES, _NO = {"1", "1.0", "true", "yes"}, {"0", "0.0", "false", "no", ""}
Located = Sequence[tuple[str, Blob]]  # for each row, its file's name in the copy and its bytes


@dataclass(frozen=True)
class Layout:
    """A table, with what each of its columns means."""

    table: Table
    roles: dict[str, int]
    flags: list[int]  # columns that are a tag each, with 1 or 0
    implied: tuple[str, ...]

    @classmethod
    def of(cls, table: Table, columns: Columns) -> "Layout":
        chosen = _named_flags(table, columns.get("tags", ""))
        columns = {**columns, "tags": "", "label": ""} if chosen else columns
        roles = match(table.header, columns, table.source)
        if "file" not in roles and (files := _file_columns(table, roles)):
            if len(files) > 1:
                names = listing(table.header[i] for i in files)
                raise UserError(f"{table.source} has audio files in the columns {names}. Choose with --file-column.")
            roles = {"file": files[0], **roles}
        table, roles = _with_split(table, roles, columns)
        if not table.has_header:
            roles |= _by_position(table, roles, columns)
        if "start" in roles and not columns.get("start") and not _has_times(table, roles):
            roles = {role: i for role, i in roles.items() if role not in TIMES}
        if "file" not in roles and "start" not in roles:
            raise NoTableError(
                f"{table.source} has no column of audio files among {listing(table.header)}. "
                "Name it with --file-column."
            )
        unlabelled = not {"label", "tags"} & {*roles, *columns}
        flags = chosen or (_flags(table, roles) if unlabelled else [])
        return cls(table, roles, flags, implied(table.header, roles, columns))

    @property
    def labelled(self) -> bool:
        return bool(self.flags or {"label", "tags"} & self.roles.keys())

    @property
    def unused(self) -> list[str]:
        return list(self._others.values())

    @property
    def _others(self) -> dict[int, str]:
        taken = {*self.roles.values(), *self.flags}
        return {i: name for i, name in enumerate(self.table.header) if name and i not in taken}

    def describe(self) -> str:
        header = ["" if i in self.flags else name for i, name in enumerate(self.table.header)]
        tags = f" Tags, as 1 or 0: {listing(self.table.header[i] for i in self.flags)}." if self.flags else ""
        return describe(header, self.roles) + tags

    def names(self) -> list[str]:
        """Each row's file, as written."""
        names = []
        for line, cells in self.table.rows:
            place = f"{self.table.source}, line {line}"
            check_cell(name := cells[self.roles["file"]], "file", place)
            if not name:
                raise UserError(f"{place}: no file is named. Name one, or remove the row.")
            names.append(posixpath.normpath(name.replace("\\", "/")))
        return names

    def entries(self, located: Located, prefix: str = "") -> list[Entry]:
        """`prefix` goes before the line's number in messages."""
        header, roles, entries = self.table.header, self.roles, []
        times = [roles[role] for role in TIMES if role in roles]
        units = (seconds_in(header[times[0]]), seconds_in(header[times[1]])) if times else (1, 1)
        _check_commas(self.table, times)
        separator = _separator(self.table.column(roles["label"])) if "label" in roles else None
        others = self._others
        for (line, row), (name, blob) in zip(self.table.rows, located):
            cells, tags = {role: row[i] for role, i in roles.items()}, None
            if self.flags:
                tags = [header[i] for i in self.flags if row[i].lower() in _YES]
            elif separator and not is_list(cells["label"], quoted=True):
                tags = cells["label"].split(separator) if cells["label"] else None
            entry = to_entry(cells, name, blob, f"line {line}", self.table.source, tags, self.implied, units)
            rest = tuple((column, tidy(row[i])) for i, column in others.items())
            entries.append(replace(entry, where=prefix + entry.where, others=rest) if prefix or rest else entry)
        return entries

    def entries_by(self, locate: Callable[[str], Blob]) -> list[Entry]:
        if "file" not in self.roles:
            raise NoTableError(f"{self.table.source} has no column of audio files. Name it with --file-column.")
        return self.entries([(name, locate(name)) for name in self.names()])


def _file_columns(table: Table, roles: dict[str, int]) -> list[int]:
    free = (i for i in range(len(table.header)) if i not in roles.values())
    return [i for i in free if sum(map(is_audio, table.column(i))) > len(table.rows) / 2]


def _with_split(table: Table, roles: dict[str, int], columns: Columns) -> tuple[Table, dict[str, int]]:
    """A column of train and test is the split, whatever its name. So is one such as `is_test`, of 1 and 0."""
    taken = {i for role, i in roles.items() if role != "fold"}
    free = [i for i in range(len(table.header)) if i not in taken and "split" not in columns]
    found = {i: kinds for i in ([roles["split"]] if "split" in roles else free) if (kinds := _split_cells(table, i))}
    if len(found) > 1 and len({tuple(kinds[cell] for cell in table.column(i)) for i, kinds in found.items()}) > 1:
        names = listing(table.header[i] for i in found)
        raise UserError(f"{table.source} has several columns that could be the split: {names}. Give --split-column.")
    if not found:
        return table, roles
    at = min(found)
    rows = [(line, [*cells[:at], found[at][cells[at]], *cells[at + 1 :]]) for line, cells in table.rows]
    return replace(table, rows=rows), {role: i for role, i in roles.items() if i not in found} | {"split": at}


def _split_cells(table: Table, index: int) -> dict[str, str]:
    """The split that each of a column's cells means, if the column marks a test set."""
    cells, name = set(table.column(index)), key(table.header[index])
    kind = split_kind(re.sub(r"^(is|in|for)_?", "", name))
    # A column called train may be a tag.
    if (kind in TESTED or (kind == "train" and name != "train")) and _is_flag(list(cells)):
        yes, no = ("train", "test") if kind == "train" else (kind or "", "train")
        return {cell: yes if cell.lower() in _YES else no for cell in cells}
    if 1 < len(cells) < 10 and all(map(split_kind, cells - {""})) and any(split_kind(c) in TESTED for c in cells):
        return {cell: cell for cell in cells}
    return {}


def _has_times(table: Table, roles: dict[str, int]) -> bool:
    """A `start` may be a date. It then says nothing about the file's parts, unless a file has several rows."""
    repeats = "file" not in roles or len(set(table.column(roles["file"]))) < len(table.rows)
    return repeats or not table.rows or any(seconds_of(cell) is not None for cell in table.column(roles["start"]))


def _check_commas(table: Table, times: list[int]) -> None:
    """1,200 is a decimal or a thousand. Only another cell, such as 0,5, can tell."""
    cells = [(line, row[i]) for line, row in table.rows for i in times if "," in row[i]]
    if cells and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) for _, cell in cells):
        line, cell = cells[0]
        raise UserError(
            f"{table.source}, line {line}: the time {cell} could be {cell.replace(',', '.')} or "
            f"{cell.replace(',', '')}. Write times with a decimal point, and without a mark for thousands."
        )


def _by_position(table: Table, roles: dict[str, int], columns: Columns) -> dict[str, int]:
    """Without a header: two times side by side, then the class, then a location that the files' names confirm."""
    free, found = [i for i in range(len(table.header)) if i not in roles.values() and any(table.column(i))], {}
    if not {"start", "end"} & columns.keys():
        numeric = [i for i in free if all(seconds_of(cell) is not None for cell in table.column(i) if cell)]
        for i in (i for i in numeric if i + 1 in numeric):
            pairs = [(seconds_of(row[i]) or 0, seconds_of(row[i + 1]) or 0) for _, row in table.rows]
            if "file" not in roles or (all(a <= b for a, b in pairs) and len(free) > 2):
                found, free = {"start": i, "end": i + 1}, [k for k in free if k not in (i, i + 1)]
                break
        timed = sum(any(seconds_of(cell) is not None for cell in row[:2]) for _, row in table.rows)
        if "file" not in roles and not found and len(table.header) > 1 and timed > len(table.rows) / 2:
            # A slip in one row is then named, instead of hiding the table.
            found, free = {"start": 0, "end": 1}, [k for k in free if k > 1]
    if "file" in roles and "location" not in columns and len(free) + ("label" in roles) > 1:
        files, last = table.column(roles["file"]), table.column(free[-1])
        classes = set(table.column(roles.get("label", free[0])))
        if all(cell and cell in name for cell, name in zip(last, files)) and len(set(last)) > len(classes):
            found["location"] = free.pop()
    if free and not {"label", "tags"} & columns.keys() and {"file", "start"} & {*roles, *found}:
        if len(free) > 1:
            row = listing(f"{i + 1} ({table.rows[0][1][i][:30]})" for i in free)
            raise UserError(
                f"{table.source} has no header, and the class could be in column {row}. "
                f"Add a header, or give the number, as in --label-column {free[0] + 1}."
            )
        found["label"] = free[0]
    return found


def _named_flags(table: Table, names: str) -> list[int]:
    """The columns of `--tags-column owl,wren`."""
    keys = [key(name) for name in table.header]
    chosen = [keys.index(key(name)) for name in names.split(",") if name and key(name) in keys]
    if len(chosen) < len(names.split(",")):
        return []
    if odd := [table.header[i] for i in chosen if not _is_flag(table.column(i))]:
        if len(chosen) == 1:
            return []
        raise UserError(f"{table.source}: each cell of {listing(odd)} must be 1, 0 or empty, to be read as a tag.")
    return chosen


def _is_flag(cells: list[str]) -> bool:
    return any(cells) and {cell.lower() for cell in cells} <= _YES | _NO


def _flags(table: Table, roles: dict[str, int]) -> list[int]:
    """Columns of 1 and 0 are the tags, unless another column could just as well be the class."""
    free = {i: table.column(i) for i, name in enumerate(table.header) if name and i not in roles.values()}
    flags = [i for i, cells in free.items() if _is_flag(cells)]
    if len(flags) < 2:
        return []
    rivals = [table.header[i] for i, cells in free.items() if i not in flags and 1 < len(set(cells)) <= len(cells) / 2]
    if rivals:
        tags = ",".join(table.header[i] for i in flags)
        raise UserError(
            f"{table.source} doesn't say which columns are the classes. "
            f"Add --tags-column {tags!r} for those of 1 and 0, or one such as --label-column {rivals[0]!r}."
        )
    return flags


def _separator(labels: list[str]) -> str | None:
    """A column of single labels holds lists if a part of some cell is a whole cell elsewhere."""
    names = set(labels)
    for separator in ";|":
        parts = (part for name in names if separator in name for part in re.split(rf"\s*[{separator}]\s*", name))
        if any(part in names for part in parts if part):
            return separator
    return None
