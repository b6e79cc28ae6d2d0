"""Checks every clip of a source and writes the data copy."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from asc_dist import audio
from asc_dist.data import copy
from asc_dist.data.copy import Clip, Copy
from asc_dist.data.sources import dcase
from asc_dist.data.sources.columns import Columns
from asc_dist.data.sources.detect import list_entries
from asc_dist.data.sources.entries import MOST_LINES, Entry, check, itemise
from asc_dist.errors import UserError
from asc_dist.system.console import progress, say
from asc_dist.system.cpus import granted_cpus
from asc_dist.system.disk import require_space
from asc_dist.system.files import write_bytes

SHARD_BYTES = 256 << 20
AHEAD_BYTES, AHEAD_CLIPS = 128 << 20, 256
ROW_BYTES = 1024  # room for what is stored beside a clip's audio
LOCK, BAD_FILES = ".prepare.lock", "bad-files.txt"


def prepare(
    source: Path | str,
    to: Path | str,
    *,
    columns: Columns | None = None,
    audio_dir: Path | None = None,
    split: str | None = None,
    skip_bad: bool = False,
    exact_names: bool = False,
    synthetic: bool = False,
) -> Copy:
    """Make a copy of `source` in the folder `to`, or continue one, or return the one that is there.

    `columns` maps a role (file, label, tags, location, device, fold, split) to a column's name, and
    `split` chooses one part of a Hugging Face data set.
    """
    to = Path(to).expanduser()
    _check_destination(to)
    with ExitStack() as stack:
        entries = list_entries(source, columns or {}, audio_dir, split, stack)
        check(entries, source, exact_names=exact_names)
        if not (to / copy.MANIFEST).exists():
            shards = _plan(entries, to)
            require_space(to, sum(_size(part) for path, part in shards.items() if not path.exists()))
            _claim(to, stack)
            if not (to / copy.MANIFEST).exists():  # another process may have finished it meanwhile
                _write(entries, shards, to, skip_bad, synthetic)
                return Copy(to)
        existing = Copy(to)
        if existing.synthetic != synthetic or not _holds(existing, entries):
            raise UserError(f"{to} holds a copy of other data, or of an earlier state. Delete it, or use another --to.")
        say(f"{to} is up to date.")
        return existing


def _check_destination(to: Path) -> None:
    if not to.exists() or (to / copy.MANIFEST).exists() or (to / copy.UNFINISHED).exists():
        return
    if not to.is_dir() or any(path.name not in (LOCK, ".DS_Store", "lost+found") for path in to.iterdir()):
        raise UserError(f"{to} exists and is not a data copy. Give --to a new or empty folder.")


def _claim(to: Path, stack: ExitStack) -> None:
    to.mkdir(parents=True, exist_ok=True)
    lock = FileLock(to / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another process that is preparing {to}.")
        lock.acquire()
    stack.callback(lock.release)


def _size(entries: Sequence[Entry]) -> int:
    return sum((entry.blob.size or 0) + ROW_BYTES for entry in entries)


def _stamp(entries: Sequence[Entry]) -> str:
    return copy.hash_of((entry.facts, entry.blob.stamp) for entry in entries)


def _plan(entries: Sequence[Entry], to: Path) -> dict[Path, Sequence[Entry]]:
    """Shards are named after what goes into them, so after an interruption or a repair the others still hold."""
    # A power of two, so that the borders stay where they are when a few files change in size.
    rows = 1 << max(0, (SHARD_BYTES * len(entries) // _size(entries)).bit_length() - 1)
    parts = (entries[start : start + rows] for start in range(0, len(entries), rows))
    return {to / f"data-{number:05}-{_stamp(part)}.arrow": part for number, part in enumerate(parts)}


def _write(
    entries: Sequence[Entry], plan: dict[Path, Sequence[Entry]], to: Path, skip_bad: bool, synthetic: bool
) -> None:
    (to / copy.UNFINISHED).write_text("Run the same `asc-dist prepare` again to finish this copy.\n")
    for path in [*to.glob("data-?????-*.arrow"), *to.glob(".*.partial"), to / BAD_FILES]:
        if path not in plan:
            path.unlink(missing_ok=True)
    shards = {path: copy.read_clips(path) if path.exists() else [] for path in plan}
    missing = [path for path in plan if len(shards[path]) < len(plan[path])]
    done = len(entries) - sum(len(plan[path]) for path in missing)
    if done:
        say(f"Continuing after {done:,} of {len(entries):,} clips.")
    bad: dict[str, str] = {}
    with progress("Checking and copying", len(entries), done) as advance:
        for path in missing:
            shards[path] = copy.write_shard(path, _checked(plan[path], bad, advance))
    if bad and (not skip_bad or len(bad) == len(entries)):
        raise UserError(_report(bad, len(entries), to))
    for path in [path for path in shards if not shards[path]]:
        del shards[path]
        path.unlink()
    name = None if synthetic else dcase.recognise(entries, [clip for part in shards.values() for clip in part])
    copy.finish(to, shards, name=name, synthetic=synthetic, source_stamp=_stamp(entries), skipped=bad)


def _report(bad: dict[str, str], total: int, to: Path) -> str:
    lines = [f"{name} {reason}" for name, reason in bad.items()]
    message = f"{len(bad):,} of {total:,} files can't be used:{itemise(lines)}\n"
    if len(lines) > MOST_LINES:
        write_bytes(to / BAD_FILES, "\n".join([*lines, ""]).encode())
        message += f"All are named in {to / BAD_FILES}. "
    return (
        message
        + "Mend them and run this again"
        + (", or add --skip-bad to leave them out." * (len(bad) < total) or ".")
    )


def _holds(existing: Copy, entries: Sequence[Entry]) -> bool:
    """Whether a finished copy is of these clips. Audio is read only if the source was moved or touched."""
    if existing.source_stamp == _stamp(entries):
        return True
    kept = [(entry.filename, entry.labels) for entry in entries if entry.filename not in existing.skipped]
    if kept != [(clip.filename, clip.labels) for clip in existing.clips]:
        return False
    with progress("Comparing with the existing copy", len(entries)) as advance:
        return copy.fingerprint_of(clip for clip, _ in _checked(entries, {}, advance)) == existing.fingerprint


def _checked(
    entries: Sequence[Entry], bad: dict[str, str], advance: Callable[[], None]
) -> Iterator[tuple[Clip, bytes]]:
    """The sound clips in order, with the others noted in `bad`. Threads work a bounded way ahead."""
    waiting, held = deque(entries), 0
    running: deque[tuple[Entry, Future[tuple[Clip, bytes] | str]]] = deque()
    with ThreadPoolExecutor(min(granted_cpus(), 16)) as pool:
        while waiting or running:
            while waiting and len(running) < AHEAD_CLIPS and (not running or held + _size([waiting[0]]) < AHEAD_BYTES):
                entry = waiting.popleft()
                running.append((entry, pool.submit(_load, entry)))
                held += _size([entry])
            entry, future = running.popleft()
            held -= _size([entry])
            if isinstance(result := future.result(), str):
                bad[entry.filename] = result
            else:
                yield result
            advance()


def _load(entry: Entry) -> tuple[Clip, bytes] | str:
    """The clip and its bytes, or what is wrong with it."""
    if entry.blob.size is None:
        return f"is missing ({entry.where})"
    try:
        content = entry.blob.load()
        seconds = audio.seconds(content)
    except audio.AudioError as error:
        return error.reason
    except OSError as error:
        return f"can't be read ({error.strerror or error})"
    digest = hashlib.sha256(content).hexdigest()[:32]
    location = entry.location or copy.stand_in_location(digest)
    return Clip(entry.filename, entry.labels, location, entry.device, entry.fold, entry.split, seconds, digest), content
