"""The data copy: one folder that holds every clip's original bytes and what is known about it.

data-*.arrow                    the clips with their audio, as Arrow streams
recordings/DIGEST               files that are cut into segments, and files that only an earlier state lists
state.json, dataset_info.json   what `datasets.load_from_disk` needs
clips.arrow                     the shards' rows without audio, so that opening touches none
earlier/FINGERPRINT.arrow       the same before each update, for the runs that began then
checked.json                    the files whose audio was last found intact, with their times
columns.json                    the label table's other columns
corrections.json                the labels that the user has corrected or confirmed
options.json                    what `prepare` was told, for the next time
copy.json                       format, fingerprints and shards; written last, it marks the copy as finished
"""

import shlex
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import pyarrow as pa

from asc_dist.audio.files import Segment
from asc_dist.audio.measure import digest_of
from asc_dist.data import other_columns
from asc_dist.data.clip import Clip, fingerprint_of, hash_of
from asc_dist.data.shards import FEATURES, RECORDINGS, clips_of, map_table, write_index
from asc_dist.errors import UserError
from asc_dist.system.files import check_format, read_json, write_json

FORMAT = 2
MANIFEST, INDEX, UNFINISHED, EARLIER = "copy.json", "clips.arrow", "unfinished.txt", "earlier"
CHECKED, OWN_DIGEST = "checked.json", ".digest"


class DamagedAudio(UserError):
    """Stored bytes that are not those that were prepared."""


class Copy:
    """A finished copy, opened read-only.

    Given the `fingerprint` of a state before an update, it opens that state. Any other leaves it as it is now.
    """

    def __init__(self, path: Path | str, fingerprint: str | None = None) -> None:
        self.path = Path(path)
        if not (self.path / MANIFEST).is_file():
            raise UserError(_why_no_copy(self.path))
        try:
            manifest = read_json(self.path / MANIFEST)
        except UserError:
            raise self._damaged(f"{MANIFEST} can't be read") from None
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
            raise self._damaged(f"{MANIFEST} states no format")
        check_format(self.path / MANIFEST, manifest["format"], FORMAT)
        try:
            self.format: int = manifest["format"]
            self.name: str | None = manifest["name"]
            self.synthetic: bool = manifest["synthetic"]
            self.fingerprint: str = manifest["fingerprint"]
            self.source_stamp: str | None = manifest.get("source_stamp")
            self.skipped: dict[str, str] = manifest["skipped"]
            self.clips = self._index(self.fingerprint)
            self.shards = self._shards(manifest["shards"])
        except (KeyError, TypeError) as error:
            raise self._damaged(f"{MANIFEST} lacks {error}") from None
        self._rows = {c.digest: (path, row) for path, clips in self.shards.items() for row, c in enumerate(clips)}
        self._mapped: dict[Path, pa.ChunkedArray] = {}
        self._intact: set[str] = set()  # recordings
        self._checking = Lock()
        if fingerprint and fingerprint != self.fingerprint:
            self._go_back(fingerprint, manifest.get("earlier_names", {}))
        for digest in {clip.recording for clip in self.clips if clip.recording}:
            if not (self.path / RECORDINGS / digest).is_file():
                raise self._damaged(f"{RECORDINGS}/{digest} is missing")
        self.classes = sorted({label for clip in self.clips for label in clip.labels})
        self.multi_label = bool(self.classes) and any(len(clip.labels) != 1 for clip in self.clips)
        self.has_locations = any(clip.has_location for clip in self.clips)

    @property
    def audio_fingerprint(self) -> str:
        return hash_of(clip.digest for clip in self.clips)

    @cached_property
    def columns(self) -> dict[str, dict[str, str]]:
        """The label table's other columns, by their names there: each clip's filename -> its cell, or ''."""
        stored = other_columns.read(self.path)
        return {name: {c.filename: cells.get(c.filename, "") for c in self.clips} for name, cells in stored.items()}

    def audio(self, index: int) -> bytes | Segment:
        """The original file of `clips[index]`, or its segment of a long one. `asc_dist.audio` reads either."""
        clip = self.clips[index]
        if clip.recording:
            return Segment(self.recording(clip.recording), clip.start or 0, clip.end or clip.seconds)
        return self.content(clip.digest)

    def recording(self, digest: str) -> Path:
        """A file in `recordings/`, which is checked the first time. One that was converted has its digest beside it."""
        path = self.path / RECORDINGS / digest
        with self._checking:
            if digest not in self._intact:
                own = path.with_suffix(OWN_DIGEST)
                wanted = own.read_text(errors="replace") if own.exists() else digest
                if not path.is_file() or digest_of(path) != wanted:
                    raise self._damaged_audio(f"{RECORDINGS}/{digest}")
                self._intact.add(digest)
        return path

    def holds(self, digest: str) -> bool:
        """Whether a shard has this file."""
        return digest in self._rows

    def content(self, digest: str) -> bytes:
        """A file's bytes. Safe from many threads: a race only maps a shard twice."""
        if not self.holds(digest):
            return self.recording(digest).read_bytes()
        try:
            return self._stored(*self._rows[digest], digest)
        except FileNotFoundError:  # the copy was updated after it was opened
            self._rows = Copy(self.path)._rows
            return self.content(digest)

    def check_shard(self, shard: Path) -> None:
        for row, clip in enumerate(self.shards[shard]):
            if not clip.recording:
                self._stored(shard, row, clip.digest)

    def _stored(self, shard: Path, row: int, digest: str) -> bytes:
        with suppress(LookupError, pa.ArrowException):
            try:
                if (column := self._mapped.get(shard)) is None:
                    column = self._mapped[shard] = map_table(shard)["audio"]
            except FileNotFoundError:
                raise
            except OSError:
                raise self._damaged_audio(shard.name) from None
            if (content := column[row]["bytes"].as_py()) and digest_of(content) == digest:
                return content
        raise self._damaged_audio(shard.name)

    def release(self) -> None:
        """Unmap the shards, whose pages would otherwise count as this process's memory."""
        self._mapped = {}

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        """Another process opens the folder for itself, instead of receiving the mapped audio."""
        return type(self), (self.path, self.fingerprint)

    def _index(self, fingerprint: str) -> list[Clip]:
        try:
            table = map_table(self.path / INDEX)
            # It differs for an earlier state, and while an update is between its last two writes.
            if (table.schema.metadata or {}).get(b"fingerprint", self.fingerprint.encode()) != fingerprint.encode():
                table = map_table(self.path / EARLIER / f"{fingerprint}.arrow")
            return clips_of(table)
        except (OSError, KeyError, TypeError, ValueError, pa.ArrowException):
            raise self._damaged(f"{INDEX} is missing or incomplete") from None

    def _shards(self, listed: list[dict[str, Any]]) -> dict[Path, list[Clip]]:
        shards, start = {}, 0
        for shard in listed:
            file = self.path / shard["file"]
            if not file.is_file() or file.stat().st_size != shard["bytes"]:
                raise self._damaged(f"{file.name} is missing or incomplete")
            shards[file] = self.clips[start : (start := start + shard["clips"])]
        if start != len(self.clips):
            raise self._damaged(f"{INDEX} is incomplete")
        return shards

    def _go_back(self, fingerprint: str, names: dict[str, str | None]) -> None:
        if (self.path / EARLIER / f"{fingerprint}.arrow").is_file():
            self.clips, self.fingerprint, self.name = self._index(fingerprint), fingerprint, names.get(fingerprint)
        elif fingerprint == fingerprint_of(self.clips, in_order=True):  # a copy of format 1, deleted and made again
            self.fingerprint = fingerprint

    def _damaged(self, fault: str) -> UserError:
        quoted = shlex.quote(str(self.path))
        return UserError(
            f"The data copy {self.path} is damaged: {fault}. Copy it again, or delete and prepare it: "
            f"`rm -r {quoted}`, then `asc-dist prepare SOURCE --to {quoted}`."
        )

    def _damaged_audio(self, what: str) -> DamagedAudio:
        with suppress(OSError):  # so that `prepare` checks every file, whatever its times say
            (self.path / CHECKED).unlink()
        return DamagedAudio(
            f"The data copy {self.path} is damaged: the audio in {what} has changed since it was prepared. "
            "Run the same `asc-dist prepare` again to repair it."
        )


def _why_no_copy(path: Path) -> str:
    quoted = shlex.quote(str(path))
    if (path / UNFINISHED).exists():
        return f"The data copy {path} is unfinished. Run the same `asc-dist prepare` again to continue it."
    if path.exists():
        return f"{path} is not a data copy. Make one with `asc-dist prepare {quoted} --to DIR`, then use DIR."
    return f"There is no data copy at {path}. Name one with --data, or run `asc-dist prepare SOURCE --to {quoted}`."


def finish(
    folder: Path,
    shards: dict[Path, list[Clip]],
    before: Copy | None,
    *,
    name: str | None,
    synthetic: bool,
    skipped: dict[str, str],
) -> None:
    """Make a copy of the shards that were written in `folder`. Until the last write, it opens as it was `before`."""
    clips = [clip for part in shards.values() for clip in part]
    fingerprint, names = fingerprint_of(clips), {}
    if before:
        names = read_json(folder / MANIFEST).get("earlier_names", {}) | {before.fingerprint: before.name}
        write_index(folder / EARLIER / f"{before.fingerprint}.arrow", before.clips, before.fingerprint)
    write_index(folder / INDEX, clips, fingerprint)
    state: dict[str, Any] = {
        "_data_files": [{"filename": path.name} for path in shards],
        "_fingerprint": fingerprint,
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }
    manifest = {
        "format": FORMAT,
        "name": name,
        "synthetic": synthetic,
        "fingerprint": fingerprint,
        "earlier_names": names,
        "skipped": skipped,
        "shards": [{"file": p.name, "clips": len(part), "bytes": p.stat().st_size} for p, part in shards.items()],
    }
    write_json(folder / "dataset_info.json", {"features": FEATURES})
    write_json(folder / "state.json", state)
    write_json(folder / MANIFEST, manifest)
    (folder / UNFINISHED).unlink(missing_ok=True)
