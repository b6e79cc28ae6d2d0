"""Which clips a recipe trains on, validates on and tests in each fold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from asc_dist.data.clip import Clip, location_hash
from asc_dist.data.copy import Copy
from asc_dist.data.folds import Fold, apart, hold_out, make_folds, take_share
from asc_dist.data.hold_outs import folds_by
from asc_dist.data.seen import has_seen, seen_hashes_of
from asc_dist.errors import UserError, listing, suggestion
from asc_dist.recipe.schema import PAPERS_DATA, Recipe

TRIAL_VALIDATION = 0.3


@dataclass(frozen=True)
class Split:
    number: int
    train: list[int]
    validation: list[int]
    test: dict[int, int]  # each clip that the fold scores as unseen -> the fold whose test set holds it
    title: str = ""  # unless it is known by its number


def splits_of(copy: Copy, recipe: Recipe, numbers: Sequence[int] = ()) -> list[Split]:
    """Of the folds named, or of all."""
    official, settings = _held_out_test_set(copy, recipe), recipe.cv
    folds = {fold.number: fold for fold in _folds(copy, recipe, bool(official))}
    if unknown := [number for number in numbers if number not in folds]:
        raise UserError(f"There is no fold {unknown[0]}. The folds of {copy.path} are {listing(folds)}.")
    # A table's own folds take no notice of its split.
    hashes = seen_hashes_of(copy.clips[i] for i in official)
    barred = {i for i, clip in enumerate(copy.clips) if hashes and has_seen(hashes, clip)}
    barred |= _of_devices(copy, settings.unseen_devices)
    first_tested = {i: number for number in sorted(folds, reverse=True) for i in folds[number].test}
    # Every fold scores the official test set, unless that would bring back the device or city that another leaves out.
    shared = official if settings.purpose == "test" and not settings.hold_out else []
    tested = {i: first_tested.get(i, min(folds)) for i in shared}
    result = []
    for fold in (folds[number] for number in sorted(set(numbers or folds))):
        share = recipe.data.validation or TRIAL_VALIDATION * (settings.purpose == "trial")
        train, validation = hold_out(copy.clips, [i for i in fold.train if i not in barred], share)
        train = take_share(copy.clips, train, recipe.data.share)
        if len(train) < recipe.train.batch_size and not recipe.model.is_frozen:  # a head has no batch norm to suffer
            raise UserError(
                f"Fold {fold.number} has {len(train)} training clips, fewer than one batch of "
                f"{recipe.train.batch_size}. Add clips, or use --set train.batch_size={max(2, len(train) // 2)}"
            )
        test = tested | dict.fromkeys(validation if settings.purpose == "trial" else fold.test, fold.number)
        split = Split(fold.number, train, validation, test, fold.title)
        result.append(_without_tuning_locations(copy, recipe, split, barred))
    return result


def location_hashes(clips: Iterable[Clip]) -> list[str]:
    """What `cv.tuned_on` lists."""
    return sorted(set(map(location_hash, clips)))


def _folds(copy: Copy, recipe: Recipe, hold_out_official_test: bool) -> list[Fold]:
    settings = recipe.cv
    if settings.purpose == "final":
        return [Fold(1, list(range(len(copy.clips))), [], "all data")]
    if settings.hold_out:
        folds = folds_by(copy, settings.hold_out)
    else:
        folds = make_folds(copy.clips, settings.folds, hold_out_official_test)
    return [Fold(1, folds[0].train, [], "trial")] if settings.purpose == "trial" else folds


def _of_devices(copy: Copy, names: Sequence[str]) -> set[int]:
    known = sorted({clip.device for clip in copy.clips if clip.device})
    if unknown := [name for name in names if name not in known]:
        hint = suggestion(unknown[0], known) if known else "It names no devices: prepare it with --device-column."
        raise UserError(f"cv.unseen_devices has {unknown[0]}, which is no device of {copy.path}. {hint}")
    return {i for i, clip in enumerate(copy.clips) if clip.device in names}


def _without_tuning_locations(copy: Copy, recipe: Recipe, split: Split, barred: set[int]) -> Split:
    """Locations that chose the settings would flatter them. They can still be trained on."""
    tuned_on = set(recipe.cv.tuned_on)
    if recipe.cv.purpose != "test" or not tuned_on:
        return split
    test = {i: fold for i, fold in split.test.items() if location_hash(copy.clips[i]) not in tuned_on}
    if split.number not in test.values():
        raise UserError(
            f"Every test clip of fold {split.number} helped to choose these settings (cv.tuned_on), so it has no fair "
            "score. Choose the other folds with --fold, or use fewer folds."
        )
    freed = [] if recipe.cv.hold_out or recipe.data.share < 1 else sorted(split.test.keys() - test.keys() - barred)
    return replace(split, train=sorted([*split.train, *apart(copy.clips, freed, list(test))]), test=test)


def is_on(safeguard: bool | Literal["auto"], copy: Copy) -> bool:
    """By default a safeguard is off only for DCASE2020, where the papers' protocol holds."""
    return copy.name != PAPERS_DATA if safeguard == "auto" else safeguard


def _held_out_test_set(copy: Copy, recipe: Recipe) -> list[int]:
    """The clips that no fold trains on."""
    official = [i for i, clip in enumerate(copy.clips) if clip.split == "test"]
    if recipe.cv.hold_out_official_test is True and not official:
        raise UserError(f"cv.hold_out_official_test is set, but {copy.path} has no official test set.")
    return official if is_on(recipe.cv.hold_out_official_test, copy) or recipe.cv.purpose == "trial" else []
