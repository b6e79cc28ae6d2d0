"""The names that people give to splits and folds."""

import re
from collections.abc import Sequence
from dataclasses import replace

from asc_dist.data.sources.entries import Entry, grouped
from asc_dist.errors import UserError
from asc_dist.system.console import say

FOLD = re.compile(r"fold[ _-]?(\d{1,6})", re.IGNORECASE)
_KINDS = {
    "train": ("train", "training", "trn"),
    "test": ("test", "testing", "tests", "holdout", "heldout"),
    "evaluation": ("eval", "evaluate", "evaluation"),
    "validation": ("val", "valid", "validate", "validation"),
    "development": ("dev", "devel", "development"),
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names}
_FILLERS = set("set data dataset daten audio wav wavs files clips list split labels meta".split())  # noqa: SIM905
TESTED = ("test", "evaluation", "validation")


def split_kind(name: str, *, exact: bool = True) -> str | None:
    """Which split a name means, as `Training Data` does. Unless `exact`, other words may come with it."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name).casefold()
    words = re.findall(
        r"[^\W_]+", re.sub(r"(?:s(?=dat))?(data(?:set)?|daten|set)(?![a-z])", r" \1", re.sub(r"[-_ ]out", "out", name))
    )
    kinds = {_KIND_OF[word] for word in words if word in _KIND_OF}
    plain = all(word in _KIND_OF or word in _FILLERS for word in words)
    return kinds.pop() if len(kinds) == 1 and (plain or not exact) else None


def are_splits(names: set[str], *, nested: bool = False) -> bool:
    """Of a level of folders. A class may be called train_station, so one split alone must have folders below it."""
    kinds = {split_kind(name, exact=False) for name in names}
    return None not in kinds and (len(kinds) > 1 or (nested and all(map(split_kind, names))))


def split_folders(entries: Sequence[Entry]) -> tuple[str, ...]:
    """Each entry's folder at the level that consists of splits, if there is one."""
    levels = zip(*(entry.filename.split("/")[:-1] for entry in entries))
    return next((level for level in levels if are_splits(set(level))), ())


def with_path_splits(entries: list[Entry]) -> list[Entry]:
    """Files that have no split take it from a level of their folders, or else from their names."""
    if any(entry.split for entry in entries):
        return entries
    if folders := split_folders(entries):
        kind_of = {name: split_kind(name, exact=False) for name in set(folders)}
        kinds = [kind_of[name] for name in folders]
    else:
        kinds = list(map(_kind_in_name, entries))
        classes = grouped(zip(entries, kinds), lambda pair: pair[0].labels)
        parted = [{kind in TESTED for _, kind in members} == {True, False} for members in classes]
        tested = {entry.filename for entry, kind in zip(entries, kinds) if kind in TESTED}
        if sum(parted) <= len(parted) / 2 or len(tested) < 2:  # a stray test.wav is no test set
            return entries
        say("The split comes from the files' names. To ignore it, add --split-column ''.")
    return [replace(entry, split=kind, implied=(*entry.implied, "split")) for entry, kind in zip(entries, kinds)]


def _kind_in_name(entry: Entry) -> str | None:
    name = entry.filename.rpartition("/")[2]
    for label in entry.labels:
        name = re.sub(rf"(?i)(?<![a-z]){re.escape(label)}(?![a-z])", " ", name, count=1)
    kind = split_kind(name, exact=False)
    return None if kind == "development" else kind  # which is as often a device


def with_sides(entries: Sequence[Entry]) -> list[Entry]:
    """Turn the source's splits into a training and a test list. Of several to test on, the most final is taken."""
    kinds = {entry.split for entry in entries}
    if kinds == {None}:
        return list(entries)
    train = next((kind for kind in ("train", "development") if kind in kinds), None)
    test = next((kind for kind in list(_KINDS)[1:] if kind in kinds - {train}), None)
    sides = {train: "train", test: "test"} if test and (train or None in kinds) else {}
    if sides and test != "test":
        say(f"The {test} split is the test set.")
    if len({entry.fold is None for entry in entries}) > 1:
        if not sides:
            raise UserError("Only some splits have folds. Give every clip one, or add --fold-column ''.")
        say("Only the training clips have folds, so the split is used and the folds are not.")
        entries = [replace(entry, fold=None) for entry in entries]
    return [replace(entry, split=sides.get(entry.split)) for entry in entries]
