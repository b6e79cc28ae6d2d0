"""The options that say how to read a source. A copy keeps them, so that an update doesn't undo a correction."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from asc_dist.system.console import say
from asc_dist.system.files import read_json, write_json

OPTIONS = "options.json"
# Giving one of these replaces the others.
_RIVALS = ({"location_pattern", "location_column"}, {"label_column", "tags_column"}, {"start_column", "end_column"})


def with_remembered(folder: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not None, and for the rest, those that the copy in `folder` was made with."""
    options = {name: value for name, value in given.items() if value is not None}
    replaced = set(options).union(*(rivals for rivals in _RIVALS if rivals & options.keys()))
    if kept := {name: value for name, value in _stored(folder).items() if name not in replaced}:
        words = (word for name, value in kept.items() for word in (f"--{name.replace('_', '-')}", str(value)))
        say(f"Keeping {shlex.join(words)} from last time. To forget that, delete {folder / OPTIONS}.")
    return kept | options


def remember(folder: Path, options: Mapping[str, Any]) -> None:
    if options != _stored(folder):
        with suppress(OSError):  # a copy that is up to date may be read-only
            write_json(folder / OPTIONS, dict(options))


def _stored(folder: Path) -> dict[str, Any]:
    return read_json(folder / OPTIONS) if (folder / OPTIONS).is_file() else {}
