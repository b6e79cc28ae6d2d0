"""Learning curves and early stopping, on locations held out from the training side."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from asc_dist.engine.pruning import Pruner
from asc_dist.system.tensor_file import Tensors


@dataclass
class Validation:
    measure: Callable[[Tensors], dict[str, Any]] | None = None  # weights -> metrics; None without validation clips
    patience: int = 0
    pruner: Pruner | None = None  # in a trial of a study
    best_loss: float = math.inf
    best_weights: Tensors = field(default_factory=dict)
    epochs_since_best: int = 0

    def ends_training(self, step: int) -> bool:
        return 0 < self.patience <= self.epochs_since_best or bool(self.pruner and self.pruner.has_pruned(step))

    def end_epoch(self, step: int, weights: Callable[[], Tensors]) -> dict[str, float]:
        """The figures for the log."""
        is_check = self.pruner and step in self.pruner.steps
        # A trial has so many validation clips that a whole learning curve would take much of its time.
        if self.measure is None or (self.pruner and not is_check and not self.patience):
            return {}
        metrics = self.measure(weights())
        if self.pruner and is_check:
            self.pruner.judge(step, metrics)
        self.epochs_since_best += 1
        if self.patience and metrics["log_loss"] < self.best_loss:
            self.best_loss, self.epochs_since_best = metrics["log_loss"], 0
            self.best_weights = {name: tensor.clone() for name, tensor in weights().items()}
        return {"validation_accuracy": metrics["accuracy"], "validation_loss": metrics["log_loss"]}
