"""Reads a folder as it was published: finds its tables, their files, and its folds and split."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asc_dist.data.sources import rows
from asc_dist.data.sources.annotations import read_annotations, recording_of
from asc_dist.data.sources.class_folders import read_class_folders, sides_by_folder
from asc_dist.data.sources.columns import Columns
from asc_dist.data.sources.entries import Entry, grouped, itemise
from asc_dist.data.sources.finder import Finder, folded, stem_of
from asc_dist.data.sources.splits import FOLD, split_kind
from asc_dist.data.sources.table import Layout
from asc_dist.errors import UserError, listing
from asc_dist.system.console import say

_MAIN_NAMES = ("meta", "metadata", "train", "dev", "eval", "test")
_FACTS = ("location", "device", "fold", "split")


@dataclass(frozen=True)
class Listing:
    """A table that names some of the folder's audio."""

    name: str
    layout: Layout
    entries: list[Entry]
    files: frozenset[str]

    @property
    def split(self) -> str | None:
        *folders, base = posixpath.splitext(self.name)[0].split("/")
        return split_kind(base, exact=False) or next(filter(None, map(split_kind, reversed(folders))), None)

    @property
    def fold(self) -> int | None:
        return int(found[1]) if (found := FOLD.search(self.name)) else None


def read_folder(folder: Path, columns: Columns) -> list[Entry]:
    finder = Finder(folder)
    if odd := [ascii(name) for name in finder.audio if any("\ud800" <= c <= "\udfff" for c in name)]:
        raise UserError(f"These names in {folder} are not UTF-8: {listing(odd, 5)}. Rename them.")
    listings, annotations = _find_tables(finder, columns)
    labelled = [each for each in listings if each.layout.labelled]
    used: list[Listing] = []
    if any(annotations.values()) and not _covered(annotations, labelled, finder):
        say(f"Reading the timed labels in {len(annotations):,} file(s), such as {folder / min(annotations)}.")
        entries = read_annotations(annotations, finder)
    elif used := _choose(labelled or [each for each in listings if each.layout.unused or not each.split], finder):
        entries = _of_tables(used, finder)
    elif any(columns.values()):
        raise UserError(
            f"{folder} has no table of its audio files with the column {listing(filter(None, columns.values()))}."
        )
    else:
        entries = read_class_folders(finder)
    lists = [each for each in listings if each not in used and (each.split or each.fold is not None)]
    lists = [each for each in lists if not any(each.files == one.files for one in used)]
    if passed := [each.name for each in listings if each not in used and each not in lists]:
        say(f"Tables that were not used: {listing(passed, 5)}. To use one, give it as the source.")
    if not any(entry.split for entry in entries) and (used or annotations) and "split" not in columns:
        sides = sides_by_folder([entry.filename for entry in entries])
        entries = [replace(e, split=side, implied=(*e.implied, "split")) for e, side in zip(entries, sides)]
    mention_unlisted(finder.audio, entries)
    return _with_lists(entries, lists, columns)


def mention_unlisted(names: Sequence[str], entries: Sequence[Entry]) -> None:
    listed = {entry.filename for entry in entries}
    if unlisted := [name for name in names if name not in listed]:
        say(f"{len(unlisted):,} audio file(s) are in no table, and were left out:{itemise(unlisted)}")


def _find_tables(finder: Finder, columns: Columns) -> tuple[list[Listing], dict[str, Layout | None]]:
    listings, failures = [], []
    annotations: dict[str, Layout | None] = {}
    for name in (name for name in finder.files if name.lower().endswith(rows.SUFFIXES)):
        path, beside = finder.root / name, recording_of(name, finder)
        try:
            # The options are for the main table, and a list of a split has fewer columns.
            layout = _layout(path, {} if FOLD.search(name) and "evaluation_setup" in name else columns)
            if beside and "start" in layout.roles and _is_of_one(layout):
                annotations[name] = layout
            elif "file" not in layout.roles:
                if layout.labelled and (layout.table.has_header or _is_audacitys(layout)):
                    annotations[name] = layout
            else:
                located = finder.locate(layout, posixpath.dirname(name))
                if files := frozenset(file for file, blob in located if blob.size is not None):
                    listings.append(Listing(name, layout, layout.entries(located, f"{name}, "), files))
                elif layout.labelled and layout.table.rows:
                    failures.append(
                        UserError(
                            f"None of the files that {path} lists is in {finder.root}, such as "
                            f"{layout.names()[0]}. Give the table itself with --audio-dir, or move it out."
                        )
                    )
        except rows.NoTableError as error:
            if beside and not path.read_bytes().strip():
                annotations[name] = None
            elif not beside and _mentions_audio(path, finder) and not name.lower().endswith(".txt"):
                failures.append(error)
        except UserError as error:
            if beside or _mentions_audio(path, finder):
                if not columns:
                    raise
                failures.append(error)
    if failures and not any(each.layout.labelled for each in listings) and not any(annotations.values()):
        raise failures[0]
    for failure in failures[:3]:
        say(f"A table was not used. {failure}")
    return listings, annotations


def _layout(path: Path, columns: Columns) -> Layout:
    return Layout.of(rows.load(path, columns), columns)


def _is_of_one(layout: Layout) -> bool:
    return "file" not in layout.roles or len(set(layout.table.column(layout.roles["file"]))) < 2


def _is_audacitys(layout: Layout) -> bool:
    """It writes times with six decimals, which tells its labels from other lists of numbers."""
    return all(re.fullmatch(r"\d+[.,]\d{6}", cell) for cell in layout.table.column(0))


def _mentions_audio(path: Path, finder: Finder) -> bool:
    """Whether a file that can't be read as a table may have been meant as one."""
    if path.suffix.lower() == ".xlsx":
        return True
    with path.open("rb") as file:
        text = file.read(1 << 16).replace(b"\0", b"").decode(errors="replace")
    cells = {cell.strip().replace("\\", "/").rpartition("/")[2] for cell in re.split(r"[\t\r\n,;|\"]", text)}
    stems = {folded(stem_of(cell)) for cell in cells if stem_of(cell) != cell or not cell.isdecimal()}
    return not stems.isdisjoint(finder.by_stem)


def _covered(annotations: dict[str, Layout | None], labelled: list[Listing], finder: Finder) -> bool:
    """Whether a label table lists the annotated recordings too. It then comes first."""
    recordings = {recording_of(name, finder) for name in annotations} - {None}
    if covered := any(recordings <= each.files for each in labelled):
        say(f"The timed labels in {listing(annotations, 2)} were not used. To use them, move the label table out.")
    return covered


def _choose(listings: list[Listing], finder: Finder) -> list[Listing]:
    """One table, or one for each part of the audio. A table of some of another's files is only a list."""
    largest = [one for one in listings if not any(one.files < other.files for other in listings)]
    chosen = [_best(rivals, finder) for rivals in grouped(largest, lambda each: each.files)]
    if chosen and all(each.fold is not None and each.split for each in chosen):  # lists of folds, and nothing else
        first = min(each.fold or 0 for each in chosen)
        return [each for each in listings if each.fold == first and each.layout.labelled]
    if sum(len(each.files) for each in chosen) > len(frozenset().union(*(each.files for each in chosen))):
        raise _undecided(chosen, finder, "list some of the same files")
    if len(chosen) == 1 and len(chosen[0].files) < len(finder.audio) and _repeats_folders(chosen[0]):
        return []
    if chosen and not chosen[0].layout.labelled and any(e.labels for e in read_class_folders(finder)):
        if not (unused := chosen[0].layout.unused) and len(chosen[0].layout.roles) == 1:
            return []
        advice = (
            f"Name one of {listing(unused)}, as in --label-column {shlex.quote(unused[0])}" if unused else "Add one"
        )
        raise UserError(
            f"{finder.root / chosen[0].name} lists the files, but no column is known as their class. {advice}. "
            "If the folders are the classes, move the table out."
        )
    return chosen


def _best(rivals: list[Listing], finder: Finder) -> Listing:
    """Of tables of the same files, the fullest. If their labels differ, only a name can tell the main one."""
    if len({frozenset((e.filename, e.labels, e.span) for e in each.entries) for each in rivals}) > 1:
        usual = [each for each in rivals if Path(each.name).stem.lower() in _MAIN_NAMES]
        if len(usual) != 1:
            raise _undecided(rivals, finder, "label the same files differently")
        return usual[0]
    return max(rivals, key=lambda each: len(each.layout.roles))


def _undecided(rivals: list[Listing], finder: Finder, fault: str) -> UserError:
    command = shlex.join(["asc-dist", "prepare", str(finder.root / rivals[0].name), "--audio-dir", str(finder.root)])
    return UserError(
        f"The tables {listing((each.name for each in rivals), 5)} {fault}. "
        f"Give the one to use, as in `{command} --to DIR`."
    )


def _repeats_folders(table: Listing) -> bool:
    """A table of some of the files in class folders, such as a list of the best ones, doesn't replace the folders."""
    return all(entry.labels == (entry.filename.split("/")[0],) and not entry.span for entry in table.entries)


def _of_tables(tables: list[Listing], finder: Finder) -> list[Entry]:
    tops = {name.partition("/")[0] for name in finder.audio if "/" in name}
    plain = len(tables) == 1 and "/" not in tables[0].name and len(tops) < 2  # all that the first release looked for
    entries = []
    for number, table in enumerate(tables):
        if number < 5:
            say(f"Reading {finder.root / table.name}. {table.layout.describe()}")
        split = table.split if len(tables) > 1 else None
        tested = split in ("test", "evaluation")
        for entry in table.entries:
            side = split if tested else entry.split or split
            entries.append(replace(entry, split=side, implied=entry.implied if plain else _FACTS))
    if len(tables) > 5:
        say(f"Reading {len(tables) - 5:,} more tables.")
    return entries


def _with_lists(entries: list[Entry], lists: list[Listing], columns: Columns) -> list[Entry]:
    """Lists such as fold1_evaluate.txt and testing_list.txt give the folds or the split, unless the table does."""
    tests = [each for each in lists if each.fold is not None and each.split != "train"]
    as_folds = len({each.fold for each in tests}) > 1
    role, lists = ("fold", tests) if as_folds else ("split", [each for each in lists if each.split])
    if not lists or role in columns or any(getattr(entry, role) is not None for entry in entries):
        if lists:
            say(f"These lists were not used: {listing((each.name for each in lists), 5)}.")
        return entries
    sides: dict[str, Listing] = {}
    for each in lists:
        for name in sorted(each.files):
            other = sides.setdefault(name, each)
            same = other.fold == each.fold if as_folds else {other.split, each.split} <= {"test", "evaluation"}
            if not same and getattr(other, role) != getattr(each, role):
                raise UserError(
                    f"{name} is in both {other.name} and {each.name}. Keep it in one, or add --{role}-column ''."
                )
    say(f"The {role}s come from {listing((each.name for each in lists), 4)}.")
    values = {name: getattr(each, role) for name, each in sides.items()}
    if not as_folds and "test" in values.values():  # DCASE lists its test clips twice, with and without labels
        values |= {name: "test" for each in lists if each.split == "test" for name in each.files}
    if as_folds:
        return [replace(e, fold=values.get(e.filename), implied=(*e.implied, role)) for e in entries]
    return [replace(e, split=values.get(e.filename), implied=(*e.implied, role)) for e in entries]
