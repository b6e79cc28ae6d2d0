"""Puts audio into a data copy, writing only what the copy lacks."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from asc_dist import audio
from asc_dist.audio.measure import digest_of
from asc_dist.data.clip import Clip, hash_of
from asc_dist.data.copy import OWN_DIGEST, Copy, DamagedAudio
from asc_dist.data.shards import RECORDINGS, batches, write_shard
from asc_dist.data.survey import File
from asc_dist.errors import UserError
from asc_dist.system.console import progress
from asc_dist.system.disk import require_space
from asc_dist.system.files import atomic, write_bytes

SHARD_BYTES = 32 << 20  # small, because a shard is written again when one of its labels changes
ROW_BYTES = 1024  # room for what is stored beside a clip's audio
Shards = dict[Path, list[Clip]]
Item = tuple[Clip, File]


def store_new(folder: Path, files: Iterable[File], after_each: Callable[[], None]) -> Shards:
    """Shards are named after their rows, so those from before an interruption still hold."""
    shards = {}

    def items() -> Iterator[Item]:
        for file in files:
            if file.clips[0].recording:
                if not _recording(folder, file.digest).exists():
                    _store_recording(folder, file)
                after_each()
                file = replace(file, content=None)
            yield from ((clip, file) for clip in file.clips)

    for batch in batches(items(), SHARD_BYTES, _size):
        if not _shard(folder, batch).exists():
            _store_shard(folder, batch, None)
        shards[_shard(folder, batch)] = [clip for clip, _ in batch]
        after_each()
    return shards


def store_changes(before: Copy, files: Sequence[File], damaged: set[Path]) -> Shards:
    """Clips stay in their shards, and new ones follow. Audio that is no longer listed is kept for earlier runs."""
    folder, wanted = before.path, {clip.filename: (clip, file) for file in files for clip in file.clips}
    whole = {file.digest for file in files if not file.clips[0].recording}
    dropped = {clip.digest for clip in before.clips if not clip.recording} - whole
    plan: list[list[Item]] = []
    for clips in before.shards.values():
        plan += batches((wanted.pop(clip.filename) for clip in clips if clip.filename in wanted), SHARD_BYTES, _size)
    plan += batches(wanted.values(), SHARD_BYTES, _size)

    def lacks(path: Path) -> bool:
        return path in damaged or not path.exists()

    recordings = [file for file in files if file.clips[0].recording and lacks(_recording(folder, file.digest))]
    missing = [batch for batch in plan if lacks(_shard(folder, batch))]
    needed = sum(_size(item) for batch in missing for item in batch) + sum(file.blob.size or 0 for file in recordings)
    require_space(folder, needed)
    with progress("Updating", len(recordings) + len(missing)) as advance:
        for file in recordings:
            _store_recording(folder, file)
            advance()
        for batch in missing:
            _store_shard(folder, batch, before)
            before.release()
            advance()
    for digest in dropped:
        if not _recording(folder, digest).exists():
            with suppress(DamagedAudio):  # the source no longer has it either
                write_bytes(_recording(folder, digest), before.content(digest))
            before.release()
    return {_shard(folder, batch): [clip for clip, _ in batch] for batch in plan}


def remove_leftovers(folder: Path, shards: Shards) -> None:
    for path in [*folder.glob("data-*.arrow"), *folder.glob(".*.partial"), *folder.glob(f"{RECORDINGS}/.*.partial")]:
        if path not in shards:
            path.unlink(missing_ok=True)


def _size(item: Item) -> int:
    clip, file = item
    return ROW_BYTES + (0 if clip.recording else file.blob.size or 0)


def _shard(folder: Path, batch: Sequence[Item]) -> Path:
    return folder / f"data-{hash_of(list(vars(clip).values()) for clip, _ in batch)}.arrow"


def _recording(folder: Path, digest: str) -> Path:
    return folder / RECORDINGS / digest


def _store_shard(folder: Path, batch: Sequence[Item], before: Copy | None) -> None:
    def content(clip: Clip, file: File) -> bytes:
        if clip.recording:
            return b""
        if before and before.holds(clip.digest):
            with suppress(DamagedAudio):
                return before.content(clip.digest)
        return _content(file)

    write_shard(_shard(folder, batch), ((clip, content(clip, file)) for clip, file in batch))


def _content(file: File) -> bytes:
    if file.content:
        return file.content
    _check_unchanged(content := file.blob.load(), file)
    return content


def _check_unchanged(source: Path | bytes, file: File) -> None:
    if digest_of(source) != file.digest:
        raise UserError(f"{file.blob.place} changed while it was being read. Run this again once it is complete.")


def _store_recording(folder: Path, file: File) -> None:
    with atomic(path := _recording(folder, file.digest)) as scratch:
        if not file.measurement.seekable:  # each segment would have to be decoded from the file's beginning
            rate = file.measurement.sample_rate
            with soundfile.SoundFile(scratch, "w", rate, 1, "PCM_24", format="FLAC") as flac:
                for block in audio.blocks(file.content or file.blob.path or _content(file), rate):
                    flac.write(np.clip(block, -1, 1))
            write_bytes(path.with_suffix(OWN_DIGEST), digest_of(scratch).encode())
        elif file.blob.path and not file.content:
            shutil.copyfile(file.blob.path, scratch)
            _check_unchanged(scratch, file)
        else:
            scratch.write_bytes(_content(file))
