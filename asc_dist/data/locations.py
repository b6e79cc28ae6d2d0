"""Works out from the files' paths which clips come from one recording, speaker or place.

Grouping too much can't raise a score, and grouping too little can. So every doubt is settled towards larger groups.
"""

import posixpath
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from asc_dist.data.likeness import checked_by_sound
from asc_dist.data.names import ENOUGH, Found, Words, are_people_or_places, by_name, is_side, shared, words_of
from asc_dist.data.sources.entries import Entry, grouped
from asc_dist.data.sources.splits import split_folders
from asc_dist.errors import UserError, listing
from asc_dist.system.console import say

_ANNOTATED = "(annotated)"  # stands for their class, where other files have one each


def with_locations(entries: Sequence[Entry], pattern: str | None, *, listen: bool = True) -> list[Entry]:
    """By the pattern; else as the source gives them; else as the paths show. The pattern '' infers none."""
    given = {_stem(entry.filename): entry.location for entry in entries if entry.location and entry.span}
    given |= {entry.location: entry.location for entry in entries if entry.location}
    rest = [entry for entry in entries if not entry.location]
    found = _by_pattern(entries, pattern) if pattern else {}
    if pattern is None and rest:
        found = infer(rest)
        found = checked_by_sound(rest, found) if found and listen else found
        found |= _named_after((entry.filename for entry in rest), given)
    if alone := given and sorted({entry.filename for entry in rest} - found.keys()):
        say(
            f"{len(alone):,} file(s) have no location, so each counts as its own: {listing(alone, 3)}. "
            "If some share one, add a table with the columns file and location."
        )
    if found:
        _show(found, inferred=not pattern)
    implied = () if pattern else ("location",)
    return [
        replace(entry, location=found.get(entry.filename), implied=(*entry.implied, *implied))
        if entry.filename in found or entry.location == ""
        else entry
        for entry in entries
    ]


def _show(found: Found, *, inferred: bool) -> None:
    groups = sorted(grouped(sorted(found), found.get), key=len, reverse=True)
    examples = "".join(f"\n  {found[names[0]]}: {listing(names, 2)}" for names in groups[:: len(groups) // 3 + 1])
    say(f"{len(groups):,} locations were {'inferred' if inferred else 'taken'} from the paths, such as:{examples}")
    if inferred:
        say("Each stays on one side of a fold. If they are wrong, give --location-pattern REGEX, or '' for none.")


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def _named_after(names: Iterable[str], places: Mapping[str, str]) -> Found:
    """For each path that has the words of a key of `places`, the value of the longest."""
    known = {words: place for name, place in places.items() if not "".join(words := words_of(name)).isdecimal()}
    found = {}
    for name in names if known else ():
        words = words_of(posixpath.splitext(name)[0])
        runs = (words[i : i + n] for n in range(len(words), 0, -1) for i in range(len(words) - n + 1))
        if run := next(filter(known.__contains__, runs), None):
            found[name] = known[run]
    return found


def _by_pattern(entries: Sequence[Entry], pattern: str) -> Found:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(f"--location-pattern is not a regular expression: {error}.") from None
    found = {}
    for entry in entries:
        match = expression.search(entry.filename)
        location = "-".join(filter(None, match.groups() or [match[0]])) if match else ""
        found[entry.filename] = location or entry.location or ""
    if missed := [name for name, location in found.items() if not location]:
        raise UserError(
            f"--location-pattern {pattern} finds no location in {listing(missed, 5)}. "
            "It must match every path that has no location in a table, with brackets around the location, "
            "as in '([^/_]+)_[^/]*$'."
        )
    return found


def infer(entries: Sequence[Entry]) -> Found:
    """A file that shares nothing with another may be missing from the result."""
    files = grouped(entries, lambda entry: entry.filename)
    labels = {rows[0].filename: {label for row in rows for label in row.labels} for rows in files}
    annotated = {rows[0].filename for rows in files if rows[0].span}
    annotated = annotated if len(annotated) < len(files) else set()  # beside whole files, they are named otherwise
    one_class_each = all(len(each) == 1 for name, each in labels.items() if name not in annotated)
    classes = {n: _ANNOTATED if n in annotated else min(each) if one_class_each else "" for n, each in labels.items()}
    class_words = {name: set(map(words_of, each)) for name, each in labels.items()}
    splits = set(split_folders(entries))
    folders, names = _by_folder(classes, class_words, splits), by_name(classes, class_words)
    found = _joined(folders, names) if folders and names else folders or names
    if folders and names and not _suffice(found):  # they cross, as devices and recordings do
        found = max(folders, names, key=lambda each: (are_people_or_places({*each.values()}), len({*each.values()})))
        if found is names:
            _mention_crossed(sorted(set(folders.values())))
    if annotated:  # a whole file may have been cut from one of them
        recordings = {_stem(name): name for name in sorted(annotated)}
        cuts = _named_after(labels.keys() - annotated, recordings)
        found = _joined(found, cuts | {name: name for name in cuts.values()})
    elif not _suffice(found):  # such as day/ and night/ in every class
        found = {name: f"{classes[name]}/{location}".lstrip("/") for name, location in found.items()}
    if _numbered_anew(entries, splits):
        sides = {entry.filename: entry.split or entry.fold for entry in entries}
        found = {name: f"{sides[name]}/{location}" for name, location in found.items()}
    return found if shared(found) and len(set(found.values())) + len(classes) - len(found) > 1 else {}


def _mention_crossed(folders: list[str]) -> None:
    if len(folders) < ENOUGH:
        pattern = shlex.quote(f"(?i)(?:^|/)({'|'.join(map(re.escape, folders))})/")
        say(
            f"The folders {listing(folders)} have the same names or days in them, as devices would. "
            f"If they are places or speakers, add --location-pattern {pattern}"
        )


def _suffice(found: Found) -> bool:
    """A few groups are more likely to be conditions than locations, unless their names say otherwise."""
    locations = set(found.values())
    return len(locations) >= ENOUGH or are_people_or_places(locations)


def _numbered_anew(entries: Sequence[Entry], splits: set[str]) -> bool:
    """Whether each split or fold counts from the start, so that equal names on two sides are different recordings."""
    if len({entry.split or entry.fold for entry in entries}) < 2:
        return False
    sides = defaultdict(set)
    for entry in entries:
        *folders, name = entry.filename.split("/")
        path = *_without_sides(folders, splits), *(word for word in re.split(r"[\W_]+", name) if not is_side(word))
        sides[path, entry.labels].add(entry.split or entry.fold)
    smallest = min(Counter(side for each in sides.values() for side in each).values())
    return sum(len(each) > 1 for each in sides.values()) > smallest / 2


def _without_sides(folders: list[str], splits: set[str]) -> list[str]:
    return [part.casefold() for part in folders if part not in splits and not is_side(part)]


def _by_folder(classes: dict[str, str], class_words: dict[str, set[Words]], splits: set[str]) -> Found:
    """The first level of folders that is neither the class, nor the split, nor the same throughout each class."""
    folders = {}
    for name in classes:
        parts = _without_sides(name.split("/")[:-1], splits)
        own = next((i for i, part in enumerate(parts) if words_of(part) in class_words[name]), len(parts))
        folders[name] = parts[:own] + parts[own + 1 :]
    found: Found = {}
    for depth in range(max(map(len, folders.values()))):
        level = {name: parts[depth] for name, parts in folders.items() if len(parts) > depth}
        if len({(classes[name], level.get(name)) for name in classes}) > len(set(classes.values())) and shared(level):
            found |= level
            if _suffice(found):
                break
    return found


def _joined(one: Found, other: Found) -> Found:
    """Groups that share a file become one. The names of `one` are kept where there are any."""
    parent: dict[tuple[int, str], tuple[int, str]] = {}

    def root(key: tuple[int, str]) -> tuple[int, str]:
        while (above := parent.get(key, key)) != key:
            parent[key] = parent.get(above, above)
            key = above
        return key

    for name in one.keys() & other.keys():
        low, high = sorted((root((0, one[name])), root((1, other[name]))))
        parent[high] = low
    return {name: root((0, one[name]) if name in one else (1, other[name]))[1] for name in one | other}
