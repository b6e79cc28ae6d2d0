"""scores.parquet: what a model, or an ensemble, made of each clip."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from asc_dist.data.clip import Clip
from asc_dist.system.files import Damaged, atomic, check_format, parse_record

FORMAT = 1
# Column: (the field of `Clip`, its type). `split` is taken by the side of the fold.
_CLIP_COLUMNS = {
    "filename": ("filename", pa.string()),
    "label": ("label", pa.string()),
    "labels": ("labels", pa.list_(pa.string())),
    "device": ("device", pa.string()),
    "location": ("location", pa.string()),
    "fold": ("fold", pa.int64()),
    "official_split": ("split", pa.string()),
    "seconds": ("seconds", pa.float64()),
    "digest": ("digest", pa.string()),
}


def targets(clips: Sequence[Clip], classes: Sequence[str]) -> np.ndarray:
    """(clips, classes) bool."""
    column = {name: index for index, name in enumerate(classes)}
    truth = np.zeros((len(clips), len(classes)), bool)
    for row, clip in enumerate(clips):
        truth[row, [column[label] for label in clip.labels]] = True
    return truth


def mean_per_clip(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(crops, n) -> (clips, n). `counts` is each clip's number of crops."""
    sums = np.add.reduceat(values, np.cumsum(counts) - counts, dtype=np.float64)
    return (sums / counts[:, None]).astype(np.float32)


@dataclass(frozen=True)
class Scores:
    """One row a clip. A clip's `fold` is the fold whose test set holds it; its `split` is the official one."""

    classes: list[str]
    clips: list[Clip]
    is_test: np.ndarray  # (clips,) bool: the model trained on neither the clip's location nor its audio
    probabilities: np.ndarray  # (clips, classes) float32
    embeddings: np.ndarray  # (all crops, embedding) float32, clip after clip
    crop_counts: np.ndarray  # (clips,) int; zeros in an ensemble, which has no embedding of its own
    multi_label: bool = False

    @classmethod
    def held_out(cls, classes: list[str], clips: list[Clip], probabilities: np.ndarray, multi_label: bool) -> "Scores":
        """Of test clips alone, without embeddings."""
        no_crops = np.zeros((0, 0), np.float32), np.zeros(len(clips), int)
        return cls(classes, clips, np.ones(len(clips), bool), probabilities, *no_crops, multi_label)

    def aligned(self, filenames: list[str], classes: list[str]) -> "Scores":
        """These test clips and classes, in this order."""
        row = {clip.filename: index for index, clip in enumerate(self.clips)}
        rows, columns = [row[name] for name in filenames], [self.classes.index(name) for name in classes]
        clips = [self.clips[index] for index in rows]
        return self.held_out(classes, clips, self.probabilities[np.ix_(rows, columns)], self.multi_label)

    def select(self, keep: Iterable[bool]) -> "Scores":
        mask = np.fromiter(keep, bool, len(self.clips))
        return replace(
            self,
            clips=[clip for clip, kept in zip(self.clips, mask) if kept],
            is_test=self.is_test[mask],
            probabilities=self.probabilities[mask],
            embeddings=self.embeddings[np.repeat(mask, self.crop_counts)],
            crop_counts=self.crop_counts[mask],
        )

    def test_set(self, fold: int) -> "Scores":
        """A fold's own test clips. With `cv.hold_out_official_test` it also scores those of fold 1."""
        return self.select(tested and clip.fold == fold for clip, tested in zip(self.clips, self.is_test))

    @property
    def tests_official_set(self) -> bool:
        """Of a fold: whether the data has an official test set, and the fold trained on none of it."""
        return {bool(tested) for clip, tested in zip(self.clips, self.is_test) if clip.split == "test"} == {True}

    def write(self, path: Path) -> None:
        columns = {
            name: pa.array([getattr(clip, field) for clip in self.clips], kind)
            for name, (field, kind) in _CLIP_COLUMNS.items()
        }
        columns["split"] = pa.array(np.where(self.is_test, "test", "train"))
        columns["probabilities"] = _rows(self.probabilities)
        offsets = np.concatenate([[0], np.cumsum(self.crop_counts)]).astype(np.int64)
        columns["embeddings"] = pa.LargeListArray.from_arrays(offsets, _rows(self.embeddings))
        about = {"format": FORMAT, "classes": self.classes, "multi_label": self.multi_label}
        about["embedding_size"] = self.embeddings.shape[1]
        with atomic(path) as scratch:
            table = pa.table(columns, metadata={"asc_dist": json.dumps(about)})
            pq.write_table(table, scratch, use_dictionary=False, write_page_checksum=True)

    @classmethod
    def read(cls, path: Path) -> "Scores":
        with _reading(path) as (file, about):
            table = file.read()
            embeddings = table["embeddings"].combine_chunks()
            crops = embeddings.flatten()
            return cls(
                about["classes"],
                _clips(table),
                np.array(table["split"].to_pylist()) == "test",
                np.array(table["probabilities"].combine_chunks().flatten()).reshape(len(table), len(about["classes"])),
                np.array(crops.flatten()).reshape(len(crops), about["embedding_size"]),
                np.array(embeddings.value_lengths()),
                about["multi_label"],
            )


def read_clips(path: Path) -> list[Clip]:
    """Without reading the scores themselves."""
    with _reading(path) as (file, _):
        return _clips(file.read(list(_CLIP_COLUMNS)))


def is_by_file(clips: Iterable[Clip]) -> bool:
    """Whether nothing keeps slices of one recording on one side of a fold."""
    return not any(clip.has_location for clip in clips)


@contextmanager
def _reading(path: Path) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            about = parse_record((file.schema_arrow.metadata or {})[b"asc_dist"], path)
            check_format(path, about["format"], FORMAT)
            yield file, about
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, KeyError, ValueError, TypeError) as error:
        raise Damaged(path, error) from None


def _clips(table: pa.Table) -> list[Clip]:
    fields = {field: table[name].to_pylist() for name, (field, _) in _CLIP_COLUMNS.items() if name != "label"}
    fields["labels"] = [tuple(labels) for labels in fields["labels"]]
    return [Clip(**dict(zip(fields, row))) for row in zip(*fields.values())]


def _rows(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int64) * matrix.shape[1]
    return pa.LargeListArray.from_arrays(offsets, matrix.astype(np.float32, copy=False).ravel())
