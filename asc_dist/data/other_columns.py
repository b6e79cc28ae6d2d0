"""columns.json: the label table's columns that have no role, such as a city or the weather.

They are kept beside the clips, so that adding or changing one changes neither a fingerprint nor a shard.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from asc_dist.data.clip import Clip
from asc_dist.data.sources.entries import Entry
from asc_dist.errors import UserError
from asc_dist.system.files import Damaged, check_format, parse_record, write_json

FILE, FORMAT = "columns.json", 1
Values = dict[str, dict[str, str]]  # a column's name -> a clip's filename -> its cell, which may be empty


def read(folder: Path) -> Values:
    if not (path := folder / FILE).is_file():
        return {}
    try:
        stored = parse_record(path.read_bytes(), path, filenames=list, columns=dict)
        check_format(path, stored["format"], FORMAT)
    except Damaged as error:
        raise Damaged(path, error.cause, "Run the same `asc-dist prepare` again to repair it.") from None
    return {name: dict(zip(stored["filenames"], cells)) for name, cells in stored["columns"].items()}


def keep(folder: Path, entries: Sequence[Entry], clips: Sequence[Clip]) -> None:
    """Clips that an update removed keep their cells, for the runs that began earlier."""
    before = None
    with suppress(UserError):
        before = read(folder)
    columns = {name: (before or {}).get(name, {}) | cells for name, cells in _of_clips(entries, clips).items()}
    if columns != before:
        filenames = list(dict.fromkeys(name for cells in columns.values() for name in cells))
        lists = {name: [cells.get(filename, "") for filename in filenames] for name, cells in columns.items()}
        with suppress(OSError):  # a copy that is up to date may be read-only
            write_json(folder / FILE, {"format": FORMAT, "filenames": filenames, "columns": lists})


def _of_clips(entries: Sequence[Entry], clips: Sequence[Clip]) -> Values:
    """A segment takes the value on which the rows that cover it agree. Background takes that of its whole file."""
    columns: Values = {name: {} for entry in entries for name, _ in entry.others}
    rows = defaultdict(list)
    for entry in entries if columns else ():
        rows[entry.filename].append(entry)
    for clip in clips if columns else ():
        own = rows[clip.source_filename]
        if clip.start is not None and clip.end is not None:
            middle = (clip.start + clip.end) / 2
            own = [row for row in own if not row.span or row.span[0] <= middle <= row.span[1]] or own
        agreed = dict(set.intersection(*(set(row.others) for row in own))) if own else {}
        for name, cells in columns.items():
            cells[clip.filename] = agreed.get(name, "")
    return columns
