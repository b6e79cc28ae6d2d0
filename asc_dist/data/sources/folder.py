"""Reads a folder as it was published: chooses among its tables, and keeps its folds and split."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from asc_dist.data.sources.annotations import read_annotations, recordings_of
from asc_dist.data.sources.class_folders import class_files, folder_classes, read_beside, read_class_folders
from asc_dist.data.sources.columns import Columns
from asc_dist.data.sources.discover import Listing, Tables, find_tables
from asc_dist.data.sources.entries import Entry, grouped, itemise
from asc_dist.data.sources.finder import Finder
from asc_dist.data.sources.splits import with_path_splits
from asc_dist.errors import UserError, listing
from asc_dist.system.console import say

_MAIN_NAMES = ("meta", "metadata", "train", "dev", "eval", "test")
_FACTS = ("location", "device", "fold", "split")


def read_folder(folder: Path, columns: Columns, class_level: int | None) -> list[Entry]:
    """A file's labels come from its annotations, a label table, or else its folder."""
    finder = Finder(folder)
    if odd := [ascii(name) for name in finder.audio if any("\ud800" <= c <= "\udfff" for c in name)]:
        raise UserError(f"These names in {folder} are not UTF-8: {listing(odd, 5)}. Rename them.")
    tables = find_tables(finder, columns)
    labelled = [each for each in tables.listings if each.layout.labelled]
    annotated = any(tables.annotations.values()) and not class_level
    if tables.failures and not labelled and not annotated:
        raise tables.failures[0]
    for failure in tables.failures[:3]:
        say(f"A table was not used. {failure}")
    used: list[Listing] = []
    audio = finder.audio
    if annotated and not _covered(tables, labelled, finder):
        say(f"Reading the timed labels in {len(tables.annotations):,} file(s), such as {min(tables.annotations)}.")
        entries, used = _with_annotations(tables, labelled, finder)
    elif used := _choose(labelled or [each for each in tables.listings if each.layout.unused], finder):
        entries = _of_tables(used, finder)
    else:
        audio = class_files(finder, class_level)
        entries, used = _with_facts(read_class_folders(finder, audio, class_level), tables.listings)
        if not used and (names := list(filter(None, columns.values()))):
            raise UserError(f"{folder} has no table of its audio files with the column {listing(names)}.")
        if unread := [*tables.others, *tables.annotations]:
            say(f"No labels were read from {listing(unread, 3)}. Any classes come from the folders' names.")
    mention_unlisted(
        audio, entries, "have no labels", "To use them, list them in a table with the columns file and label."
    )
    files, taken = {entry.filename for entry in entries}, set(used)
    rest = [each for each in tables.listings if each not in taken]
    lists = [
        each for each in rest if (each.split or each.fold is not None) and 0 < len(each.files & files) < len(files)
    ]
    if passed := [each.name for each in rest if each not in lists]:
        say(
            f"Tables that were not used: {listing(passed, 5)}. "
            "To use one, give it as the source, or name its classes with --label-column."
        )
    return _with_lists(entries if "split" in columns else with_path_splits(entries), lists, columns)


def mention_unlisted(names: Sequence[str], entries: Sequence[Entry], reason: str, way_out: str) -> None:
    listed = {entry.filename for entry in entries}
    if unlisted := [name for name in names if name not in listed]:
        say(f"{len(unlisted):,} audio file(s) {reason}, and were left out:{itemise(unlisted)}\n{way_out}")


def _covered(tables: Tables, labelled: list[Listing], finder: Finder) -> bool:
    """Whether a table labels all the annotated recordings too. It then comes first."""
    recordings = [set(paths) for name in tables.annotations if (paths := recordings_of(name, finder))]
    files = ({entry.filename for entry in each.entries if entry.labels} for each in labelled)
    if covered := any(all(paths & each for paths in recordings) for each in files):
        say(f"The timed labels in {listing(tables.annotations, 2)} were not used. To use them, move the table out.")
    return covered


def _with_annotations(tables: Tables, labelled: list[Listing], finder: Finder) -> tuple[list[Entry], list[Listing]]:
    """The annotated recordings, then the other files that a table or a folder labels; and the tables used."""
    entries = read_annotations(tables.annotations, finder)
    timed = {entry.filename for entry in entries}
    used = _largest([each for each in labelled if each.files - timed], finder)
    rows = _of_tables(used, finder, alone=False)
    if both := sorted({row.filename for row in rows if row.labels} & timed):
        say(f"The timed labels of {listing(both, 3)} replace those in the table.")
    entries += [row for row in rows if row.filename not in timed]
    entries += read_beside(finder, entries)
    entries, more = _with_facts(entries, tables.listings, used)
    return entries, [*used, *more]


def _choose(listings: list[Listing], finder: Finder) -> list[Listing]:
    """No table, if the folders are the classes."""
    largest = _largest(listings, finder)
    if len(largest) == 1 and (classes := folder_classes(finder)):
        return largest if _outranks_folders(largest[0], classes, finder) else []
    return largest


def _largest(listings: list[Listing], finder: Finder) -> list[Listing]:
    """One table, or one for each part of the audio. A table of some of another's files is only a list."""
    largest: list[Listing] = []
    holder: dict[str, Listing] = {}
    for rivals in sorted(grouped(listings, lambda each: each.files), key=lambda same: -len(same[0].files)):
        others = {holder.get(name) for name in rivals[0].files}
        if others == {None}:
            largest.append(best := _best(rivals, finder))
            holder |= dict.fromkeys(best.files, best)
        elif len(others) > 1 and None in others:
            if all(each.fold is not None and each.split for each in listings):  # lists of folds, and nothing else
                return [each for each in listings if each.fold == listings[0].fold]
            raise _undecided([*filter(None, others), rivals[0]], finder, "list some of the same files")
    return sorted(largest, key=lambda each: each.name)


def _best(rivals: list[Listing], finder: Finder) -> Listing:
    """Of tables of the same files, the fullest. If their labels differ, only a name can tell the main one."""
    if len(rivals) > 1 and len({frozenset((e.filename, e.labels, e.span) for e in x.entries) for x in rivals}) > 1:
        rivals, named = [each for each in rivals if Path(each.name).stem.lower() in _MAIN_NAMES], rivals
        if len(rivals) != 1:
            raise _undecided(named, finder, "label the same files differently")
    return max(rivals, key=lambda each: len(each.layout.roles))


def _outranks_folders(table: Listing, classes: dict[str, tuple[str, ...]], finder: Finder) -> bool:
    """Whether a table is to be believed where the folders could be the classes too."""
    layout, way_out = table.layout, "If the folders are the classes, move the table out."
    if not layout.labelled:
        raise UserError(
            f"{layout.table.source} lists the files, but no column is known as their class. Name one of "
            f"{listing(layout.unused)}, as in --label-column {shlex.quote(layout.unused[0])}. {way_out}"
        )
    present = [entry for entry in table.entries if entry.filename in classes]
    if all(entry.labels == classes[entry.filename] and not entry.span for entry in present):
        return len(table.files) == len(classes)  # a list of the best files doesn't replace the folders
    same_names = {entry.labels for entry in present} <= set(classes.values()) and "start" not in layout.roles
    unsure = "tags" in layout.implied or ("label" in layout.implied and not layout.table.has_header)
    if same_names or unsure:
        raise UserError(
            f"{layout.table.source} gives files other classes than their folders do. "
            f"To use the table, run {_command(table, finder)}. {way_out}"
        )
    return True


def _command(table: Listing, finder: Finder) -> str:
    folder = ["--audio-dir", str(finder.root)] * ("/" in table.name)
    return f"`{shlex.join(['asc-dist', 'prepare', table.layout.table.source, *folder])} --to DIR`"


def _undecided(rivals: list[Listing], finder: Finder, fault: str) -> UserError:
    names = listing(sorted(each.name for each in rivals), 5)
    return UserError(f"The tables {names} {fault}. Give the one to use, as in {_command(rivals[0], finder)}.")


def _of_tables(tables: list[Listing], finder: Finder, *, alone: bool = True) -> list[Entry]:
    """Unless the tables are `alone`, they hold only a part of the labels."""
    alone, tops = alone and len(tables) == 1, {name.partition("/")[0] for name in finder.audio if "/" in name}
    plain = alone and "/" not in tables[0].name and len(tops) < 2  # all that the first release looked for
    for table in tables[:3]:
        say(f"Reading {table.layout.table.source}. {table.layout.describe()}")
    if len(tables) > 3:
        say(f"Reading {len(tables) - 3:,} more table(s).")
    entries = []
    for table in tables:
        split = None if alone else table.split
        for entry in table.entries:
            side = split if split in ("test", "evaluation") else entry.split or split
            entries.append(replace(entry, split=side, implied=entry.implied if plain else _FACTS))
    return entries


def _with_facts(
    entries: list[Entry], tables: list[Listing], labelling: Sequence[Listing] = ()
) -> tuple[list[Entry], list[Listing]]:
    """A table may give the location, device, fold or split of files whose labels lie elsewhere.

    Its other columns come along. It has no labels, or is one of those `labelling` other files.
    """
    files, used = {entry.filename for entry in entries}, []
    facts: dict[str, dict[str, Any]] = defaultdict(dict)
    for table in tables:
        is_list = (table.split or table.fold is not None) and not files <= table.files
        roles = table.layout.roles.keys() & _FACTS
        if roles and files & table.files and (table in labelling or not (table.layout.labelled or is_list)):
            if table not in labelling:
                say(f"Reading {table.layout.table.source}. {table.layout.describe()}")
                used.append(table)
            for row in (row for row in table.entries if not (row.span and row.labels)):
                facts[row.filename] = {role: getattr(row, role) for role in (*roles, "others")} | facts[row.filename]
    return [replace(e, implied=_FACTS, **facts[e.filename]) if facts[e.filename] else e for e in entries], used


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
    # DCASE lists its test clips twice, as `test` without labels and as `evaluate` with them.
    for each in sorted(lists, key=lambda each: each.split != "test"):
        for name in sorted(each.files):
            other = sides.setdefault(name, each)
            twice = not as_folds and {other.split, each.split} == {"test", "evaluation"}
            if not twice and getattr(other, role) != getattr(each, role):
                way_out = f"Keep it in one, or add --{role}-column ''."
                raise UserError(f"{name} is in both {other.name} and {each.name}. {way_out}")
    say(f"The {role}s come from {listing((each.name for each in lists), 4)}.")
    values = {name: {role: getattr(each, role)} for name, each in sides.items()}
    return [replace(e, implied=(*e.implied, role), **values.get(e.filename, {})) for e in entries]
