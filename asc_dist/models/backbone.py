"""A pretrained network under a linear head."""

from collections import OrderedDict
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from asc_dist.models.base import Network
from asc_dist.models.encoders.base import Encoder
from asc_dist.models.pretrained import weights_digest

DEVIATION_FLOOR = 0.05  # of the mean deviation, so that a unit which hardly ever fires is not blown up


class Backbone(Network):
    def __init__(self, classes: int, encoder: Encoder, freeze: float = 0.0, dropout: float = 0.0) -> None:
        """`freeze` is the share of the encoder's layers, from its input on, that don't learn."""
        super().__init__()
        self.encoder, self.is_frozen = encoder, freeze == 1
        self.standardise = (_FixedNorm if self.is_frozen else nn.BatchNorm1d)(encoder.size, affine=False)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(encoder.size, classes)
        # From zero, the head's first gradients can't scramble what the encoder knows.
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        layers = [layer for layer in encoder.modules() if list(layer.parameters(recurse=False))]
        self._frozen_layers = layers[: round(freeze * len(layers))]
        for layer in self._frozen_layers:
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(False)

    @cached_property
    def digest(self) -> str:
        """Of a frozen encoder's weights."""
        return weights_digest(self.encoder.state_dict().values())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._frozen_layers:
            layer.training = False  # or batch norm's statistics would go on changing
        return self

    def embed(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        return self.dropout(self.standardise(self.encoder(crops)))

    def learning_part(self) -> nn.Module:
        if not self.is_frozen:
            return self
        return nn.Sequential(OrderedDict((name, part) for name, part in self.named_children() if name != "encoder"))

    def set_statistics(self, outputs: Tensor) -> None:
        """Standardise the encoder's output as these examples of it, (crops, size), would be."""
        mean = outputs.mean(0)
        deviation = (outputs - mean).square().mean(0).sqrt()
        self.standardise.get_buffer("running_mean").copy_(mean)
        self.standardise.get_buffer("running_var").copy_((deviation + DEVIATION_FLOOR * deviation.mean()).square())

    def freeze_unused(self, crops: Tensor) -> None:
        """Pretraining leaves weights that no output depends on, and DDP would wait for their gradients."""
        if parameters := [parameter for parameter in self.encoder.parameters() if parameter.requires_grad]:
            output = self.encoder(crops).sum()
            found = torch.autograd.grad(output, parameters, allow_unused=True) if output.requires_grad else None
            for parameter, gradient in zip(parameters, found or [None] * len(parameters)):
                parameter.requires_grad_(gradient is not None)


class _FixedNorm(nn.BatchNorm1d):
    """Its statistics are set once. It has batch norm's tensors, so that fine-tuning can start from a probe."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)
