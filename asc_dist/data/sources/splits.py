"""The names that people give to splits and folds."""

import re
from collections.abc import Sequence
from dataclasses import replace

from asc_dist.data.sources.entries import Entry
from asc_dist.errors import UserError
from asc_dist.system.console import say

FOLD = re.compile(r"fold[ _-]?(\d{1,6})", re.IGNORECASE)
_KINDS = {
    "train": ("train", "training", "trainset", "trn"),
    "test": ("test", "testing", "tests", "testset", "holdout", "heldout"),
    "evaluation": ("eval", "evaluate", "evaluation"),
    "validation": ("val", "valid", "validate", "validation"),
    "development": ("dev", "devel", "development"),
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names}
_FILLERS = {"set", "data", "dataset", "audio", "wav", "wavs", "files", "clips", "list", "split", "labels", "meta"}


def split_kind(name: str, *, exact: bool = True) -> str | None:
    """Which split a name means, as `Training Data` does. Unless `exact`, other words may come with it."""
    words = re.findall(r"[^\W_]+", name.casefold().replace("-out", "out").replace("_out", "out"))
    kinds = {_KIND_OF[word] for word in words if word in _KIND_OF}
    plain = all(word in _KIND_OF or word in _FILLERS for word in words)
    return kinds.pop() if len(kinds) == 1 and (plain or not exact) else None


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
