"""What the names of a class's files share: the recording, the speaker or the day."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from math import gcd
from pathlib import PurePosixPath

from asc_dist.audio.files import is_audio
from asc_dist.data.sources.entries import grouped
from asc_dist.data.sources.splits import FOLD, split_kind

ENOUGH = 4  # locations, for the default number of folds
PART = r"(?:slice|seg|segment|part|pt|chunk|clip|take|crop|cut|win|window|frame|split|aug|ch|channel|mic)"
_PERSON = r"(?:spk|speaker|subject|person|actor|patient|participant)"
_PLACE = r"(?:site|place|loc|location)"
_WHOLE = rf"(?:{_PERSON}|{_PLACE}|session)"
_AREA = r"(?:room|plot|station|zone|area|point|transect|building)"  # each may be a name itself, as in room_2.wav
_CODE = r"(?:[a-z]\d*|[ivx]{2,4})"
_ID = rf"(?:\d+| {_CODE}|[a-z]\d*)"
_NUMBER = r"\d+(?:\.\d+)?(?:m?s)?"
VARIANT = re.compile(
    r"(?:aug|augment(?:ed|ation)?|orig(?:inal)?|clean|nois[ey]|noised|denoised|gain|(?:pitch|time)?shift(?:ed)?"
    r"|pitch(?:ed)?|(?:time)?stretch(?:ed)?|speed|tempo|reverb|(?:low|high|band)pass|filtered|normali[sz]ed|snr"
    r"|copy|left|right|mono|stereo)(\d[\d.]*(?:db)?)?"
)
_DATE = re.compile(r"(?<!\d)(20\d\d)[-_.]?([01]\d)[-_.]?([0-3]\d)(?!\d)")
_STAMP = re.compile(r"(?<!\d)(20\d\d[01]\d[0-3]\d)[t_ -]?([0-2]\d)([-_.:]?)([0-5]\d)\3([0-5]\d)(?:\d{3})?(?!\d)")
_UNIX_TIME = re.compile(r"(?<![^\W_])(1[2-9]\d{8})(?:\d{3})?(?![^\W_])")
_GLUED = re.compile(r"(\D*\d+)([a-z])|([^\W\d]{3,}|[^\W\d\0-\x7f]+)(\d{1,3})")
Words = tuple[str, ...]
Found = dict[str, str]  # a file's name: its location


def shared(found: Found) -> bool:
    return len(set(found.values())) < len(found)


@lru_cache(1 << 12)
def is_side(name: str) -> bool:
    return bool(split_kind(name) or FOLD.fullmatch(name))


def is_place_or_day(name: str) -> bool:
    """Such as Site A or 2024-05-01, which is unlikely to be a class."""
    words = _with_ids(words_of(name))
    return len(words) == 1 and bool(_DATE.fullmatch(words[0]) or re.fullmatch(rf"(?:{_PLACE}|{_AREA}){_ID}", words[0]))


def are_people_or_places(names: Collection[str]) -> bool:
    """Whether they say so themselves, as speaker7 and Site A do."""
    words = (" ".join(words_of(name)) for name in names)
    return len(names) > 1 and all(re.fullmatch(rf"(?:{_PERSON}|{_PLACE}){_ID}", word) for word in words)


def words_of(text: str) -> Words:
    """A date is one word. A time becomes three: the day, the hour and the rest."""
    text = _UNIX_TIME.sub(lambda time: _stamp(int(time[1])), text.casefold().replace("copy of ", "copy "))
    text = _STAMP.sub(r" \1 \1t\2 \4\5 ", _DATE.sub(r"\1\2\3", text))
    text = re.sub(rf"(?<=\d)(?={PART}\d)", " ", re.sub(r"(?<=_\d{4})s(?=\d\d?$)", "ch", text))  # Tascam's S12
    text = re.sub(rf"(?<![^\W_])({PART}|{_WHOLE})[\W_]+(?=\d)", r"\1", text)
    return tuple(re.findall(r"\d+\.\d+(?![^\W_])|[^\W_]+", text))


def _stamp(unix_time: int) -> str:
    return f"{datetime.fromtimestamp(unix_time, UTC):%Y%m%d%H%M%S}"


def by_name(classes: Mapping[str, str], class_words: Mapping[str, set[Words]]) -> Found:
    fields = [
        {name: _fields(stem, class_words[name]) for name, stem in _stems(names).items()}
        for names in grouped(classes, classes.get)
    ]
    uses = Counter(word for each in fields for row in each.values() for word in set(row))
    found: Found = {}
    for each in fields:
        found |= _with_variants(each, uses)
    return found if shared(found) else {}


def _stems(names: Collection[str]) -> dict[str, str]:
    """Codes are spelt out where the whole class has them: AudioMoth's times in hex, and fields such as 03a01Fa."""
    stems = {name: PurePosixPath(name).stem if is_audio(name) else PurePosixPath(name).name for name in names}
    if len(stems) > 2 and all(re.fullmatch(r"(?i)[56][0-9a-f]{7}", stem) for stem in stems.values()):
        return {name: _stamp(int(stem, 16)) for name, stem in stems.items()}
    shapes = {re.sub(r"[^\W\d_]+", "a", re.sub(r"\d", "0", stem)) for stem in stems.values()}
    if len(stems) > 2 and len(shapes) == 1 and re.fullmatch(r"a?0{1,4}(a0{1,4})+a?", min(shapes)):
        return {name: re.sub(r"(?<=\d)(?=\D)", " ", stem) for name, stem in stems.items()}
    return stems


def _fields(stem: str, class_words: set[Words]) -> Words:
    """The words of a file's name, without its class and split."""
    words = words_of(stem)
    for label in sorted(filter(None, class_words)):
        if len(words) > len(label) or not label[0].isdecimal():
            at = next((i for i in range(len(words)) if words[i : i + len(label)] == label), len(words))
            words = words[:at] + words[at + len(label) :]
    if len(words) == 1:
        words = tuple(words[0].split("."))
    if len(words) == 1 and (glued := _GLUED.fullmatch(words[0])):
        named = re.fullmatch(rf"{_WHOLE}\d+", words[0]) or (glued[3],) in class_words
        words = words if named else tuple(filter(None, glued.groups()))  # take3b, alice12
    return _with_ids(tuple(word for word in words if not is_side(word)))


def _with_ids(words: Words) -> Words:
    """Site A, Plot II and Speaker Ana are one word each, since their first half names nothing."""
    joined: list[str] = []
    for word in words:
        pair = " ".join([*joined[-1:], word])
        coded = re.fullmatch(rf"(?:{_WHOLE}|{_AREA}) {_CODE}", pair)
        if coded or (len(joined) == 1 and re.fullmatch(rf"(?:{_PERSON}|{_PLACE}) \D+", pair) and " " not in joined[0]):
            joined[-1] = pair
        else:
            joined.append(word)
    return tuple(joined)


def _with_variants(fields: dict[str, Words], everywhere: Counter[str]) -> Found:
    """The variants of a file count as one file, and share its location."""
    originals, found = _originals(fields), Found()
    varied = {row for name, row in originals.items() if row != fields[name]}
    twins = grouped(originals, lambda name: originals[name] if originals[name] in varied else name)
    located = _in_class({names[0]: originals[names[0]] for names in twins}, everywhere)
    for names in twins:
        row = originals[names[0]]
        place = next((word for word in row if re.fullmatch(rf"{_PLACE}{_ID}", word)), "")  # of the whole class
        if location := located.get(names[0]) or place or ("_".join(row) if len(names) > 1 else ""):
            found |= dict.fromkeys(names, location)
    return found


def _originals(fields: dict[str, Words]) -> dict[str, Words]:
    """Each file's fields, or for a variant such as noise_007, those of the file that it was made from."""
    letters = {word for row in fields.values() for word in row if len(word) == 1 and word.isalpha()}
    channels = letters if {"l", "r"} <= letters <= {"l", "r", "c"} else set()
    rows = {name: _without_variants(row, channels) for name, row in fields.items()}
    whole = {_bare(row): row for row in sorted(rows.values()) if row}
    beside = {(posixpath.dirname(name), _bare(row)) for name, row in rows.items()}
    inner: dict[str, Words] = {}
    for name, row in rows.items():
        key, ends = _bare(row), range(len(row), 1, -1)
        within = (key[start:end] for end in ends for start in range(end - 1, 0, -1))
        for part in filter(whole.__contains__, within):
            # Any folder may have a 1.wav.
            if not "".join(part).isdecimal() or (posixpath.dirname(name), part) in beside:
                inner.setdefault(name, whole[part])
    # A word marks variants only if most of its files have an original. Otherwise 1.wav would draw in ana_1.wav.
    having, total = (Counter(rows[name][:1] for name in each) for each in (inner, rows))
    return {
        name: inner[name] if name in inner and having[row[:1]] > total[row[:1]] / 2 else whole.get(_bare(row), row)
        for name, row in rows.items()
    }


def _without_variants(row: Words, channels: set[str]) -> Words:
    """A number that is joined to such a word is its setting, unless nothing else is left."""
    kept = tuple(word for word in row if word not in channels and not VARIANT.fullmatch(word))
    return kept or tuple(re.findall(r"\d+", " ".join(row))[-1:]) or row


def _bare(row: Words) -> Words:
    return tuple(re.sub(rf"^{PART}(?=\d)", "", word) for word in row)


def _in_class(fields: dict[str, Words], everywhere: Counter[str]) -> Found:
    """The location is the first field that varies, unless that only counts files or parts.

    A person or a site wins wherever it stands. `everywhere` counts the files of all classes that have each word.
    """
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
    if not all(re.fullmatch(rf"{_WHOLE}{_ID}", value) for value in first.values()):
        for column in columns[1:]:
            if len(column) == len(fields) and are_people_or_places(set(column.values())):
                return column
    sizes = [len(values) for column in columns if _is_counter(values := set(column.values())) and len(values) > 1]
    if sizes[:2] == [2, 2] and len(set(first.values())) == 2:  # conditions come first in a code such as RAVDESS's
        last = columns[-1]
        if len(last) == len(fields) and len(set(last.values())) >= ENOUGH and len(rows[0]) > ENOUGH:
            return last
    counts_parts = all(re.fullmatch(rf"{PART}\d+", value) for value in first.values())
    counts_files = not shared(first) and all(_is_numbered(word) or everywhere[word] == 1 for word in first.values())
    if counts_parts or counts_files or _is_counter(set(first.values())):
        for column in columns[1:]:
            values = set(column.values())
            outranks = counts_parts or counts_files or len(values) > len(set(first.values()))
            if len(column) == len(first) and shared(column) and _names_recordings(values, outranks):
                return column
    uses, found = Counter(first.values()), {}
    for name, value in first.items():
        if uses[value] > 1 or len(rest[name]) > 1 or not _is_numbered(value):
            found[name] = f"{prefix[-1]}_{value}" if prefix and value.isdecimal() else value
    return found


def _is_numbered(word: str) -> bool:
    """Such as 001 or zoom0001, which another class may have too without any connection."""
    return bool(re.fullmatch(rf"\D*{_NUMBER}", word)) and not re.fullmatch(rf"(?:{_WHOLE}|{_AREA}){_ID}", word)


def _is_counter(values: set[str]) -> bool:
    return all(value.isdecimal() for value in values) and max(map(int, values), default=0) <= len(values)


def _names_recordings(values: set[str], outranks: bool) -> bool:
    """Whether a later field is more likely to be the recording than the count that comes first."""
    if len(values) < 2 or any(re.fullmatch(rf"{PART}\d*|\D|\d+\.\d+|{_NUMBER}\D+", value) for value in values):
        return False
    if all(value.isdecimal() for value in values):  # long ids, unlike offsets, have no step in common
        return min(map(len, values)) >= 4 and gcd(*map(int, values)) == 1 and len(values) >= ENOUGH
    return all(re.fullmatch(r"\D+\d+", value) for value in values) or (outranks and len(values) >= ENOUGH)


def _are_times(rows: list[Words]) -> bool:
    """Whether each row is a start and an end, and nothing else."""
    if not all(len(row) == 2 and all(re.fullmatch(_NUMBER, word) for word in row) for row in rows):
        return False
    lengths = {round(float(end.rstrip("ms")) - float(start.rstrip("ms")), 2) for start, end in rows}
    return len(lengths) == 1 and min(lengths) > 0
