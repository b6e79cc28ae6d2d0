"""The checks of a recipe before training, for every way to start it. Without torch, so a job is checked quickly."""

from pathlib import Path

from asc_dist.errors import UserError
from asc_dist.recipe.schema import Recipe, Train
from asc_dist.system.imports import require_extra, users_own

LEAST_FOR_BATCH_NORM = 4


def check_recipe(recipe: Recipe, processes: int, *, on_gpus: bool, imports: bool = True) -> None:
    """`imports` is false where training will run in another environment than this one."""
    _check_share(recipe.train, processes, on_gpus)
    if (folder := recipe.augment.microphone_folder) and not Path(folder).expanduser().is_dir():
        raise UserError(f"augment.microphone_folder is {folder}, which is no folder. Correct it, or leave it out.")
    if recipe.train.teacher and recipe.model.is_frozen:
        raise UserError("A frozen backbone's head has nothing to gain from train.teacher. Lower model.freeze.")
    if imports:
        for tracker in recipe.train.trackers:
            require_extra(tracker, tracker)
        for reference in recipe.own_code():
            users_own(reference)


def _check_share(settings: Train, processes: int, on_gpus: bool) -> None:
    size, parts = settings.batch_size, processes * settings.accumulate
    who = f"{processes} process(es)" + (f" with train.accumulate = {settings.accumulate}" * (settings.accumulate > 1))
    if size % parts:
        raise UserError(f"{who} can't share train.batch_size = {size} evenly. Change one of them.")
    normalised_together = size // (settings.accumulate if on_gpus else parts)  # only GPUs synchronise batch norm
    if normalised_together < min(LEAST_FOR_BATCH_NORM, size):
        raise UserError(
            f"{who} would hold {size // parts} clip(s) at a time, too few for batch norm. "
            f"Use fewer, or a batch of {LEAST_FOR_BATCH_NORM * parts} or more."
        )
