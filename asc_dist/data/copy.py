"""The data copy: one folder that holds every clip's original bytes and what is known about it.

data-*.arrow                    the clips with their audio, as Arrow streams
state.json, dataset_info.json   what `datasets.load_from_disk` needs
clips.arrow                     the same rows without audio, so that opening touches none
copy.json                       format, fingerprints and shards; written last, it marks the copy as finished
"""

import hashlib
import json
import shlex
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from asc_dist.errors import UserError
from asc_dist.system.files import atomic, check_format, read_json, write_json

FORMAT = 1
MANIFEST, INDEX, UNFINISHED = "copy.json", "clips.arrow", "unfinished.txt"
BATCH_BYTES = 16 << 20
SplitName = Literal["train", "test"]

_TEXT, _WHOLE, _REAL = ({"dtype": dtype, "_type": "Value"} for dtype in ("string", "int64", "float64"))
_COLUMNS = {  # name: (Arrow type, `datasets` feature)
    "audio": (pa.struct({"bytes": pa.binary(), "path": pa.string()}), {"decode": False, "_type": "Audio"}),
    "filename": (pa.string(), _TEXT),
    "label": (pa.string(), _TEXT),
    "labels": (pa.list_(pa.string()), {"feature": _TEXT, "_type": "List"}),
    "location": (pa.string(), _TEXT),
    "device": (pa.string(), _TEXT),
    "fold": (pa.int64(), _WHOLE),
    "split": (pa.string(), _TEXT),
    "seconds": (pa.float64(), _REAL),
    "digest": (pa.string(), _TEXT),
}
_FEATURES = {name: feature for name, (_, feature) in _COLUMNS.items()}
_SCHEMA = pa.schema(
    {name: kind for name, (kind, _) in _COLUMNS.items()},
    metadata={"huggingface": json.dumps({"info": {"features": _FEATURES}})},
)
_INDEX_SCHEMA = _SCHEMA.remove(0).remove_metadata()


@dataclass(frozen=True)
class Clip:
    filename: str
    labels: tuple[str, ...]  # none: unlabelled; several: multi-label
    location: str  # made from the digest where the source gives none
    device: str | None
    fold: int | None  # the user's own
    split: SplitName | None  # the official lists
    seconds: float
    digest: str  # of the audio file's bytes

    @property
    def label(self) -> str | None:
        """The class of a clip that has exactly one."""
        return self.labels[0] if len(self.labels) == 1 else None

    @property
    def has_location(self) -> bool:
        return self.location != stand_in_location(self.digest)


def stand_in_location(digest: str) -> str:
    return f"audio-{digest[:16]}"


def hash_of(rows: Iterable[object]) -> str:
    """A short, stable name for a sequence of JSON values."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(json.dumps(row).encode() + b"\n")
    return digest.hexdigest()[:16]


def fingerprint_of(clips: Iterable[Clip]) -> str:
    """Lengths are left out: they follow from the audio, and decoders differ on an MP3's."""
    return hash_of((c.filename, c.labels, c.location, c.device, c.fold, c.split, c.digest) for c in clips)


class Copy:
    """A finished copy, opened read-only."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        if not (self.path / MANIFEST).is_file():
            raise UserError(_why_no_copy(self.path))
        manifest = read_json(self.path / MANIFEST)
        check_format(self.path / MANIFEST, manifest.get("format", 0), FORMAT)
        try:
            self.name: str | None = manifest["name"]
            self.synthetic: bool = manifest["synthetic"]
            self.fingerprint: str = manifest["fingerprint"]
            self.audio_fingerprint: str = manifest["audio_fingerprint"]
            self.source_stamp: str = manifest["source_stamp"]
            self.skipped: dict[str, str] = manifest["skipped"]
            self._shards: list[dict[str, Any]] = manifest["shards"]
        except KeyError as error:
            raise self._damaged(f"{MANIFEST} lacks {error}") from None
        for shard in self._shards:
            file = self.path / shard["file"]
            if not file.is_file() or file.stat().st_size != shard["bytes"]:
                raise self._damaged(f"{file.name} is missing or incomplete")
        try:
            self.clips = read_clips(self.path / INDEX)
        except (OSError, pa.ArrowException):
            raise self._damaged(f"{INDEX} is missing or incomplete") from None
        self.classes = sorted({label for clip in self.clips for label in clip.labels})
        self.multi_label = any(len(clip.labels) > 1 for clip in self.clips)
        self.has_locations = any(clip.has_location for clip in self.clips)
        self._starts = [0, *accumulate(shard["clips"] for shard in self._shards)]
        self._mapped: dict[int, pa.ChunkedArray] = {}

    def audio(self, index: int) -> bytes:
        """The original file of `clips[index]`. Safe from many threads: a race only maps a shard twice."""
        index = range(len(self.clips))[index]
        shard = bisect_right(self._starts, index) - 1
        if shard not in self._mapped:
            self._mapped[shard] = _map(self.path / self._shards[shard]["file"])["audio"]
        return self._mapped[shard][index - self._starts[shard]]["bytes"].as_py()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Another process opens the folder for itself, instead of receiving the mapped audio."""
        return type(self), (self.path,)

    def _damaged(self, fault: str) -> UserError:
        return UserError(f"The data copy {self.path} is damaged: {fault}. Copy it again, or delete and prepare it.")


def _why_no_copy(path: Path) -> str:
    quoted = shlex.quote(str(path))
    if (path / UNFINISHED).exists():
        return f"The data copy {path} is unfinished. Run the same `asc-dist prepare` again to continue it."
    if path.exists():
        return f"{path} is not a data copy. Make one with `asc-dist prepare {quoted} --to DIR`, then use DIR."
    return f"There is no data copy at {path}. Name one with --data, or run `asc-dist prepare SOURCE --to {quoted}`."


def _map(path: Path) -> pa.Table:
    # The table keeps the mapping alive, so no descriptor stays open for each of thousands of shards.
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_stream(file).read_all()


def read_clips(path: Path) -> list[Clip]:
    """The clips of a shard or of the index."""
    columns = _map(path).select(list(Clip.__dataclass_fields__)).to_pydict()
    columns["labels"] = [tuple(labels) for labels in columns["labels"]]
    return [Clip(*row) for row in zip(*columns.values())]


def _arrays(clips: Sequence[Clip]) -> list[pa.Array]:
    return [pa.array([getattr(clip, field.name) for clip in clips], field.type) for field in _INDEX_SCHEMA]


def _batches(rows: Iterable[tuple[Clip, bytes]]) -> Iterator[list[tuple[Clip, bytes]]]:
    batch: list[tuple[Clip, bytes]] = []
    size = 0
    for row in rows:
        if batch and size + len(row[1]) > BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += len(row[1])
        if size > BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def write_shard(path: Path, rows: Iterable[tuple[Clip, bytes]]) -> list[Clip]:
    """Write clips with their audio, holding one batch in memory, and return the clips."""
    written: list[Clip] = []
    with atomic(path) as scratch, scratch.open("wb") as file, pa.ipc.new_stream(file, _SCHEMA) as writer:
        for batch in _batches(rows):
            clips, files = zip(*batch)
            # From buffers, so that a long recording, which is a batch by itself, is never copied.
            offsets = pa.array([0, *accumulate(map(len, files))], pa.int32()).buffers()[1]
            content = pa.Array.from_buffers(pa.binary(), len(files), [None, offsets, pa.py_buffer(b"".join(files))])
            arrays = _arrays(clips)
            audio = pa.StructArray.from_arrays([content, arrays[0]], ["bytes", "path"])
            writer.write_batch(pa.record_batch([audio, *arrays], schema=_SCHEMA))
            written += clips
    return written


def finish(
    folder: Path,
    shards: dict[Path, list[Clip]],
    *,
    name: str | None,
    synthetic: bool,
    source_stamp: str,
    skipped: dict[str, str],
) -> None:
    """Make a copy of the shards that `write_shard` left in `folder`."""
    clips = [clip for part in shards.values() for clip in part]
    fingerprint = fingerprint_of(clips)
    with atomic(folder / INDEX) as scratch, scratch.open("wb") as file, pa.ipc.new_stream(file, _INDEX_SCHEMA) as out:
        out.write_table(pa.table(_arrays(clips), schema=_INDEX_SCHEMA))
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
        "audio_fingerprint": hash_of(clip.digest for clip in clips),
        "source_stamp": source_stamp,
        "skipped": skipped,
        "shards": [{"file": p.name, "clips": len(part), "bytes": p.stat().st_size} for p, part in shards.items()],
    }
    write_json(folder / "dataset_info.json", {"features": _FEATURES})
    write_json(folder / "state.json", state)
    write_json(folder / MANIFEST, manifest)
    (folder / UNFINISHED).unlink(missing_ok=True)
