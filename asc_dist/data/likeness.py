"""Lets the sound choose where two fields of the paths cross, and either could be the recording."""

import random
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from asc_dist import audio
from asc_dist.data.names import ENOUGH, PART, VARIANT, Found, is_side, shared
from asc_dist.data.sources.entries import Entry, grouped
from asc_dist.errors import UserError
from asc_dist.system.console import say

FEWEST_TRIALS, FIRST_TRIALS, TRIALS = 20, 48, 200
ALIKE, UNRELATED = 0.64, 0.58  # shares of the trials. Chance wins half, and the clips of a real place about 0.7.
SIGNIFICANT = 3.3  # standard deviations above chance
RATE, FRAME, MOST_FIELDS = 16000, 512, 8
_FIELD, _GAP = r"[^\W_]+", r"[\W_]+"
Trial = tuple[str, str, str]  # the middle file shares the other field with the first, and its location with the last


def checked_by_sound(entries: Sequence[Entry], found: Found) -> Found:
    """`found`, unless files that it parts sound alike wherever they share another field."""
    files = {entry.filename: entry for entry in entries}
    spectrum = cache(lambda name: _spectrum(files[name]))
    fields = dict(_fields(sorted(files)))
    folders = {folder for name in files for folder in name.split("/")[:-1] if not is_side(folder)}
    for pattern, rival in fields.items():
        values = set(rival.values())
        few = len(values) < ENOUGH  # which are more often devices or conditions than places
        if (few and not values <= folders) or not shared(rival) or any(map(_is_no_recording, values)):
            continue
        trials = _trials(files, found, rival)
        if len(trials) < FEWEST_TRIALS or _share_nearer(trials[:FIRST_TRIALS], spectrum) < UNRELATED:
            continue
        if _share_nearer(trials, spectrum) < (alike := max(ALIKE, 0.5 + SIGNIFICANT * 0.5 / len(trials) ** 0.5)):
            continue
        if _share_nearer([trial[::-1] for trial in trials], spectrum) < alike - (ALIKE - UNRELATED):
            say(f"Files such as {trials[0][0]} and {trials[0][1]} sound alike, so what they share is the location.")
            return rival
        if not few:
            raise _undecided(trials[0], pattern, fields, found)
    return found


def _fields(names: list[str]) -> Iterator[tuple[str, Found]]:
    """Each field that all paths have, counting from the end, with the --location-pattern that takes it."""
    words = {name: re.findall(_FIELD, name) for name in names}
    for after in range(1, min(MOST_FIELDS + 1, *map(len, words.values()))):
        yield f"({_FIELD})(?:{_GAP}{_FIELD}){{{after}}}$", {name: each[-after - 1] for name, each in words.items()}


def _is_no_recording(value: str) -> bool:
    return bool(re.fullmatch(rf"(?i){PART}\d*|[a-z]", value) or VARIANT.fullmatch(value.casefold()))


def _trials(files: dict[str, Entry], found: Found, rival: Found) -> list[Trial]:
    """Within a class, so that the class explains no likeness. No pair is tried twice."""
    names, draw = sorted(files), random.Random(0)
    by_rival, by_location = (
        {name: same for same in grouped(names, lambda n: (files[n].labels, field.get(n))) for name in same}  # noqa: B023
        for field in (rival, found)
    )
    trials = {}
    for middle in draw.choices(names, k=TRIALS * 8):
        first, last = draw.choice(by_rival[middle]), draw.choice(by_location[middle])
        if found.get(first) != found.get(middle) and rival[last] != rival[middle]:
            trials[frozenset((first, middle))] = first, middle, last
    return list(trials.values())[:TRIALS]


def _share_nearer(trials: list[Trial], spectrum: Callable[[str], np.ndarray]) -> float:
    """How often the first file sounds more like the middle one than like the last."""

    def distance(one: str, other: str) -> float:
        return np.abs(spectrum(one) - spectrum(other)).sum()

    wins = (distance(first, middle) < distance(first, last) for first, middle, last in trials)
    return float(sum(wins)) / len(trials)


def _spectrum(entry: Entry) -> np.ndarray:
    """The mean log spectrum of a file's beginning, without its overall level."""
    try:
        samples = next(audio.blocks(entry.blob.path or entry.blob.load(), RATE))
    except (audio.AudioError, OSError):  # the survey names it
        samples = np.zeros(0)
    frames = np.pad(samples.astype(float), (0, FRAME - len(samples) % FRAME)).reshape(-1, FRAME)
    level = np.log((np.abs(np.fft.rfft(frames * np.hanning(FRAME))) ** 2).mean(0) + 1e-10)
    return level - level.mean()


def _undecided(trial: Trial, pattern: str, fields: dict[str, Found], found: Found) -> UserError:
    first, middle, last = trial
    # The field that is most like the inferred locations: it splits the fewest, and joins the fewest.
    own = min(
        (each for each in fields if each != pattern),
        key=lambda each: 2 * len({(found[n], fields[each][n]) for n in found}) - len({*fields[each].values()}),
    )
    return UserError(
        f"{middle} sounds like both {first} and {last}, so the paths don't tell which field is the recording, "
        f"speaker or place. Add one of these:"
        + "".join(f"\n  --location-pattern {shlex.quote(p)}  (here: {fields[p][middle]})" for p in (pattern, own))
    )
