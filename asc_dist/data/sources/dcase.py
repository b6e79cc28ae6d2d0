"""DCASE's layout (meta.csv, evaluation_setup/, audio/), in a folder or still in its zip archives."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from asc_dist.audio.files import is_litter
from asc_dist.data.clip import Clip, SplitName, hash_of
from asc_dist.data.sources.columns import Columns
from asc_dist.data.sources.entries import Blob, Entry, on_disk
from asc_dist.data.sources.rows import read
from asc_dist.data.sources.table import Layout
from asc_dist.errors import UserError, listing
from asc_dist.system.console import say

META, SETUP = "meta.csv", "evaluation_setup"
TRAIN, EVALUATE, TEST = (f"{SETUP}/fold1_{name}.csv" for name in ("train", "evaluate", "test"))
# `tables_hash` of the TAU Urban Acoustic Scenes 2020 Mobile development set, with 23,035 and with 23,040 clips.
DCASE2020 = {"aa5156299a3e21ba", "9cc7e359db046543"}
# The digest of its airport-barcelona-0-0-a.wav, which tells the real audio from a stand-in under the real tables.
DCASE2020_CLIP = "1b539aad3afed91fa02e56b3c135ce31"
_PART = re.compile(r"\.(doc|meta|audio(\.\d+)?)$")


def is_layout(folder: Path) -> bool:
    """Sets with lists of other names, or with more folds, are read as any folder is."""
    return any(folder.glob(f"{SETUP}/fold1_*.csv")) and not any(folder.glob(f"{SETUP}/fold2_*"))


def archives_of(source: Path) -> list[Path]:
    """The archives of one data set: all those in a folder, or those that belong with the one named."""
    folder = source if source.is_dir() else source.parent
    sets: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("*.zip")):
        if not is_litter(path.name) and (path == source or _PART.search(path.stem)):
            sets.setdefault(_PART.sub("", path.stem), []).append(path)
    if source.is_file():
        return sets.get(_PART.sub("", source.stem), [source])
    if len(sets) > 1:
        raise UserError(
            f"{source} holds the archives of several data sets. Name one archive of the set that you mean, "
            f"and the rest are found: {' or '.join(str(paths[-1]) for paths in sets.values())}"
        )
    return next(iter(sets.values()), [])


def read_layout(source: Path, archives: Sequence[Path], columns: Columns, stack: ExitStack) -> list[Entry]:
    """The clips in the order of meta.csv or, in the unlabelled evaluation set, of the test list."""
    members = _members(archives, stack)

    def locate(name: str) -> Blob:
        return members.get(name) or on_disk(source / name)

    def table(name: str, columns: Columns) -> list[Entry] | None:
        blob = locate(name)
        if blob.size is None:
            return None
        try:
            return Layout.of(read(blob.load(), blob.place, columns), columns).entries_by(locate)
        except OSError as error:
            raise UserError(f"{blob.place} can't be read: {error.strerror}.") from None

    entries, train = table(META, columns), table(TRAIN, {})
    test = table(EVALUATE, {}) or table(TEST, {})
    if entries is None:
        if train or not test:
            raise UserError(
                f"{source} has no {META}. If this is your own data, unzip it and give the folder. "
                "If it is DCASE's, put the archive *.meta.zip beside the others."
            )
        entries = test
    elif train and test:
        entries = _with_splits(entries, {"train": train, "test": test}, source)
    elif any(entry.labels for entry in entries):
        raise UserError(f"{source} lacks {EVALUATE if train else TRAIN}, so the official split is unknown. Restore it.")
    if entries and all(entry.blob.size is None for entry in entries):
        raise UserError(f"{source} has DCASE's tables but none of their audio, such as {entries[0].filename}.")
    if archives and any(entry.blob.size is None for entry in entries):
        say("Some listed files are in no archive. If the download is incomplete, run `asc-dist download` again.")
    return entries


def _with_splits(entries: list[Entry], lists: dict[SplitName, list[Entry]], source: Path) -> list[Entry]:
    labels = {entry.filename: entry.labels for entry in entries}
    splits: dict[str, SplitName] = {}
    for side, rows in lists.items():
        for row in rows:
            place = f"{source}: {row.filename}, on {row.where} of the official {side} list,"
            if row.filename not in labels:
                raise UserError(f"{place} is not in {META}. Take all the tables from one release.")
            if row.labels and row.labels != labels[row.filename]:
                raise UserError(f"{place} is {listing(row.labels)}, but {META} has {listing(labels[row.filename])}.")
            if splits.setdefault(row.filename, side) != side:
                raise UserError(f"{place} is in the training list too. Keep it in one.")
    return [replace(entry, split=splits.get(entry.filename)) for entry in entries]


def _members(archives: Sequence[Path], stack: ExitStack) -> dict[str, Blob]:
    """The archives' files by their path inside the layout, whatever folder wraps it."""
    members: dict[str, Blob] = {}
    for path in archives:
        try:
            archive = stack.enter_context(zipfile.ZipFile(path))
        except zipfile.BadZipFile:
            raise UserError(f"{path} is incomplete or is no zip archive. Download it again.") from None
        for member in archive.infolist():
            name = PurePosixPath(member.filename.replace("\\", "/"))
            if name.is_absolute() or ".." in name.parts:
                raise UserError(f"{path} has a member outside its own folder, {member.filename}. Download it again.")
            if member.is_dir() or any(map(is_litter, name.parts)):
                continue
            wrapped = len(name.parts) > 1 and name.parts[0] not in ("audio", SETUP)
            inner = "/".join(name.parts[wrapped:])
            stamp = f"{member.file_size} {member.CRC}"
            blob = Blob(partial(_extract, archive, member), member.file_size, stamp, f"{path}/{name}")
            other = members.setdefault(inner, blob)
            if other.stamp != stamp and not other.place.startswith(f"{path}/"):
                raise UserError(f"{blob.place} differs from {other.place}. Keep one release's archives.")
    return members


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    try:
        return archive.read(member)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise OSError(None, f"the archive {archive.filename} is damaged: {error}") from None


def tables_hash(rows: Sequence[Entry]) -> str:
    return hash_of(sorted((row.filename, row.labels, row.location, row.device, row.split) for row in rows))


def recognise(entries: Sequence[Entry], clips: Sequence[Clip]) -> str | None:
    """The name of the published data set that this is, if its results may be set beside the papers'."""
    whole_and_real = len(clips) == len(entries) and any(clip.digest == DCASE2020_CLIP for clip in clips)
    return "dcase2020" if whole_and_real and tables_hash(entries) in DCASE2020 else None
