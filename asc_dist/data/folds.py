"""Cross-validation folds that keep each location, and each copy of the same audio, on one side."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from asc_dist.data.clip import Clip, hash_of
from asc_dist.errors import UserError, listing

DEFAULT_COUNT = 4
UNTAGGED = "(no tag)"  # such clips are shared out as a class is


@dataclass(frozen=True)
class Fold:
    """Each side is a sorted list of indices into the clips."""

    number: int
    train: list[int]
    test: list[int]
    title: str = ""  # unless it is known by its number


def make_folds(clips: Sequence[Clip], count: int | None = None, hold_out_official_test: bool = False) -> list[Fold]:
    """The table's own folds; else the official split and `count - 1` more; else `count` folds by location.

    The result depends on the clips alone, not on their order or on a seed.
    """
    _check_labels(clips)
    if count is not None and count < 1:
        raise UserError(f"cv.folds is {count}, and must be at least 1.")
    everything = range(len(clips))
    if any(clip.fold is not None for clip in clips):
        folds = _own_folds(clips, count)
    elif any(clip.split == "test" for clip in clips):
        folds = _official_folds(clips, count or DEFAULT_COUNT, hold_out_official_test)
    else:
        tests = _test_sets(clips, _groups(clips, everything), count or DEFAULT_COUNT)
        folds = [Fold(number, apart(clips, everything, test), test) for number, test in enumerate(tests, 1)]
    return checked(clips, folds)


def checked(clips: Sequence[Clip], folds: list[Fold]) -> list[Fold]:
    for fold in folds:
        classes = _count(clips, fold.train)
        if len(classes) < 2:
            found = f"only the class {listing(classes)}" if classes else "no clips"
            raise UserError(
                f"Fold {fold.number} would train on {found}, since it leaves out every location of its test clips. "
                "Each class needs two or more locations. If `prepare` inferred wrong ones, use --location-pattern."
            )
    return folds


def hold_out(clips: Sequence[Clip], indices: Sequence[int], fraction: float) -> tuple[list[int], list[int]]:
    """Split `indices` by location into (kept, held), holding about `fraction` of each class.

    The last location of a class is always kept.
    """
    if not 0 <= fraction < 1:
        raise UserError(f"The share of clips to hold out is {fraction}, and must be at least 0 and below 1.")
    if not fraction:
        return sorted(indices), []
    groups = _groups(clips, indices)
    total, taken = _count(clips, indices), Counter[str]()
    held: list[int] = []
    for group in groups:
        counts = _count(clips, group)
        # How much nearer to its share each class would come, as a difference of squared errors.
        gain = sum(n * (2 * (fraction * total[c] - taken[c]) - n) / total[c] ** 2 for c, n in counts.items())
        if gain > 0 and all(taken[c] + n < total[c] for c, n in counts.items()):
            held += group
            taken += counts
    if not held:
        spare = [group for group in groups if all(n < total[c] for c, n in _count(clips, group).items())]
        if not spare:
            raise UserError("No location can be held out for validation: each is the only one of some class.")
        held = spare[-1]
    return sorted(set(indices) - set(held)), sorted(held)


def take_share(clips: Sequence[Clip], indices: list[int], share: float) -> list[int]:
    """Whole locations, until each class has `share` of its clips. A larger share holds a smaller one."""
    if share == 1:
        return indices
    total, before, kept = _count(clips, indices), Counter[str](), []
    for group in sorted(_groups(clips, indices), key=lambda group: hash_of([min(clips[i].location for i in group)])):
        counts = _count(clips, group)
        if any(not before[c] or before[c] + n / 2 <= share * total[c] for c, n in counts.items()):
            kept += group
        before += counts
    return sorted(kept)


def assign(clips: Sequence[Clip], most: int) -> list[list[int]]:
    """Split the clips by location into `most` parts, balanced by class, or into fewer if the locations are fewer."""
    groups = _groups(clips, range(len(clips)))
    return groups if len(groups) <= most else _test_sets(clips, groups, most)


def _check_labels(clips: Sequence[Clip]) -> None:
    if not any(clip.labels for clip in clips):
        raise UserError(
            "The data has no labels, so it can be predicted but not trained on. "
            "If its table has them, prepare it again with --label-column."
        )
    if len(classes := _count(clips, range(len(clips)))) < 2:
        raise UserError(f"The data has only the class {listing(classes)}. Training needs two or more.")


def _own_folds(clips: Sequence[Clip], count: int | None) -> list[Fold]:
    numbers = sorted({clip.fold for clip in clips if clip.fold is not None})
    if len(numbers) < 2:
        raise UserError(f"The table puts every clip in fold {numbers[0]}. Use more folds, or remove the column.")
    if count not in (None, len(numbers)):
        raise UserError(
            f"cv.folds is {count}, but the table has {len(numbers)} folds of its own ({listing(numbers)}). "
            "Leave cv.folds unset and choose folds with --fold, or prepare the table without its fold column."
        )
    tests = {number: [i for i, clip in enumerate(clips) if clip.fold == number] for number in numbers}
    return [Fold(number, apart(clips, range(len(clips)), test), test) for number, test in tests.items()]


def _official_folds(clips: Sequence[Clip], count: int, hold_out_test: bool) -> list[Fold]:
    train, test = ([i for i, clip in enumerate(clips) if clip.split == side] for side in ("train", "test"))
    first = Fold(1, apart(clips, train, test), test)
    if count == 1:
        return [first]
    seen_devices = {clips[i].device for i in train}
    usable = [i for i, clip in enumerate(clips) if clip.device in seen_devices]
    if hold_out_test:
        usable = apart(clips, usable, test)
    groups = [g for g in _groups(clips, range(len(clips))) if all(clips[i].split != "test" for i in g)]
    tests = _test_sets(clips, groups, count - 1, " outside the official test set")
    return [first, *(Fold(number, apart(clips, usable, side), side) for number, side in enumerate(tests, 2))]


def apart(clips: Sequence[Clip], candidates: Iterable[int], test: Sequence[int]) -> list[int]:
    """The candidates that share neither a location nor their audio with a test clip."""
    locations, digests = {clips[i].location for i in test}, {_audio(clips[i]) for i in test}
    return [i for i in candidates if clips[i].location not in locations and _audio(clips[i]) not in digests]


def _audio(clip: Clip) -> str:
    """The same for a recording in any lossless container, and for all its segments."""
    return clip.samples_digest or clip.digest


def _groups(clips: Sequence[Clip], indices: Sequence[int]) -> list[list[int]]:
    """Clips that must stay together: a location, joined with any other that holds the same audio. Largest first."""
    parent = {clips[i].location: clips[i].location for i in indices}

    def root(location: str) -> str:
        while parent[location] != location:
            parent[location] = parent[parent[location]]
            location = parent[location]
        return location

    first_seen: dict[str, str] = {}
    for clip in (clips[i] for i in indices):
        low, high = sorted((root(clip.location), root(first_seen.setdefault(_audio(clip), clip.location))))
        parent[high] = low
    groups = defaultdict(list)
    for i in indices:
        groups[root(clips[i].location)].append(i)
    # A hash breaks ties, because names in alphabetical order follow cities and dates.
    order = sorted(groups, key=lambda name: (-len(groups[name]), hashlib.sha256(name.encode()).digest()))
    return [groups[name] for name in order]


def _count(clips: Sequence[Clip], indices: Iterable[int]) -> Counter[str]:
    """Clips per class, in the order of the names so that sums of floats don't depend on the rows' order."""
    return Counter(sorted(label for i in indices for label in clips[i].labels or [UNTAGGED]))


def _test_sets(clips: Sequence[Clip], groups: list[list[int]], count: int, where: str = "") -> list[list[int]]:
    """Assign each group to the pile that has least of its classes. One test set alone takes a quarter."""
    if len(groups) < max(count, 2):
        unit = "location(s)" if any(clip.has_location for clip in clips) else "different file(s)"
        raise UserError(
            f"The data has {len(groups)} {unit}{where}, too few to make {count} fold(s) from. "
            "Ask for fewer with --set cv.folds=N, or add recordings from more locations."
        )
    piles: list[list[int]] = [[] for _ in range(count if count > 1 else DEFAULT_COUNT)]
    assigned = [Counter[str]() for _ in piles]
    total = _count(clips, (i for group in groups for i in group))
    for group in groups:
        counts = _count(clips, group)
        overlap = [sum(n * pile[c] / total[c] ** 2 for c, n in counts.items()) for pile in assigned]
        best = min(range(len(piles)), key=lambda k: (overlap[k], len(piles[k])))
        piles[best] += group
        assigned[best].update(counts)
    return [sorted(pile) for pile in piles[:count]]
