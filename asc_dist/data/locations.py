"""Works out from the files' paths which clips come from one recording, speaker or place.

Grouping too much can't raise a score, and grouping too little can. So every doubt is settled towards larger groups.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import gcd
from pathlib import PurePosixPath

from asc_dist.audio.files import is_audio
from asc_dist.data.sources.entries import Entry, grouped
from asc_dist.data.sources.splits import FOLD, split_kind
from asc_dist.errors import UserError, listing
from asc_dist.system.console import say

ENOUGH = 4  # locations, for the default number of folds
_PART = r"(?:slice|seg|segment|part|pt|chunk|clip|take|crop|cut|win|window|frame|split|aug|ch|channel|mic)"
_WHOLE = r"(?:spk|speaker|subject|person|actor|site|place|loc|location|session)"
_NUMBER = r"\d+(?:\.\d+)?(?:m?s)?"
Found = dict[str, str]  # a file's name: its location


def with_locations(entries: Sequence[Entry], pattern: str | None) -> list[Entry]:
    """By the pattern; else as the source gives them; else as the paths show. The pattern '' infers none."""
    if not pattern and (pattern == "" or any(entry.location for entry in entries)):
        return list(entries)
    found = _by_pattern(entries, pattern) if pattern else infer(entries)
    if not found:
        return list(entries)
    groups = sorted(grouped(sorted(found), found.get), key=len, reverse=True)
    examples = "".join(f"\n  {found[names[0]]}: {listing(names, 2)}" for names in groups[:: len(groups) // 3 + 1])
    say(f"{len(groups):,} locations were {'taken' if pattern else 'inferred'} from the paths, such as:{examples}")
    if not pattern:
        say("Each stays on one side of a fold. If they are wrong, give --location-pattern REGEX, or '' for none.")
    return [
        replace(e, location=found.get(e.filename), implied=e.implied if pattern else (*e.implied, "location"))
        for e in entries
    ]


def _by_pattern(entries: Sequence[Entry], pattern: str) -> Found:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(f"--location-pattern is not a regular expression: {error}.") from None
    found = {}
    for entry in entries:
        match = expression.search(entry.filename)
        found[entry.filename] = "-".join(filter(None, match.groups() or [match[0]])) if match else ""
    if missed := [name for name, location in found.items() if not location]:
        raise UserError(
            f"--location-pattern {pattern} finds no location in {listing(missed, 5)}. "
            "It must match every path, with brackets around the location, as in '([^/_]+)_[^/]*$'."
        )
    return found


def infer(entries: Sequence[Entry]) -> Found:
    """A file that shares nothing with another may be missing from the result."""
    files = grouped(entries, lambda entry: entry.filename)
    labels = {rows[0].filename: {label for row in rows for label in row.labels} for rows in files}
    one_class_each = all(len(each) == 1 for each in labels.values())
    classes = {name: min(each) if one_class_each else "" for name, each in labels.items()}
    class_words = {name: set(map(_words, each)) for name, each in labels.items()}
    by_folder, by_name = _by_folder(classes, class_words), _by_name(classes, class_words)
    found = _joined(by_folder, by_name) if by_folder and by_name else by_folder or by_name
    if by_folder and by_name and len(set(found.values())) < ENOUGH:  # they cross, as devices and recordings do
        found = max(by_folder, by_name, key=lambda each: len(set(each.values())))
    if len(set(found.values())) < ENOUGH:  # such as day/ and night/ in every class
        found = {name: f"{classes[name]}/{location}".lstrip("/") for name, location in found.items()}
    if _numbered_anew(entries):
        sides = {entry.filename: entry.split or entry.fold for entry in entries}
        found = {name: f"{sides[name]}/{location}" for name, location in found.items()}
    return found if _shared(found) and len(set(found.values())) + len(classes) - len(found) > 1 else {}


def _shared(found: Found) -> bool:
    return len(set(found.values())) < len(found)


def _numbered_anew(entries: Sequence[Entry]) -> bool:
    """Whether each split or fold counts from the start, so that equal names on two sides are different recordings."""
    sides = defaultdict(set)
    for entry in entries:
        path = tuple(part for part in entry.filename.split("/") if not _is_side(part))
        sides[path, entry.labels].add(entry.split or entry.fold)
    smallest = min(Counter(side for each in sides.values() for side in each).values())
    return sum(len(each) > 1 for each in sides.values()) > smallest / 2


def _is_side(name: str) -> bool:
    return bool(split_kind(name) or FOLD.fullmatch(name))


def _words(text: str) -> tuple[str, ...]:
    text = re.sub(rf"(?<=\d)(?={_PART}\d)", " ", text.casefold())
    text = re.sub(rf"(?<![^\W_])({_PART}|{_WHOLE})[\W_]+(?=\d)", r"\1", text)
    return tuple(re.findall(r"\d+\.\d+(?![^\W_])|[^\W_]+", text))


def _by_folder(classes: dict[str, str], class_words: dict[str, set[tuple[str, ...]]]) -> Found:
    """The first level of folders that is neither the class, nor the split, nor the same throughout each class."""
    folders = {}
    for name in classes:
        parts = [part for part in name.casefold().split("/")[:-1] if not _is_side(part)]
        own = next((i for i, part in enumerate(parts) if _words(part) in class_words[name]), len(parts))
        folders[name] = parts[:own] + parts[own + 1 :]
    found: Found = {}
    for depth in range(max(map(len, folders.values()))):
        level = {name: parts[depth] for name, parts in folders.items() if len(parts) > depth}
        if len({(classes[name], level.get(name)) for name in classes}) > len(set(classes.values())) and _shared(level):
            found |= level
            if len(set(found.values())) >= ENOUGH:
                break
    return found


def _by_name(classes: dict[str, str], class_words: dict[str, set[tuple[str, ...]]]) -> Found:
    fields = {name: _fields(name, class_words[name]) for name in classes}
    found: Found = {}
    for names in grouped(classes, classes.get):
        found |= _in_class({name: fields[name] for name in names})
    return found if _shared(found) else {}


def _fields(name: str, class_words: set[tuple[str, ...]]) -> tuple[str, ...]:
    """The words of a file's name, without its class and split."""
    path = PurePosixPath(name)
    words = _words(path.stem if is_audio(name) else path.name)
    for label in sorted(filter(None, class_words)):
        if len(words) > len(label) or not label[0].isdecimal():
            at = next((i for i in range(len(words)) if words[i : i + len(label)] == label), len(words))
            words = words[:at] + words[at + len(label) :]
    if len(words) == 1:
        words = tuple(words[0].split("."))
    if len(words) == 1 and (glued := re.fullmatch(r"(\D*\d+)([a-z])|([^\W\d]{3,})(\d{1,3})", words[0])):
        named = re.fullmatch(rf"{_WHOLE}\d+", words[0]) or (glued[3],) in class_words
        words = words if named else tuple(filter(None, glued.groups()))  # take3b, alice12
    return tuple(word for word in words if not _is_side(word))


def _in_class(fields: dict[str, tuple[str, ...]]) -> Found:
    """The location is the first field that varies, unless that only counts files or parts."""
    rows = list(fields.values())
    common = next((i for i, column in enumerate(zip(*rows)) if len(set(column)) > 1), min(map(len, rows)))
    prefix, rest = rows[0][:common], {name: row[common:] for name, row in fields.items()}
    if _are_times(list(rest.values())) or (len(rows) == 1 and _are_times([prefix[-2:]])):
        whole = prefix[:-2] if len(rows) == 1 else prefix  # one recording is all that the class has
        return dict.fromkeys(fields, whole[0]) if whole else {}
    while all(len(row) > 1 for row in rest.values()) and len({row[-1] for row in rest.values()}) == 1:
        rest = {name: row[:-1] for name, row in rest.items()}  # such as _16k
    columns = [
        {name: row[i] for name, row in rest.items() if len(row) > i} for i in range(max(map(len, rest.values())))
    ]
    if not columns:
        return {}
    first = columns[0]
    counts_parts = all(re.fullmatch(rf"{_PART}\d+", value) for value in first.values())
    counts_files = not _shared(first) and all(map(_is_numbered, first.values()))
    if counts_parts or counts_files or _is_counter(set(first.values())):
        for column in columns[1:]:
            values = set(column.values())
            outranks = counts_parts or counts_files or len(values) > len(set(first.values()))
            if len(column) == len(first) and _shared(column) and _names_recordings(values, outranks):
                return column
    uses, found = Counter(first.values()), {}
    for name, value in first.items():
        if uses[value] > 1 or len(rest[name]) > 1 or not _is_numbered(value):
            found[name] = f"{prefix[-1]}_{value}" if prefix and value.isdecimal() else value
    return found


def _is_numbered(word: str) -> bool:
    """Such as 001 or zoom0001, which another class may have too without any connection."""
    return bool(re.fullmatch(rf"\D*{_NUMBER}", word)) and not re.fullmatch(rf"{_WHOLE}\d+", word)


def _is_counter(values: set[str]) -> bool:
    return all(value.isdecimal() for value in values) and max(map(int, values), default=0) <= len(values)


def _names_recordings(values: set[str], outranks: bool) -> bool:
    """Whether a later field is more likely to be the recording than the count that comes first."""
    if len(values) < 2 or any(re.fullmatch(rf"{_PART}\d*|\D|\d+\.\d+|{_NUMBER}\D+", value) for value in values):
        return False
    if all(value.isdecimal() for value in values):  # long ids, unlike offsets, have no step in common
        return min(map(len, values)) >= 4 and gcd(*map(int, values)) == 1 and len(values) >= ENOUGH
    return all(re.fullmatch(r"\D+\d+", value) for value in values) or (outranks and len(values) >= ENOUGH)


def _are_times(rows: list[tuple[str, ...]]) -> bool:
    """Whether each row is a start and an end, and nothing else."""
    if not all(len(row) == 2 and all(re.fullmatch(_NUMBER, word) for word in row) for row in rows):
        return False
    lengths = {round(float(end.rstrip("ms")) - float(start.rstrip("ms")), 2) for start, end in rows}
    return len(lengths) == 1 and min(lengths) > 0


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
