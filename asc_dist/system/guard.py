"""Notices that a folder is no longer the one in which the work began."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from asc_dist.errors import Replaced


@dataclass(frozen=True)
class Guard:
    path: Path
    original: os.stat_result

    @property
    def intact(self) -> bool:
        try:
            return os.path.samestat(self.original, self.path.stat())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def check(self) -> None:
        """Call this before each write."""
        if not self.intact:
            raise Replaced(f"{self.path} was deleted, moved or replaced during the work, so this process has stopped.")


@contextmanager
def guarding(folder: Path) -> Iterator[Guard]:
    """The folder is held open, so that its successor can't be given the same inode number."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield Guard(folder, os.fstat(descriptor))
    finally:
        os.close(descriptor)
