"""A network's size and arithmetic, counted as DCASE's low-complexity task counts them. The front end is left out."""

from typing import NamedTuple

import torch
from torch import nn

from asc_dist import models
from asc_dist.errors import UserError
from asc_dist.models import encoders
from asc_dist.models.backbone import Backbone
from asc_dist.recipe.schema import Budget, Features, Model, network_keys

PARAMETER_BYTES = 2  # as 16-bit floats, like the challenge's baseline


class Size(NamedTuple):
    parameters: int
    multiply_adds: int | None  # of the convolutions and matrix products for one crop
    crop_seconds: float
    multiply_adds_per_second: int | None = None  # by the challenge's count

    @property
    def bytes(self) -> int:
        return PARAMETER_BYTES * self.parameters


def measure(network: nn.Module, features: Features, tagger_size: int | None = None) -> Size:
    """A second costs its share of a crop. With crops of 1 s, that is the challenge's figure."""
    from torch.utils.flop_counter import FlopCounterMode  # it imports Triton

    parameters = list(network.parameters())
    inputs = [(1, 1, features.bands, features.crop_frames), *([(1, tagger_size)] if tagger_size else [])]
    place = parameters[0].device if parameters else None
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network.eval().requires_grad_(False)(*(torch.zeros(shape, device=place) for shape in inputs))
    products = counter.get_total_flops() // 2
    # The challenge counts each parameter of a normalisation once, whatever the size of its input.
    norms = (layer for layer in network.modules() if "Norm" in type(layer).__name__)
    scaling = sum(parameter.numel() for layer in norms for parameter in layer.parameters(recurse=False))
    per_second = round((products + scaling) / features.crop_seconds)
    return Size(sum(parameter.numel() for parameter in parameters), products, features.crop_seconds, per_second)


def size_for(model: Model, features: Features, classes: int, tagger_size: int | None = None) -> Size:
    """Of the network that these settings would build, without any frozen tagger."""
    with torch.random.fork_rng([]):
        if model.backbone:
            encoder = encoders.pretrained(model)
            return measure(Backbone(classes, encoder), encoder.features(features))
        # On a CPU our first layers are restated for speed, with more arithmetic. Others' code may need real values.
        with torch.device("cpu" if model.is_users_own else "meta"):
            network = models.build(model, classes, features.bands, features.crop_frames, tagger_size)
            return measure(network, features, tagger_size)


def check_budget(budget: Budget, model: Model, features: Features, classes: int) -> Size:
    if model.tagger:
        raise UserError("A budget can't count model.tagger. Leave out the budget, or distil with train.teacher.")
    size = size_for(model, features, classes)
    for key, unit, needed, most in (
        ("bytes", "bytes", size.bytes, budget.bytes),
        ("multiply_adds", "multiply-adds a second", size.multiply_adds_per_second or 0, budget.multiply_adds),
    ):
        if most and needed > most:
            smaller = "Lower model.width" if "width" in network_keys(model.name) else "Choose a smaller network"
            raise UserError(
                f"With {classes:,} classes, {model.name} takes {needed:,} {unit}, and budget.{key} is {most:,}. "
                f"{smaller}, or raise the budget."
            )
    return size
