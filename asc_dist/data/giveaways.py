"""Finds classes that can be told from the others without listening."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from asc_dist.data.clip import Clip

FEWEST_CLIPS = 5  # with fewer, chance alone separates a class
SHARE = 0.9  # of a class that a cue must find, and of what it finds that must be the class
DECIBELS, SECONDS = 3.0, 0.1  # smaller differences are no cue


def giveaways(clips: Sequence[Clip]) -> dict[str, list[str]]:
    """For each cue, the classes that it alone picks out."""
    members = defaultdict(list)
    for index, clip in enumerate(clips):
        for label in clip.labels:
            members[label].append(index)
    classes = {name: rows for name, rows in members.items() if FEWEST_CLIPS <= len(rows) <= len(clips) - FEWEST_CLIPS}
    found = {
        "device": _by_kind(clips, classes, lambda clip: clip.device),
        "sample rate": _by_kind(clips, classes, lambda clip: clip.sample_rate),
        "length": _by_amount(np.array([clip.seconds for clip in clips]), classes, SECONDS),
        "loudness": _by_amount(np.array([clip.level or 0 for clip in clips]), classes, DECIBELS),
    }
    return {cue: names for cue, each in found.items() if (names := sorted(each))}


def _picks_out(right: int, wrong: int, size: int, total: int) -> bool:
    """Wrong picks are weighed against the smaller side, or a class that is most of the data would always pass."""
    return right >= SHARE * size and wrong <= (1 - SHARE) * min(size, total - size)


def _by_kind(clips: Sequence[Clip], classes: dict[str, list[int]], kind: Callable[[Clip], object]) -> Iterator[str]:
    total = Counter(map(kind, clips))
    for name, rows in classes.items():
        own = {value: n for value, n in Counter(kind(clips[i]) for i in rows).items() if n > total[value] / 2}
        if _picks_out(sum(own.values()), sum(total[value] - n for value, n in own.items()), len(rows), len(clips)):
            yield name


def _by_amount(values: np.ndarray, classes: dict[str, list[int]], margin: float) -> Iterator[str]:
    ordered = np.sort(values)
    for name, rows in classes.items():
        own, spare = np.sort(values[rows]), int((1 - SHARE) * len(rows) / 2)
        limits = own[spare] - margin, own[-1 - spare] + margin
        right, picked = (int(np.diff(np.searchsorted(each, limits))[0]) for each in (own, ordered))
        if _picks_out(right, picked - right, len(rows), len(values)):
            yield name
