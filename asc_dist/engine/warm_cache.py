"""Computes what folds need before any of them trains."""

from collections.abc import Sequence

from asc_dist.data.copy import Copy
from asc_dist.engine import cache, hardware
from asc_dist.engine.earlier_models import check_pretrained
from asc_dist.engine.setup import FoldSetup
from asc_dist.runs.folder import FoldFolder


def warm_cache(folds: Sequence[FoldFolder], *, taggers: bool = True) -> None:
    """Also finds any fault in the folds' models. Only `taggers`, with frozen backbones and teachers, need a GPU.

    Without, the first fold that needs one runs it.
    """
    for fold in folds:
        with fold.recording_errors():
            recipe = fold.recipe()
            if recipe.has_cached_network and not taggers:
                copy = Copy(fold.origin()["data"], fold.origin()["fingerprint"])
                check_pretrained(recipe, copy, [fold.number])
                cache.spectrograms(copy, recipe.features)
            else:
                on_gpu = recipe.has_cached_network and hardware.training_gpus()
                FoldSetup.of(fold, hardware.default_torch_device() if on_gpu else hardware.CPU)
