"""Classes, splits and folds that are given by the names of folders."""

import re
from dataclasses import replace

from asc_dist.data.sources.columns import tidy
from asc_dist.data.sources.entries import Entry
from asc_dist.data.sources.finder import Finder
from asc_dist.data.sources.splits import FOLD, split_kind
from asc_dist.errors import UserError, listing

_STORAGE = re.compile(
    r"(audio|wavs?|flac|mp3|ogg|data|dataset|clips|files|recordings|sounds|samples|raw)([ _.-]?(files|data|\d+))?"
    r"|(batch|shard|part|disk|card)[ _-]?\d+",
    re.IGNORECASE,
)


def read_class_folders(finder: Finder) -> list[Entry]:
    """Each level of folders holds splits, folds or classes, or only storage such as `audio`. Below those, anything."""
    folder, paths = finder.root, [name.split("/")[:-1] for name in finder.audio]
    levels = _levels(finder, paths)
    if "class" in levels:
        depth = max(levels.values())
        if loose := [name for name, parts in zip(finder.audio, paths) if len(parts) <= depth]:
            raise UserError(
                f"These files in {folder} are in no class's folder: {listing(loose, 5)}. Move them into one."
            )
    entries = []
    for name, parts in zip(finder.audio, paths):
        named = {role: parts[depth] for role, depth in levels.items() if depth < len(parts)}
        entries.append(
            Entry(
                *finder.file(name),
                where="/".join(parts) or ".",
                labels=(tidy(named["class"]),) if "class" in named else (),
                fold=int(FOLD.findall(named["fold"])[0]) if "fold" in named else None,
                split=split_kind(named["split"], exact=False) if "split" in named else None,
                implied=("split", "fold") if levels.get("class") == 0 else (),
            )
        )
    return entries


def folder_classes(finder: Finder) -> dict[str, tuple[str, ...]]:
    """Each file's labels by its folder, if the folders make sense as two or more classes."""
    try:
        classes = {entry.filename: entry.labels for entry in read_class_folders(finder)}
    except UserError:
        return {}
    return classes if len(set(classes.values())) > 1 else {}


def with_split_folders(entries: list[Entry]) -> list[Entry]:
    """Files that have no split take it from their folders, if some level of those consists of splits."""
    if not any(entry.split for entry in entries):
        for level in zip(*(entry.filename.split("/")[:-1] for entry in entries)):
            if _are_splits(set(level), nested=False):
                kinds = {name: split_kind(name, exact=False) for name in set(level)}
                return [replace(e, split=kinds[name], implied=(*e.implied, "split")) for e, name in zip(entries, level)]
    return entries


def _are_splits(names: set[str], nested: bool) -> bool:
    """A class may be called train or train_station, so one split alone must have folders below it."""
    kinds = {split_kind(name, exact=False) for name in names}
    return None not in kinds and (len(kinds) > 1 or (nested and all(map(split_kind, names))))


def _levels(finder: Finder, paths: list[list[str]]) -> dict[str, int]:
    levels: dict[str, int] = {}
    for depth in range(max(map(len, paths))):
        names = {parts[depth] for parts in paths if len(parts) > depth}
        below = {parts[depth + 1] for parts in paths if len(parts) > depth + 1}
        everywhere = "class" not in levels or all(len(parts) > depth for parts in paths)
        if "split" not in levels and everywhere and _are_splits(names, nested=len(below) > 1 and "class" not in levels):
            levels["split"] = depth
        elif "fold" not in levels and everywhere and all(map(FOLD.fullmatch, names)):
            levels["fold"] = depth
        elif "class" in levels:
            break
        elif not all(map(_STORAGE.fullmatch, names)):
            _check_classes(finder, names, below, next(parts[: depth + 1] for parts in paths if len(parts) > depth))
            levels["class"] = depth
    return levels


def _check_classes(finder: Finder, names: set[str], below: set[str], first: list[str]) -> None:
    if len(names) == 1 and len(below) > 1:
        raise UserError(
            f"{finder.root} has one subfolder. If the classes are inside it, give {finder.root.joinpath(*first)}."
        )
    kinds = {split_kind(name) for name in names} - {None}
    if len(kinds) > 1 or sum(bool(FOLD.fullmatch(name)) for name in names) > 1:
        others = sorted(name for name in names if not split_kind(name) and not FOLD.fullmatch(name))
        raise UserError(
            f"{finder.root} has folders of splits or folds, and beside them {listing(others, 5)}. "
            "Move those out, or into a split or fold. If all are classes, list the files in a table."
        )
