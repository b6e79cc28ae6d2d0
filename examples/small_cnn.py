"""A network and an augmentation of your own. small-cnn.toml names them both."""

import torch
from numpy.random import Generator
from torch import Tensor, nn

from asc_dist.models import Network


class SmallCNN(Network):
    """Gets the number of classes and the crop's size, then whatever the recipe has in `model.options`."""

    def __init__(self, classes: int, bands: int, frames: int, width: int = 16, layers: int = 3) -> None:
        super().__init__()
        self.layers, inputs = nn.Sequential(), 1
        for outputs in (width * 2**layer for layer in range(layers)):
            self.layers.extend([nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()])
            inputs, bands = outputs, (bands + 1) // 2
        self.hidden = nn.Linear(inputs * bands, 64)
        self.head = nn.Linear(64, classes)

    def embed(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        """(batch, 1, bands, frames) -> (batch, 64), from which `head` or an ensemble's SVMs tell the class."""
        return self.hidden(self.layers(crops).mean(3).flatten(1)).relu()


def tilt(crops: Tensor, random: Generator) -> Tensor:
    """Make each crop brighter or duller: (batch, bands, frames) -> the same.

    Drawing from `random` keeps a batch the same after a resume and with any number of processes.
    """
    slopes = torch.as_tensor(random.normal(0, 0.3, (len(crops), 1, 1)), dtype=crops.dtype, device=crops.device)
    return crops + slopes * torch.linspace(-1, 1, crops.shape[1], device=crops.device)[:, None]
