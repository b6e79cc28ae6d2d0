"""The optimiser and its schedule."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import nn

from asc_dist.engine.muon import Muon
from asc_dist.models.backbone import Backbone
from asc_dist.recipe.schema import Train

AUTO_SCALE, AUTO_MOST = 2000, 300


def make_optimiser(network: nn.Module, settings: Train, *, capturable: bool = False) -> torch.optim.Optimizer:
    """Each group's `share` is that of the schedule's learning rate which it gets."""
    pretrained = set(network.encoder.parameters()) if isinstance(network, Backbone) else set()
    alike = defaultdict(list)
    for parameter in network.parameters():
        if parameter.requires_grad:
            decay = settings.weight_decay if parameter.ndim > 1 or settings.optimiser == "sgd" else 0.0
            alike[decay, settings.backbone_rate if parameter in pretrained else 1].append(parameter)
    groups = [{"params": each, "weight_decay": decay, "share": share} for (decay, share), each in alike.items()]
    rate, fused = settings.learning_rate, not next(network.parameters()).is_meta
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, rate, settings.momentum, nesterov=settings.momentum > 0, fused=fused)
    kind = Muon if settings.optimiser == "muon" else torch.optim.AdamW
    return kind(groups, rate, betas=(settings.momentum, 0.999), fused=fused, capturable=capturable)


@dataclass(frozen=True)
class Schedule:
    """A function of the step, so it has no state to save and can't run faster on more processes."""

    settings: Train
    per_epoch: int

    @property
    def epochs(self) -> int:
        """If automatic, eight times the clips get half the epochs: 200 for 1,000 clips, and 83 for 14,000.

        Muon needs half as many.
        """
        if self.settings.epochs != "auto":
            return self.settings.epochs
        epochs = min(round(AUTO_SCALE / math.cbrt(self.per_epoch * self.settings.batch_size)), AUTO_MOST)
        return math.ceil(epochs / 2) if self.settings.optimiser == "muon" else epochs

    @property
    def steps(self) -> int:
        return self.epochs * self.per_epoch

    def learning_rate(self, step: int) -> float:
        """For the step that follows `step` earlier ones."""
        settings, warmup = self.settings, int(self.settings.warmup * self.steps)
        if step < warmup:
            return settings.learning_rate * (step + 1) / warmup
        periods = max(1, round(self.epochs / settings.period_epochs)) if settings.schedule == "restarts" else 1
        phase = (step - warmup) * periods % (self.steps - warmup) / (self.steps - warmup)
        floor = min(settings.final_learning_rate, settings.learning_rate)
        return floor + (settings.learning_rate - floor) * (1 + math.cos(math.pi * phase)) / 2
