"""Writes that survive a crash, and the files shipped with the package."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from asc_dist.errors import UserError

DEFAULT_DATA = Path("data/dcase2020")
TAIL_BYTES = 8192


class Damaged(UserError):
    """A stored file is not as it was written."""

    def __init__(self, path: Path, cause: object, way_out: str = "Restore it from a copy, or make it again.") -> None:
        super().__init__(f"{path} is damaged ({str(cause).strip().rstrip('.')}). {way_out}")
        self.path, self.cause = path, cause


class _Record(dict[str, Any]):
    """A JSON object from a stored file, where a missing key means damage."""

    path: Path

    def __missing__(self, key: str) -> NoReturn:
        raise Damaged(self.path, f"it lacks {key}")


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield scratch
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_bytes(path, (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    return dict(parse_record(path.read_bytes(), path))


def parse_record(text: str | bytes, path: Path, **kinds: type) -> dict[str, Any]:
    """A JSON object that must have the keys `kinds`. At any depth, asking for a key that it lacks raises `Damaged`."""

    def record(items: dict[str, Any]) -> _Record:
        made = _Record(items)
        made.path = path
        return made

    try:
        content = json.loads(text, object_hook=record)
    except ValueError as error:
        raise Damaged(path, error) from None
    if not isinstance(content, dict):
        raise Damaged(path, "it holds no JSON object")
    if wrong := [key for key, kind in kinds.items() if not isinstance(content[key], kind)]:
        raise Damaged(path, f"{wrong[0]} is {content[wrong[0]]!r}")
    return content


def check_format(path: Path, found: int, supported: int) -> None:
    """Refuse a stored file from a later release."""
    if not isinstance(found, int):
        raise Damaged(path, f"its format is {found!r}")
    if found > supported:
        raise UserError(f"{path} has format {found}, and this asc-dist reads up to {supported}. Upgrade asc-dist.")


def shipped(name: str) -> Path:
    """The `recipes` or `slurm` folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


def tail(path: Path) -> list[str]:
    """The last lines that aren't blank, however long the file is."""
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            lines = file.read().decode(errors="replace").splitlines()
    except FileNotFoundError:
        return []
    return [line for line in (lines[1:] or lines if start else lines) if line.strip()]


def nearest_folder(path: Path) -> Path:
    """The folder itself if it exists, and otherwise the one in which it would be made."""
    return next(each for each in (path.absolute(), *path.absolute().parents) if each.is_dir())
