"""Which clips a recipe trains on, validates on and tests in each fold."""

from collections.abc import Sequence
from dataclasses import dataclass

from asc_dist.data.copy import Copy
from asc_dist.data.folds import hold_out, make_folds
from asc_dist.errors import UserError, listing
from asc_dist.recipe.schema import Recipe


@dataclass(frozen=True)
class Split:
    number: int
    train: list[int]
    validation: list[int]
    test: dict[int, int]  # each clip that the fold scores as unseen -> the fold whose test set holds it


def splits_of(copy: Copy, recipe: Recipe, numbers: Sequence[int] = ()) -> list[Split]:
    """Of the folds named, or of all."""
    folds = {fold.number: fold for fold in make_folds(copy.clips, recipe.cv.folds, recipe.cv.hold_out_official_test)}
    if unknown := [number for number in numbers if number not in folds]:
        raise UserError(f"There is no fold {unknown[0]}. The folds of {copy.path} are {listing(folds)}.")
    official = [i for i, clip in enumerate(copy.clips) if clip.split == "test"]
    if recipe.cv.hold_out_official_test and (1 not in folds or folds[1].test != official):
        raise UserError(f"cv.hold_out_official_test is set, but {copy.path} has no official test set.")
    result = []
    for fold in (folds[number] for number in sorted(set(numbers or folds))):
        train, validation = hold_out(copy.clips, fold.train, recipe.data.validation)
        if len(train) < recipe.train.batch_size:
            raise UserError(
                f"Fold {fold.number} has {len(train)} training clips, fewer than one batch of "
                f"{recipe.train.batch_size}. Add clips, or use --set train.batch_size={max(2, len(train) // 2)}"
            )
        tested = dict.fromkeys(official if recipe.cv.hold_out_official_test else [], 1)
        result.append(Split(fold.number, train, validation, tested | dict.fromkeys(fold.test, fold.number)))
    return result
