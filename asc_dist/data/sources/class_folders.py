"""Classes, splits and folds that are given by the names of folders."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from asc_dist.data.names import VARIANT, is_place_or_day
from asc_dist.data.sources.columns import key, tidy
from asc_dist.data.sources.entries import Entry
from asc_dist.data.sources.finder import Finder
from asc_dist.data.sources.splits import FOLD, TESTED, are_splits, split_kind
from asc_dist.errors import UserError, listing
from asc_dist.system.console import say

_STORAGE = re.compile(
    r"(audio|wavs?|flac|mp3|ogg|data|dataset|clips|files|recordings|sounds|samples|raw)([ _.-]?(files|data|\d+))?"
    r"|(batch|shard|part|disk|card)[ _-]?\d+",
    re.IGNORECASE,
)
_CLASS = re.compile(r"(class|label|category)[ _-]?\d+", re.IGNORECASE)


def class_files(finder: Finder, class_level: int | None) -> list[str]:
    """The audio, without a folder that is marked as no class, as Speech Commands' `_background_noise_` is."""
    marked = {name for name in finder.audio if re.match(r"_[^/]+_/", name)}
    if class_level or len(marked) in (0, len(finder.audio)):
        return finder.audio
    folders = listing(sorted({name.partition("/")[0] for name in marked}))
    say(f"The {len(marked):,} file(s) in {folders} were left out. To make that a class, add --class-level 1.")
    return [name for name in finder.audio if name not in marked]


def read_class_folders(finder: Finder, names: Sequence[str], class_level: int | None) -> list[Entry]:
    """Each level of folders holds splits, folds or classes, or only storage such as `audio`. Below those, anything.

    `class_level` says which of the levels that could be the classes is, counting from 1.
    """
    paths = _paths(names)
    levels = _levels(finder, paths, class_level)
    if "class" in levels:
        depth = max(levels.values())
        if loose := [name for name, parts in zip(names, paths) if len(parts) <= depth]:
            raise _loose_files(finder.root, loose, names)
    entries = []
    for name, parts in zip(names, paths):
        named = {role: parts[depth] for role, depth in levels.items() if depth < len(parts)}
        entries.append(
            Entry(
                *finder.file(name),
                where=name.rpartition("/")[0] or ".",
                labels=(tidy(named["class"]),) if "class" in named else (),
                fold=int(FOLD.findall(named["fold"])[0]) if "fold" in named else None,
                split=split_kind(named["split"], exact=False) if "split" in named else None,
                implied=("split", "fold") if levels.get("class") == 0 else (),
            )
        )
    return entries


def read_beside(finder: Finder, labelled: Sequence[Entry]) -> list[Entry]:
    """The files of each unused folder that is named after one of the `labelled` classes, and of its siblings."""
    classes = {key(label): label for entry in labelled for label in entry.labels}
    taken = {folder for entry in labelled for folder in PurePosixPath(entry.filename).parents}
    free = {name: [each for each in PurePosixPath(name).parents if each not in taken] for name in finder.audio}
    parents = {each.parent for folders in free.values() for each in folders if key(each.name) in classes}
    entries = []
    for name, folders in free.items():
        if own := next((each for each in folders if each.parent in parents), None):
            entries.append(Entry(*finder.file(name), str(own), (classes.get(key(own.name), tidy(own.name)),)))
    if entries:
        say(f"The files in {listing(sorted({entry.where for entry in entries}))} have their folder's name as class.")
    return entries


def folder_classes(finder: Finder) -> dict[str, tuple[str, ...]]:
    """Each file's labels by its folder, if the folders make sense as two or more classes."""
    try:
        classes = {entry.filename: entry.labels for entry in read_class_folders(finder, finder.audio, 1)}
    except UserError:
        return {}
    return classes if len(set(classes.values())) > 1 else {}


def _paths(names: Sequence[str]) -> list[list[str]]:
    """Each file's folders. Classes that lie beside a test folder of the same classes are the training set."""
    paths = [name.split("/")[:-1] for name in names]
    tops = {parts[0] for parts in paths if parts}
    tests = {top for top in tops if split_kind(top, exact=False) in TESTED}
    inside = {parts[1] if len(parts) > 1 else "" for parts in paths if parts and parts[0] in tests}
    if inside and inside <= tops - tests:
        return [parts if parts and parts[0] in tests else ["train", *parts] for parts in paths]
    return paths


def _levels(finder: Finder, paths: list[list[str]], class_level: int | None) -> dict[str, int]:
    levels: dict[str, int] = {}
    to_pass = (class_level or 1) - 1
    for depth in range(max(map(len, paths))):
        names = {parts[depth] for parts in paths if len(parts) > depth}
        below = {parts[depth + 1] for parts in paths if len(parts) > depth + 1}
        everywhere = "class" not in levels or all(len(parts) > depth for parts in paths)
        if "split" not in levels and everywhere and are_splits(names, nested=len(below) > 1 and "class" not in levels):
            levels["split"] = depth
        elif "fold" not in levels and everywhere and all(map(FOLD.fullmatch, names)):
            levels["fold"] = depth
        elif "class" in levels:
            break
        elif not all(map(_STORAGE.fullmatch, names)) and (to_pass := to_pass - 1) < 0:
            if not class_level:
                _check_classes(finder, names, below, next(parts[: depth + 1] for parts in paths if len(parts) > depth))
                _check_subfolders(finder, paths, depth)
            levels["class"] = depth
    if class_level and class_level > 1 and "class" not in levels:
        raise UserError(f"{finder.root} has no level {class_level} of folders for --class-level. Give a lower number.")
    return levels


def _check_classes(finder: Finder, names: set[str], below: set[str], first: list[str]) -> None:
    if len(names) == 1 and len(below) > 1:
        raise UserError(
            f"{finder.root} has one subfolder. If the classes are inside it, give {finder.root.joinpath(*first)}."
        )
    tests = any(split_kind(name.rstrip("0123456789")) in TESTED for name in names)
    if len(names) > 1 and (tests or sum(bool(split_kind(name) or FOLD.fullmatch(name)) for name in names) > 1):
        others = sorted(name for name in names if not split_kind(name, exact=False) and not FOLD.fullmatch(name))
        raise UserError(
            f"{finder.root} has folders of splits or folds, and beside them {listing(others, 5)}. Move those out, or "
            "into a split or fold. Move a test folder without classes out. If all are classes, add --class-level 1."
        )


def _check_subfolders(finder: Finder, paths: list[list[str]], depth: int) -> None:
    """Where most folders have the same subfolders, or are sites or days, either level could be the classes."""
    if any(len(parts) == depth + 1 for parts in paths):
        return
    pairs = {(parts[depth], parts[depth + 1]) for parts in paths if len(parts) > depth}
    upper, lower = (sorted(set(level)) for level in zip(*pairs))
    crossed = len(pairs) > len(upper) * len(lower) / 2
    if len(lower) < 2 or are_splits(set(lower)) or all(map(is_place_or_day, lower)):
        return
    if not crossed and not all(map(is_place_or_day, upper)):
        return
    if all(_STORAGE.fullmatch(name) or VARIANT.fullmatch(name.casefold()) for name in lower):
        return
    if any(split_kind(name, exact=False) for name in upper) and not any(map(_is_numbered, lower)):
        advice = "rename the folders above them train, validation and test"
    elif all(map(_is_numbered, lower)) and not all(_CLASS.fullmatch(name) for name in lower):
        return
    else:
        advice = "add --class-level 2"
    raise UserError(
        f"In {finder.root}, the folders {listing(upper, 4)} have the subfolders {listing(lower, 4)}. "
        f"If the subfolders are the classes, {advice}. If {listing(upper, 2)} are, add --class-level 1."
    )


def _is_numbered(name: str) -> bool:
    return any(map(str.isdecimal, name))


def _loose_files(folder: Path, loose: list[str], names: Sequence[str]) -> UserError:
    tops, others = ({name.partition("/")[0] for name in each} for each in (loose, {*names} - {*loose}))
    if len(others) == 1 and all(split_kind(top, exact=False) in TESTED for top in tops - others) and tops - others:
        command = shlex.join(["asc-dist", "prepare", str(folder / min(others)), "--to", "DIR"])
        return UserError(
            f"The files in {folder / min(tops - others)} are in no class's folder, so they can't be scored. "
            f"Run `{command}`, and give them to `asc-dist predict` after training."
        )
    return UserError(f"These files in {folder} are in no class's folder: {listing(loose, 5)}. Move them into one.")
