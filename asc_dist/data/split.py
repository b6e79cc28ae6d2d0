"""Which clips a recipe trains on, validates on and tests in each fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from asc_dist.data.copy import Copy
from asc_dist.data.folds import hold_out, make_folds
from asc_dist.data.seen import has_seen, seen_hashes_of
from asc_dist.errors import UserError, listing
from asc_dist.recipe.schema import PAPERS_DATA, Recipe


@dataclass(frozen=True)
class Split:
    number: int
    train: list[int]
    validation: list[int]
    test: dict[int, int]  # each clip that the fold scores as unseen -> the fold whose test set holds it


def splits_of(copy: Copy, recipe: Recipe, numbers: Sequence[int] = ()) -> list[Split]:
    """Of the folds named, or of all."""
    official = _held_out_test_set(copy, recipe)
    folds = {fold.number: fold for fold in make_folds(copy.clips, recipe.cv.folds, bool(official))}
    if unknown := [number for number in numbers if number not in folds]:
        raise UserError(f"There is no fold {unknown[0]}. The folds of {copy.path} are {listing(folds)}.")
    # A table's own folds take no notice of its split.
    hashes = seen_hashes_of(copy.clips[i] for i in official)
    barred = {i for i, clip in enumerate(copy.clips) if hashes and has_seen(hashes, clip)}
    first_tested = {i: number for number in sorted(folds, reverse=True) for i in folds[number].test}
    tested = {i: first_tested.get(i, min(folds)) for i in official}
    result = []
    for fold in (folds[number] for number in sorted(set(numbers or folds))):
        train, validation = hold_out(copy.clips, [i for i in fold.train if i not in barred], recipe.data.validation)
        if len(train) < recipe.train.batch_size:
            raise UserError(
                f"Fold {fold.number} has {len(train)} training clips, fewer than one batch of "
                f"{recipe.train.batch_size}. Add clips, or use --set train.batch_size={max(2, len(train) // 2)}"
            )
        result.append(Split(fold.number, train, validation, tested | dict.fromkeys(fold.test, fold.number)))
    return result


def is_on(safeguard: bool | Literal["auto"], copy: Copy) -> bool:
    """By default a safeguard is off only for DCASE2020, where the papers' protocol holds."""
    return copy.name != PAPERS_DATA if safeguard == "auto" else safeguard


def _held_out_test_set(copy: Copy, recipe: Recipe) -> list[int]:
    """The clips that no fold trains on."""
    official = [i for i, clip in enumerate(copy.clips) if clip.split == "test"]
    if recipe.cv.hold_out_official_test is True and not official:
        raise UserError(f"cv.hold_out_official_test is set, but {copy.path} has no official test set.")
    return official if is_on(recipe.cv.hold_out_official_test, copy) else []
