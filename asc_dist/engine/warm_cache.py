"""Computes what folds need before any of them trains."""

from collections.abc import Sequence

import torch

from asc_dist.engine import hardware
from asc_dist.engine.setup import FoldSetup
from asc_dist.runs.folder import FoldFolder


def warm_cache(folds: Sequence[FoldFolder]) -> None:
    """Compute the folds' features, and find any fault in their models and taggers, before the first one trains."""
    for fold in folds:
        with fold.recording_errors():
            # Only a tagger gains from a GPU. Otherwise this process would hold one that a fold is about to need.
            FoldSetup.of(fold, hardware.default_torch_device() if fold.recipe().model.tagger else torch.device("cpu"))
