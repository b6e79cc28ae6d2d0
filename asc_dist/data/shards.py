"""The Arrow files of a data copy: shards, which `datasets` reads too, and indexes, which hold no audio."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from asc_dist.data.clip import Clip
from asc_dist.system.files import atomic

BATCH_BYTES = 16 << 20
RECORDINGS = "recordings"
T = TypeVar("T")
Row = tuple[Clip, bytes]  # a segment has no bytes of its own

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
    "sample_rate": (pa.int64(), _WHOLE),
    "level": (pa.float64(), _REAL),
    "samples_digest": (pa.string(), _TEXT),
    "recording": (pa.string(), _TEXT),
    "start": (pa.float64(), _REAL),
    "end": (pa.float64(), _REAL),
}
FEATURES = {name: feature for name, (_, feature) in _COLUMNS.items()}
_SCHEMA = pa.schema(
    {name: kind for name, (kind, _) in _COLUMNS.items()},
    metadata={"huggingface": json.dumps({"info": {"features": FEATURES}})},
)
_INDEX_SCHEMA = _SCHEMA.remove(0).remove_metadata()


def map_table(path: Path) -> pa.Table:
    # The table keeps the mapping alive, so no descriptor stays open for each of thousands of shards.
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_stream(file).read_all()


def clips_of(table: pa.Table) -> list[Clip]:
    """Of a shard or of an index, in either format."""
    columns = table.select([name for name in Clip.__dataclass_fields__ if name in table.column_names]).to_pydict()
    columns["labels"] = [tuple(labels) for labels in columns["labels"]]
    return [Clip(*row) for row in zip(*columns.values())]


def write_index(path: Path, clips: Sequence[Clip], fingerprint: str) -> None:
    schema = _INDEX_SCHEMA.with_metadata({"fingerprint": fingerprint})
    with atomic(path) as scratch, scratch.open("wb") as file, pa.ipc.new_stream(file, schema) as writer:
        writer.write_table(pa.table(_arrays(clips), schema=schema))


def write_shard(path: Path, rows: Iterable[Row]) -> None:
    """Holds one batch in memory."""
    with atomic(path) as scratch, scratch.open("wb") as file, pa.ipc.new_stream(file, _SCHEMA) as writer:
        for batch in batches(rows, BATCH_BYTES, lambda row: len(row[1])):
            clips, files = zip(*batch)
            # From buffers, so that a large file, which is a batch by itself, is never copied.
            offsets = pa.array([0, *accumulate(map(len, files))], pa.int32()).buffers()[1]
            present = pa.array([not clip.recording for clip in clips]).buffers()[1]
            content = pa.Array.from_buffers(pa.binary(), len(files), [present, offsets, pa.py_buffer(b"".join(files))])
            paths = pa.array([f"{RECORDINGS}/{clip.recording}" if clip.recording else clip.filename for clip in clips])
            audio = pa.StructArray.from_arrays([content, paths], ["bytes", "path"])
            writer.write_batch(pa.record_batch([audio, *_arrays(clips)], schema=_SCHEMA))


def batches(items: Iterable[T], most_bytes: int, size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for item in items:
        if batch and size + size_of(item) > most_bytes:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += size_of(item)
    if batch:
        yield batch


def _arrays(clips: Sequence[Clip]) -> list[pa.Array]:
    return [pa.array([getattr(clip, field.name) for clip in clips], field.type) for field in _INDEX_SCHEMA]
