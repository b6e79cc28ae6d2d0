"""What a source lists, before any audio is read."""

import os
import stat
import tempfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from asc_dist.errors import UserError

MAX_CLIPS = 3_000_000
MOST_LINES = 6
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Blob:
    """A file's bytes, wherever they are stored."""

    load: Callable[[], bytes]
    size: int | None  # None: the file is missing
    stamp: str  # cheap to get, and changes when the content does
    place: str  # the same for two names of one file
    path: Path | None = None  # if it is a file of its own


@dataclass(frozen=True, slots=True)
class Entry:
    """A file, or one annotation of it."""

    filename: str
    blob: Blob
    where: str  # for messages, such as "line 12"
    labels: tuple[str, ...] = ()
    location: str | None = None  # '' for an empty cell, until `with_locations`
    device: str | None = None
    fold: int | None = None
    split: str | None = None  # a kind in `splits`, until `with_sides` makes it train, test or None
    span: tuple[float, float] | None = None  # in seconds
    tagged: bool = False  # its labels are a list, which may be empty
    implied: tuple[str, ...] = ()  # the fields that the first release would not have read
    others: tuple[tuple[str, str], ...] = ()  # the name and the cell of each column that has no role


def on_disk(path: Path) -> Blob:
    place = os.path.normpath(path.absolute())
    try:
        status = path.stat()
    except (OSError, ValueError):
        return Blob(path.read_bytes, None, "", place, path)
    size = status.st_size if stat.S_ISREG(status.st_mode) else None
    return Blob(path.read_bytes, size, f"{place} {size} {status.st_mtime_ns} {status.st_ctime_ns}", place, path)


def itemise(lines: Sequence[str], file: Path | None = None) -> str:
    """A few indented lines for a message. If there are more, all go into `file`, or else into a temporary one."""
    rest = []
    if len(lines) > MOST_LINES:
        rest = [f"and {len(lines) - MOST_LINES:,} more"]
        with suppress(OSError):  # the message matters more than the list
            if file is None:
                descriptor, name = tempfile.mkstemp(".txt", "asc-dist-")
                os.close(descriptor)
                file = Path(name)
            file.write_text("\n".join([*lines, ""]), "utf-8", "backslashreplace")
            rest[0] += f". All are in {file}"
    return "".join(f"\n  {line[:300]}" for line in [*lines[:MOST_LINES], *rest])


def check_count(count: int, source: object) -> None:
    if count > MAX_CLIPS:
        raise UserError(f"{source} has more than {MAX_CLIPS:,} clips, the most that a copy holds. Prepare a part.")


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
