"""The cache's files: a matrix for each clip, written so that the work survives a kill and damage is noticed.

NAME.rows holds the clips' rows, one clip after another. NAME.jsonl has a line for each clip that is written so far.
"""

import json
import zlib
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asc_dist.system.files import write_bytes


class _Entry(NamedTuple):
    digest: str
    offset: int
    dtype: str
    rows: int
    width: int
    checksum: int


@dataclass(frozen=True)
class RowStore:
    path: Path  # without a suffix

    @property
    def nbytes(self) -> int:
        return self._rows_file.stat().st_size if self._rows_file.exists() else 0

    def read(self, digests: Sequence[str]) -> tuple[np.ndarray, np.ndarray] | None:
        """All rows, mapped, and each clip's number of them. None unless every clip is there and sound."""
        entries = self._entries()
        whole = [entry.digest for entry in entries] == list(digests) and len(list(self._sound(entries))) == len(entries)
        return self._mapped(entries) if whole else None

    def sound_rows(self, digests: Set[str]) -> dict[str, np.ndarray]:
        """Of those clips that are here and match their checksum."""
        return dict(self._sound([entry for entry in self._entries() if entry.digest in digests]))

    def write(self, digests: Sequence[str], rows_of: Callable[[str], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Returns what `read` would. It writes in place: a clip always gets the same place and the same values."""
        self._rows_file.touch()
        entries, earlier = [], set(self._entries())
        with self._rows_file.open("r+b") as file, self._index_file.open("a", buffering=1) as index:
            index.write("\n")  # ends any line that a kill has cut short
            for digest in digests:
                rows = rows_of(digest)
                content = rows.tobytes()
                entries.append(
                    _Entry(digest, file.tell(), rows.dtype.str, len(rows), rows.shape[1], zlib.crc32(content))
                )
                file.write(content)
                file.flush()
                if entries[-1] not in earlier:
                    index.write(json.dumps(entries[-1]) + "\n")
        write_bytes(self._index_file, "".join(json.dumps(entry) + "\n" for entry in entries).encode())
        return self._mapped(entries)

    @property
    def _rows_file(self) -> Path:
        return self.path.with_suffix(".rows")

    @property
    def _index_file(self) -> Path:
        return self.path.with_suffix(".jsonl")

    def _entries(self) -> list[_Entry]:
        entries = []
        for line in self._index_file.read_bytes().splitlines() if self._index_file.exists() else ():
            with suppress(ValueError, TypeError):
                entries.append(_Entry(*json.loads(line)))
        return entries

    def _sound(self, entries: list[_Entry]) -> Iterator[tuple[str, np.ndarray]]:
        content = np.memmap(self._rows_file, mode="r") if entries and self.nbytes else b""
        for entry in entries:
            with suppress(ValueError, TypeError):  # it lies past the file's end, or its line is damaged
                rows = np.ndarray((entry.rows, entry.width), entry.dtype, content, entry.offset)
                if zlib.crc32(rows.data) == entry.checksum:
                    yield entry.digest, rows

    def _mapped(self, entries: list[_Entry]) -> tuple[np.ndarray, np.ndarray]:
        lengths = np.array([entry.rows for entry in entries])
        return np.memmap(self._rows_file, entries[0].dtype, "r", shape=(int(lengths.sum()), entries[0].width)), lengths
