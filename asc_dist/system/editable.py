"""Writes files that users go on to edit, so that a later command never replaces their work."""

import hashlib
from contextlib import suppress
from itertools import count
from pathlib import Path

from asc_dist.errors import UserError
from asc_dist.system.console import say
from asc_dist.system.files import read_json, write_bytes, write_json

WRITTEN = ".report-files.json"  # each file's digest, as it was written


def write_unless_edited(path: Path, content: bytes) -> Path:
    """Returns where it went: to NAME-2 or later, if `path` holds anything but what this function wrote there."""
    record, written = path.with_name(WRITTEN), {}
    with suppress(UserError, FileNotFoundError):
        written = read_json(record)
    names = (path if n == 1 else path.with_stem(f"{path.stem}-{n}") for n in count(1))
    ours = _digest(content)
    free = next(
        name
        for name in names
        if not name.exists() or (name.is_file() and _digest(name.read_bytes()) in (ours, written.get(name.name)))
    )
    if free != path:
        say(f"{path} has been edited, so it stays as it is. The new one is {free.name}.")
    if not free.exists() or free.read_bytes() != content:
        write_bytes(free, content)
    if written.get(free.name) != ours:
        write_json(record, written | {free.name: ours})
    return free


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
