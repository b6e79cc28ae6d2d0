"""What a table's columns and cells mean."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from asc_dist.data.copy import SplitName
from asc_dist.data.sources.entries import Blob, Entry, loose
from asc_dist.errors import UserError, listing, suggestion

# Each role has an option, --ROLE-column. Only `tags` is split at commas, so a class may have one in its name.
NAMES = {
    "file": ("filename", "file", "path", "fname", "file_name"),
    "label": ("scene_label", "label", "category"),
    "tags": ("labels",),
    "location": ("identifier", "location", "group", "source_id"),
    "device": ("source_label", "device"),
    "fold": ("fold",),
    "split": (),
}
SPLITS: dict[str, SplitName | None] = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "": None,
}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"))
Columns = Mapping[str, str]  # role: the column's name, or "" to use none

# Zero-width characters come along with text that is pasted from the web, or joined from two files.
_EDGES = re.compile(r"^[\s\u200b\u2060\ufeff]+|[\s\u200b\u2060\ufeff]+$")


def trim(cell: object) -> str:
    if cell is None:
        return ""
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return text.strip() if text.isascii() else _EDGES.sub("", text)


def tidy(name: str) -> str:
    """One spelling for names that look the same: macOS writes é as two characters, and the web has its own spaces."""
    return unicodedata.normalize("NFC", trim(name).replace("\xa0", " "))


def _key(name: str) -> str:
    return loose(tidy(name))


def candidates(header: Sequence[str], columns: Columns) -> dict[str, list[int]]:
    """For each role, the columns that could have it."""
    keys, named = [_key(name) for name in header], {_key(name) for name in columns.values()}
    found = {}
    for role, names in NAMES.items():
        if role in columns:
            wanted = {_key(columns[role])} - {""}
        elif role in ("label", "tags") and (columns.get("label") or columns.get("tags")):
            continue
        else:
            wanted = set(names) - named
        if matches := [i for i, key in enumerate(keys) if key in wanted]:
            found[role] = matches
    return found


def match(header: Sequence[str], columns: Columns, source: object) -> dict[str, int]:
    """The column of each role that the table has."""
    found = candidates(header, columns)
    for role, name in columns.items():
        if role not in NAMES:
            raise UserError(f"A column can't have the role {role}. {suggestion(role, NAMES)}")
        if name and role not in found:
            raise UserError(f"{source} has no column {name!r} for --{role}-column. {suggestion(name, header)}")
    rivals = found | {"label": found.get("label", []) + found.get("tags", [])}
    for role, matches in rivals.items():
        if len(matches) > 1:
            raise UserError(
                f"{source} has several columns that could be the {role}: {listing(header[i] for i in matches)}. "
                f"Choose with --{role}-column, or rename the others."
            )
    if "fold" in found and "split" in found:
        raise UserError(f"{source} can't have both folds and a split. Pass --fold-column '' or leave out the split.")
    return {role: matches[0] for role, matches in found.items()}


def describe(header: Sequence[str], roles: Mapping[str, int]) -> str:
    """Tell the user how the table was read, so that a column with an unexpected name is noticed."""
    used = ", ".join(f"{role} = {header[i]}" for role, i in roles.items())
    unused = [name for i, name in enumerate(header) if name and i not in roles.values()]
    return f"Columns: {used or 'none'}." + (f" Not used: {listing(unused)}." if unused else "")


def to_entry(
    cells: Mapping[str, str], filename: str, blob: Blob, where: str, source: object, tags: Sequence[str] | None = None
) -> Entry:
    """A clip from its cells by role. `tags` are labels that came as a list."""
    label, location, device, fold, split = (
        tidy(cells.get(role, "")) for role in ("label", "location", "device", "fold", "split")
    )
    if tags is None:
        tags = cells["tags"].split(",") if "tags" in cells else [label]
    number = re.fullmatch(r"(?:fold[ _-]?)?(\d{1,6})(?:[.,]0{1,2})?(?:e\+0+)?", fold.lower())
    if fold and not number:
        raise UserError(
            f"{source}, {where}: the fold is {fold!r}. Number the folds 1, 2, 3..., or pass --fold-column ''."
        )
    if split.lower() not in SPLITS:
        raise UserError(f"{source}, {where}: the split is {split!r}. Use train, test or validation.")
    labels = tuple(sorted({tidy(tag) for tag in tags} - {""}))
    own_fold = int(number[1]) if number else None
    return Entry(filename, blob, where, labels, location or None, device or None, own_fold, SPLITS[split.lower()])
