"""Tells what kind of source a path is, and lists its clips."""

from contextlib import ExitStack
from pathlib import Path

from asc_dist import audio
from asc_dist.data.copy import MANIFEST
from asc_dist.data.sources import dcase, hub, table
from asc_dist.data.sources.columns import SPLITS, Columns, tidy
from asc_dist.data.sources.entries import Entry, on_disk
from asc_dist.errors import UserError, listing
from asc_dist.system.console import say

KINDS = "a label table (.csv, .tsv, .xlsx), a folder of classes, DCASE's folder or archives, or a Hugging Face data set"


def list_entries(
    source: Path | str, columns: Columns, audio_dir: Path | None, split: str | None, stack: ExitStack
) -> list[Entry]:
    """The source's clips. Their blobs can be loaded until `stack` closes."""
    path = Path(source).expanduser()
    if (path / MANIFEST).is_file():
        raise UserError(f"{path} is a data copy already. Use it with --data.")
    if hub.is_data_set(path):
        return hub.read_data_set(path, columns, audio_dir, split)
    if not path.exists():
        raise UserError(f"{path} doesn't exist. Give {KINDS} (on the Hub: hf://OWNER/NAME).")
    if split:
        raise UserError(f"--split chooses a part of a Hugging Face data set, and {path} is none.")
    if path.name == dcase.META and dcase.is_layout(path.parent) and not audio_dir:
        path = path.parent  # as a plain table it would lose the official split
    if path.is_file() and path.suffix.lower() != ".zip":
        if path.suffix.lower() in audio.READABLE | audio.CONVERTIBLE | {".xls", ".ods", ".json", ".jsonl", ".gz"}:
            raise UserError(f"{path} can't be prepared. Give {KINDS}.")
        return table.read_label_table(path, columns, audio_dir)
    if audio_dir:
        raise UserError(f"--audio-dir goes with a label table, and {path} is none. Give the table's file.")
    if archives := dcase.archives_of(path):
        return dcase.read_layout(path, archives, columns, stack)
    layouts = [path] if dcase.is_layout(path) else sorted(filter(dcase.is_layout, path.iterdir()))
    if len(layouts) > 1:
        raise UserError(f"{path} holds several data sets. Name one: {listing(layouts)}.")
    if layouts:
        return dcase.read_layout(layouts[0], [], columns, stack)
    return _read_folder(path, columns)


def _contradicts_folders(path: Path) -> bool:
    """Whether the subfolders beside a table may be days or devices, rather than classes."""
    try:
        entries = table.parse(path.read_bytes(), str(path), {}, lambda name: on_disk(path.parent / name))
    except UserError:  # some other kind of table
        return False
    return any(e.blob.size is not None and set(e.labels).isdisjoint(tidy(e.filename).split("/")) for e in entries)


def _read_folder(folder: Path, columns: Columns) -> list[Entry]:
    """CLASS/file, SPLIT/CLASS/file, or loose files without labels."""
    names = [path.relative_to(folder) for path in audio.find(folder)]
    tops = {name.parts[0] for name in names if len(name.parts) > 1}
    tables = [p for p in sorted(folder.glob("*")) if p.suffix.lower() in table.SUFFIXES]
    tables = [path for path in tables if not audio.is_litter(path.name)]
    if len(tables) == 1 and len(tops) < 2:
        say(f"Reading the label table {tables[0]}.")
        return table.read_label_table(tables[0], columns, None)
    if columns or (tables and len(tops) < 2):
        raise UserError(f"{folder} is a folder. Give the label table itself{': ' * bool(tables)}{listing(tables)}.")
    if not names:
        raise UserError(f"{folder} has no audio files. Give {KINDS}.")
    if rivals := [path for path in tables if _contradicts_folders(path)]:
        raise UserError(
            f"{listing(rivals)} lists files of {folder} without their folders' names as classes. "
            "Give the table itself or, if the folders are the classes, move it out."
        )
    if tables:
        say(f"Classes come from the folders' names. To use {listing(tables)} instead, give that as the source.")
    by_split = len(tops) > 1 and all(top.lower() in SPLITS for top in tops)
    depth = bool(tops) + by_split
    if loose := [name for name in names if len(name.parts) <= depth]:
        raise UserError(f"These files in {folder} are in no class's folder: {listing(loose)}. Move them into one.")
    if len(tops) == 1 and len({name.parts[1] for name in names if len(name.parts) > 2}) > 1:
        raise UserError(f"{folder} has one subfolder. If the classes are inside it, give {folder / min(tops)}.")
    if odd := [ascii(str(name)) for name in names if any("\ud800" <= c <= "\udfff" for c in str(name))]:
        raise UserError(f"These names in {folder} are not UTF-8: {listing(odd)}. Rename them.")
    sides = {top: SPLITS[top.lower()] for top in tops if by_split}
    if "test" not in sides.values():  # then the validation folder is what the user tests on
        sides = {top: side or "test" for top, side in sides.items()}
    return [
        Entry(
            filename=name.as_posix(),
            blob=on_disk(folder / name),
            where=str(name.parent),
            labels=(tidy(name.parts[depth - 1]),) if depth else (),
            split=sides.get(name.parts[0]),
        )
        for name in names
    ]
