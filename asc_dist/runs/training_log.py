"""log.jsonl: a line of figures for every few steps of a fold."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from asc_dist.system.files import tail, write_bytes

Line = dict[str, Any]


def read(path: Path) -> list[Line]:
    return _parse(path.read_text(errors="replace").splitlines() if path.exists() else [])


def append(path: Path, line: Line) -> None:
    with path.open("a") as file:
        file.write(json.dumps(line) + "\n")


def rewind(path: Path, step: int) -> None:
    """Forget the steps after a checkpoint, which are about to be taken again."""
    write_bytes(path, "".join(json.dumps(line) + "\n" for line in read(path) if line["step"] <= step).encode())


def progress(path: Path) -> tuple[float | None, float | None]:
    """The share of the steps that are taken, and the seconds left at the latest speed. Only the file's end is read."""
    if not (lines := [line for line in _parse(tail(path)) if {"steps", "time", "resumed_from_step"} <= line.keys()]):
        return None, None
    last = lines[-1]
    first = next(line for line in lines if line["resumed_from_step"] == last["resumed_from_step"])
    steps, seconds = last["step"] - first["step"], last["time"] - first["time"]
    return last["step"] / last["steps"], (last["steps"] - last["step"]) * seconds / steps if steps > 0 else None


def last(path: Path) -> Line:
    return lines[-1] if (lines := _parse(tail(path))) else {}


def _parse(texts: list[str]) -> list[Line]:
    """Without any line that is still being written, or that a crash has torn or filled with zeros."""
    lines = []
    for text in texts:
        with suppress(ValueError):
            line = json.loads(text[text.rindex("{") :])  # a whole line may follow the start of a torn one
            if all(isinstance(line.get(key), int | float) for key in ("step", "epoch", "loss")):
                lines.append(line)
    return lines
