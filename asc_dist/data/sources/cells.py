"""What a row's cells mean."""

import ast
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress

from asc_dist.data.sources.columns import tidy, trim
from asc_dist.data.sources.entries import Blob, Entry
from asc_dist.data.sources.splits import split_kind
from asc_dist.errors import UserError

Cells = Mapping[str, str]  # by role
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!|#+)|Err:\d+")
_QUOTED = r"""'[^']*'|"[^"]*\""""
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d\d?)?) ?s?")


def to_entry(
    cells: Cells,
    filename: str,
    blob: Blob,
    where: str,
    source: object,
    tags: Sequence[str] | None = None,
    implied: tuple[str, ...] = (),
    units: tuple[float, float] = (1, 1),
) -> Entry:
    """`tags` are labels that came as a list. `units` are those of the two times, in seconds."""
    place = f"{source}, {where}"
    for role, value in cells.items():
        if isinstance(value, str):
            check_cell(value, role, place)
    location, device = tidy(cells["location"]) if "location" in cells else None, tidy(cells.get("device", "")) or None
    if tags is None and "tags" in cells:
        tags = as_list(cells["tags"]) if is_list(cells["tags"]) else re.split("[,;|]", cells["tags"])
    elif tags is None and is_list(cells.get("label", ""), quoted=True):
        tags = as_list(cells["label"])
    labels = tuple(sorted({tidy(tag) for tag in ([cells.get("label", "")] if tags is None else tags)} - {""}))
    for label in labels:
        check_cell(label, "label", place)
    fold, split = _fold(tidy(cells.get("fold", "")), place), _split(tidy(cells.get("split", "")), place)
    span, tagged = _span(cells, units, place), tags is not None
    if "start" in cells and not span and not labels:  # how event lists name a recording without events
        span, tagged = (0, 0), True
    return Entry(filename, blob, where, labels, location, device, fold, split, span, tagged, implied)


def check_cell(value: str, role: str, place: str) -> None:
    if _CONTROL.search(value):
        raise UserError(
            f"{place}: the {role} {value[:80]!r} has a line break, tab or control code. "
            "Remove it, or look for an unclosed quote."
        )
    if _SPREADSHEET_ERROR.fullmatch(value):
        raise UserError(f"{place}: the {role} is the spreadsheet error {value}. Fix the formula, or remove the row.")


def is_list(cell: str, *, quoted: bool = False) -> bool:
    """As Python, NumPy and JSON write one. Among single labels, items must be `quoted`: [noise] is a name."""
    if not re.fullmatch(r"\[.*\]|\{.*\}|\(['\"].*\)", cell):
        return False
    return not quoted or bool(re.fullmatch(rf"(?:(?:{_QUOTED})[,\s]*)*|\d+(?:,\s*\d+)+", cell[1:-1].strip()))


def as_list(cell: str) -> list[str]:
    if ":" not in re.sub(_QUOTED, "", cell) and not re.search(r"""['"]\s+['"]""", cell):  # NumPy has no commas
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if isinstance(items := ast.literal_eval(cell), list | tuple | set):
                return [trim(item) for item in items]
    return [item[1:-1] for item in re.findall(_QUOTED, cell)] or re.split("[,;]", cell[1:-1])


def seconds_of(cell: str) -> float | None:
    """From 12.5, 12,5 or 1:02:03.5. Marks for thousands are refused, since 1,204 could then be either."""
    if not (time := _TIME.fullmatch(unicodedata.normalize("NFKC", cell).lower())):
        return None
    return int(time[1] or 0) * 3600 + int(time[2] or 0) * 60 + float(time[3].replace(",", "."))


def _span(cells: Cells, units: tuple[float, float], place: str) -> tuple[float, float] | None:
    texts = cells.get("start", ""), cells.get("end", cells.get("duration", ""))
    if not any(texts):
        return None
    start, end = (seconds_of(text) for text in texts)
    if start is None or end is None:
        raise UserError(
            f"{place}: the times are {texts[0]!r} and {texts[1]!r}. Give both from the file's start, as in 1203.5 or "
            "20:03.5. If each row is a whole file, add --start-column ''."
        )
    start, end = start * units[0], end * units[1]
    end += start * ("duration" in cells)
    if end < start:
        raise UserError(f"{place}: the end, {texts[1]}, comes before the start, {texts[0]}. Correct the row.")
    offset = seconds_of(cells.get("file_offset", ""))
    return (start, end) if offset is None else (offset, offset + end - start)


def _fold(cell: str, place: str) -> int | None:
    number = re.fullmatch(r"(?:fold[ _-]?)?(\d{1,6})(?:[.,]0{1,2})?(?:e\+0+)?", cell.lower())
    if cell and not number:
        raise UserError(f"{place}: the fold is {cell!r}. Number the folds 1, 2, 3..., or pass --fold-column ''.")
    return int(number[1]) if number else None


def _split(cell: str, place: str) -> str | None:
    if not (kind := split_kind(cell, exact=False)) and cell:
        raise UserError(f"{place}: the split is {cell!r}. Use train, test or validation, or pass --split-column ''.")
    return kind
