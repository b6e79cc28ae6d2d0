"""Finds the files of a copy whose audio is damaged, without reading those that were intact and haven't changed."""

from contextlib import suppress
from pathlib import Path

from asc_dist.data.copy import CHECKED, Copy, DamagedAudio
from asc_dist.data.shards import RECORDINGS
from asc_dist.errors import UserError
from asc_dist.system.console import progress
from asc_dist.system.files import read_json, write_json


def damaged_files(copy: Copy) -> set[Path]:
    known, damaged = {}, set()
    with suppress(OSError, UserError):
        known = read_json(copy.path / CHECKED)
    if doubtful := [path for path, stamp in _stamps(copy).items() if known.get(path.name) != stamp]:
        with progress("Checking the copy", len(doubtful)) as advance:
            for path in doubtful:
                try:
                    _check(copy, path)
                except DamagedAudio:
                    damaged.add(path)
                copy.release()
                advance()
        if not damaged:
            note_intact(copy)
    return damaged


def note_intact(copy: Copy) -> None:
    with suppress(OSError, UserError):  # a copy may be read-only
        write_json(copy.path / CHECKED, {path.name: stamp for path, stamp in _stamps(copy).items()})


def _check(copy: Copy, path: Path) -> None:
    if path in copy.shards:
        copy.check_shard(path)
    else:
        copy.recording(path.name)


def _stamps(copy: Copy) -> dict[Path, str]:
    recordings = sorted({copy.path / RECORDINGS / clip.recording for clip in copy.clips if clip.recording})
    statuses = {path: path.stat() for path in [*copy.shards, *recordings]}
    return {path: f"{status.st_mtime_ns} {status.st_ctime_ns}" for path, status in statuses.items()}
