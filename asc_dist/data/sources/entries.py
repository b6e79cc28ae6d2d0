"""What a source lists, before any audio is read, and the checks that need no audio."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from asc_dist.data.copy import SplitName
from asc_dist.errors import UserError, listing

MAX_CLIPS = 3_000_000
MAX_FILE_BYTES = 2**31 - 1  # the most that one value of an Arrow binary column holds
MOST_LINES = 100
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Blob:
    """A file's bytes, wherever they are stored."""

    load: Callable[[], bytes]
    size: int | None  # None: the file is missing
    stamp: str  # cheap to get, and changes when the content does
    place: str  # the same for two names of one file


@dataclass(frozen=True, slots=True)
class Entry:
    filename: str
    blob: Blob
    where: str  # for messages, such as "line 12"
    labels: tuple[str, ...] = ()
    location: str | None = None
    device: str | None = None
    fold: int | None = None
    split: SplitName | None = None

    @property
    def facts(self) -> tuple[object, ...]:
        return self.filename, self.labels, self.location, self.device, self.fold, self.split


def on_disk(path: Path) -> Blob:
    place = os.path.normpath(path.absolute())
    try:
        status = path.stat()
    except OSError:
        return Blob(path.read_bytes, None, "", place)
    size = status.st_size if stat.S_ISREG(status.st_mode) else None
    return Blob(path.read_bytes, size, f"{place} {size} {status.st_mtime_ns} {status.st_ctime_ns}", place)


def itemise(lines: Sequence[str]) -> str:
    """Indented lines for a message."""
    rest = [f"and {len(lines) - MOST_LINES:,} more"] if len(lines) > MOST_LINES else []
    return "".join(f"\n  {line}" for line in [*lines[:MOST_LINES], *rest])


def check_count(count: int, source: object) -> None:
    if count > MAX_CLIPS:
        raise UserError(f"{source} has more than {MAX_CLIPS:,} clips, the most that a copy holds. Prepare a part.")


def loose(name: str) -> str:
    """Equal for names that differ only in letter case, or in what parts their words."""
    return re.sub(r"[\s_-]+", "_", name.casefold())


def check(entries: Sequence[Entry], source: object, *, exact_names: bool = False) -> None:
    """Refuse a listing that is past the limits or contradicts itself, with every such fault in one message."""
    if not entries:
        raise UserError(f"{source} lists no clips.")
    check_count(len(entries), source)
    faults = []

    def fault(title: str, lines: list[str]) -> None:
        if lines:
            faults.append(title + itemise(lines))

    twice = [same for same in grouped(entries, lambda e: e.blob.place) if len(same) > 1]
    fault(
        "The same file is listed more than once. Keep one row of each:",
        [f"{same[0].filename}: {listing(e.where for e in same)}" for same in twice],
    )
    for what, values in (("label", [bool(e.labels) for e in entries]), ("fold", [e.fold is not None for e in entries])):
        if any(values):
            lines = [f"{e.where}: {e.filename}" for e, given in zip(entries, values) if not given]
            fault(f"Some clips have no {what}. Give each one, or remove its row:", lines)
    if any(e.location for e in entries):
        fault(
            "Some clips have no location, so they could be tested beside their neighbours. Fill in each cell, also "
            "merged ones; a clip that stands alone can take its file's name:",
            [f"{e.where}: {e.filename}" for e in entries if not e.location],
        )
    if not exact_names:
        fault(
            "These names differ only in letter case or spacing, and would count as different ones. "
            "Spell each one way, or add --exact-names if they are different:",
            [
                *_spellings(entries, "class", lambda e: e.labels),
                *_spellings(entries, "location", lambda e: [e.location]),
                *_spellings(entries, "device", lambda e: [e.device]),
            ],
        )
    locations = grouped((e for e in entries if e.location), lambda e: e.location)
    fault(
        "A location is in more than one fold, so a model would be tested where it trained. Keep each in one:",
        _divided(locations, lambda e: None if e.fold is None else f"fold {e.fold}"),
    )
    fault(
        "A location is in both the training and the test list. Keep each in one:",
        _divided(locations, lambda e: e.split),
    )
    fault(
        "A file must be smaller than 2 GiB. Cut these into parts, or convert them to FLAC:",
        [e.filename for e in entries if (e.blob.size or 0) > MAX_FILE_BYTES],
    )
    if faults:
        raise UserError(f"{source} can't be used as it is.\n" + "\n".join(faults))


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _spellings(entries: Sequence[Entry], what: str, names: Callable[[Entry], Iterable[str | None]]) -> list[str]:
    users = defaultdict(list)
    for entry in entries:
        for name in filter(None, names(entry)):
            users[name].append(entry.where)
    alike = defaultdict(list)
    for name in users:
        alike[loose(name)].append(name)
    return [
        f"{what} " + " and ".join(f"{name!r} ({listing(dict.fromkeys(users[name]), 3)})" for name in spellings)
        for spellings in alike.values()
        if len(spellings) > 1
    ]


def _divided(locations: list[list[Entry]], side: Callable[[Entry], str | None]) -> list[str]:
    lines = []
    for entries in locations:
        if len(parts := grouped(filter(side, entries), side)) > 1:
            sides = (f"{side(part[0])} ({listing((e.where for e in part), 3)})" for part in parts)
            lines.append(f"{entries[0].location}: {' and '.join(sides)}")
    return lines
