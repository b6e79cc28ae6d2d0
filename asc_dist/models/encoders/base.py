"""What a backbone needs of a pretrained network, whichever library it comes from."""

from typing import Any

import torch
from torch import Tensor, nn

from asc_dist.recipe.schema import Features

VARIANCE_FLOOR = 1e-6  # keeps the gradient finite where a unit is constant


class Encoder(nn.Module):
    """(batch, 1, bands, frames) -> (batch, size)."""

    size: int
    about: dict[str, Any]  # JSON from which it is built again offline, with its `name`, `revision` and `licence`

    def features(self, asked: Features) -> Features:
        """The front end that it needs, given the recipe's."""
        return asked


def kept(count: int, depth: float) -> int:
    """How many of a network's stages or layers are used."""
    return max(1, round(count * depth))


def over_time(values: Tensor, dim: int) -> Tensor:
    """The mean and the deviation along `dim`, side by side in dimension 1."""
    values = values.float()
    mean = values.mean(dim, keepdim=True)
    return torch.cat([mean.squeeze(dim), ((values - mean).square().mean(dim) + VARIANCE_FLOOR).sqrt()], 1)
