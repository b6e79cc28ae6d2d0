"""Folds that each leave out one device, one city, or one value of any column."""

import re
from collections import defaultdict

from asc_dist.data.copy import Copy
from asc_dist.data.folds import Fold, apart, assign, checked
from asc_dist.data.sources.columns import key
from asc_dist.errors import UserError, listing, suggestion
from asc_dist.system.console import say_once

MOST_FOLDS = 1000
LOCATION_PARTS = 3
_CITY_AND_NUMBER = re.compile(r"(\D+)-\d+")  # as DCASE names its locations


def folds_by(copy: Copy, column: str) -> list[Fold]:
    """No fold trains on its value, nor on a location that it tests."""
    clips, groups = copy.clips, defaultdict(list)
    for index, value in enumerate(_values(copy, column)):
        if value:
            groups[value].append(index)
    if not 2 <= len(groups) <= MOST_FOLDS:
        raise UserError(
            f"cv.hold_out needs from 2 to {MOST_FOLDS:,} values to take in turn, and {column} has {len(groups):,}. "
            "Choose another column."
        )
    others = {value: sorted(set(range(len(clips))) - set(own)) for value, own in groups.items()}
    # Devices often record the same places. Testing all of one device's clips would then leave nothing to train on.
    crossed = any(len(apart(clips, others[value], own)) < len(others[value]) / 2 for value, own in groups.items())
    folds = []
    for number, (value, own) in enumerate(sorted(groups.items()), 1):
        test = _some_locations(copy, own) if crossed else own
        folds.append(Fold(number, apart(clips, others[value], test), test, f"{column} {value}"))
    if (tested := sum(len(fold.test) for fold in folds)) < len(clips):
        blank = len(clips) - sum(map(len, groups.values()))
        reasons = [f"{blank:,} have no {column}"] * bool(blank)
        reasons += [f"each {column} shares its locations with others, so it is tested at only some of them"] * crossed
        say_once(f"The folds test {tested:,} of the {len(clips):,} clips: {', and '.join(reasons)}.")
    return checked(clips, folds)


def _some_locations(copy: Copy, indices: list[int]) -> list[int]:
    """The clips that are in the official test set or, if none is, those of a third of the locations."""
    if official := [i for i in indices if copy.clips[i].split == "test"]:
        return official
    return [indices[i] for i in assign([copy.clips[i] for i in indices], LOCATION_PARTS)[0]]


def _values(copy: Copy, column: str) -> list[str | None]:
    clips = copy.clips
    known: dict[str, list[str | None]] = {"device": [clip.device for clip in clips]}
    known["location"] = [clip.location if clip.has_location else None for clip in clips]
    cities = [_CITY_AND_NUMBER.fullmatch(clip.location) for clip in clips if clip.has_location]
    if len(cities) == len(clips) and all(cities):
        known["city"] = [city and city[1] for city in cities]
    known |= {key(name): [cells.get(clip.filename) for clip in clips] for name, cells in copy.columns.items()}
    known = {name: values for name, values in known.items() if any(values)}
    if key(column) not in known:
        hint = suggestion(key(column), known) if known else ""
        raise UserError(
            f"cv.hold_out is {column}, and {copy.path} has no such column. {hint} If your table has it, repeat "
            "`asc-dist prepare`."
        )
    values = known[key(column)]
    spellings = defaultdict(set)
    for value in filter(None, set(values)):
        spellings[key(value)].add(value)
    if alike := next((names for names in spellings.values() if len(names) > 1), None):
        raise UserError(f"The column {column} has {listing(sorted(alike))}. Spell them alike, and repeat `prepare`.")
    return values
