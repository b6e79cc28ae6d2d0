"""Tells what kind of source a path is, and lists its clips."""

import os
import re
from contextlib import ExitStack
from pathlib import Path

from asc_dist.audio.files import holds_audio, is_audio, walk
from asc_dist.data.copy import MANIFEST
from asc_dist.data.sources import dcase, hub, rows
from asc_dist.data.sources.annotations import read_annotations
from asc_dist.data.sources.columns import Columns
from asc_dist.data.sources.entries import Entry
from asc_dist.data.sources.finder import Finder
from asc_dist.data.sources.folder import mention_unlisted, read_folder
from asc_dist.data.sources.splits import with_path_splits
from asc_dist.data.sources.table import Layout
from asc_dist.errors import UserError, listing
from asc_dist.system.console import say

KINDS = "a folder of audio, a label table (.csv, .tsv, .xlsx, .jsonl), DCASE's archives, or a Hugging Face data set"
_TABLES_FOLDER = re.compile(r"meta|label|annot|ground.?truth|csv|table", re.IGNORECASE)


def list_entries(
    source: Path | str,
    columns: Columns,
    audio_dir: Path | None,
    split: str | None,
    config: str | None,
    stack: ExitStack,
    class_level: int | None = None,
) -> list[Entry]:
    """The source's clips. Their blobs can be loaded until `stack` closes."""
    path = Path(source).expanduser()
    if (path / MANIFEST).is_file():
        raise UserError(f"{path} is a data copy already. Use it with --data.")
    if hub.is_data_set(path):
        return hub.read_data_set(path, columns, audio_dir, split, config)
    if not path.exists():
        raise UserError(f"{path} doesn't exist. Give {KINDS} (on the Hub: hf://OWNER/NAME).")
    if split or config:
        option = "--split" if split else "--config"
        raise UserError(
            f"{option} chooses a part of a Hugging Face data set, and {path} is none. Give that part's folder."
        )
    if path.stem == "meta" and path.is_file() and (path.parent / dcase.SETUP).is_dir() and not audio_dir:
        path = path.parent  # as a plain table it would lose the official split
    if not path.is_dir() and path.suffix.lower() != ".zip":
        if is_audio(path) or path.suffix.lower() in (".xls", ".ods", ".json", ".gz"):
            raise UserError(f"{path} can't be prepared. Give {KINDS}.")
        return _read_table(path, columns, audio_dir)
    if audio_dir:
        raise UserError(f"--audio-dir goes with a label table, and {path} is none. Give the table's file.")
    if archives := dcase.archives_of(path):
        return dcase.read_layout(path, archives, columns, stack)
    layouts = [path] if dcase.is_layout(path) else sorted(filter(dcase.is_layout, path.iterdir()))
    if len(layouts) > 1:
        raise UserError(f"{path} holds several data sets. Name one: {listing(layouts)}.")
    if layouts:
        return dcase.read_layout(layouts[0], [], columns, stack)
    if not any(map(holds_audio, walk(path))):
        raise UserError(f"{path} has no audio files. Unzip any archives there, or give {KINDS}.")
    return read_folder(path, columns, class_level)


def _read_table(path: Path, columns: Columns, audio_dir: Path | None) -> list[Entry]:
    if audio_dir and not audio_dir.is_dir():
        raise UserError(f"--audio-dir {audio_dir} is not a folder.")
    layout, finder = Layout.of(rows.load(path, columns), columns), Finder(audio_dir or path.parent)
    say(layout.describe())
    if "file" not in layout.roles:
        return read_annotations({os.path.relpath(path, finder.root): layout}, finder)
    located = finder.locate(layout)
    if not audio_dir and _TABLES_FOLDER.search(path.absolute().parent.name) and all(b.size is None for _, b in located):
        finder = Finder(Path(os.path.normpath(path.parent / "..")))
        located = finder.locate(layout)
    entries = layout.entries(located)
    if entries and all(entry.blob.size is None for entry in entries):
        raise UserError(
            f"None of the files that {path} lists is there: {entries[0].where} leads to {entries[0].blob.place}. "
            "Names are relative to the table's folder, unless --audio-dir gives another."
        )
    # Only the folders that the table draws on, since it may lie among much else.
    folders = {Path(entry.filename).parent for entry in entries if entry.blob.size is not None}
    beside = ((folder / name).as_posix() for folder in folders for name in os.listdir(finder.root / folder))  # noqa: PTH208
    entries = entries if "split" in columns else with_path_splits(entries)
    visible = (name for name in beside if not Path(name).name.startswith("."))
    audio = sorted(name for name in visible if holds_audio(finder.root / name))
    mention_unlisted(audio, entries, f"are not in {path.name}", "If other files label them, give the whole folder.")
    return entries
