"""The checks of a recipe before training, for every way to start it. Without torch, so a job is checked quickly."""

from pathlib import Path

from asc_dist.errors import UserError
from asc_dist.recipe.schema import Recipe
from asc_dist.system.imports import require_extra, users_own

LEAST_CPU_SHARE = 4


def check_recipe(recipe: Recipe, processes: int, *, on_gpus: bool, imports: bool = True) -> None:
    """`imports` is false where training will run in another environment than this one."""
    _check_share(recipe.train.batch_size, processes, on_gpus)
    if (folder := recipe.augment.microphone_folder) and not Path(folder).expanduser().is_dir():
        raise UserError(f"augment.microphone_folder is {folder}, which is no folder. Correct it, or leave it out.")
    if imports:
        for tracker in recipe.train.trackers:
            require_extra(tracker, tracker)
        for reference in [*recipe.augment.extra, *([recipe.model.name] if recipe.model.is_users_own else [])]:
            users_own(reference)


def _check_share(batch_size: int, processes: int, on_gpus: bool) -> None:
    if batch_size % processes:
        raise UserError(f"{processes} processes can't share train.batch_size = {batch_size} evenly. Change either.")
    if not on_gpus and processes > 1 and batch_size // processes < LEAST_CPU_SHARE:
        raise UserError(
            f"{processes} processes would hold {batch_size // processes} clip(s) each, too few for batch norm, which "
            f"CPUs can't synchronise. Use fewer processes, or a batch of {LEAST_CPU_SHARE * processes} or more."
        )
