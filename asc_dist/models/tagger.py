"""The audio tagger of Akiyama and Sato (DCASE 2019, task 2)."""

import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.models.base import Network
from asc_dist.models.cpu.fused import leaky_relu
from asc_dist.models.residual import ConvNorm, residual_stages


class Tagger(Network):
    """A ResNet-34 with a global maximum, so crops of any size. The embedding is 16 * `width` wide."""

    def __init__(self, classes: int, bands: int, frames: int, width: int = 64, dropout: float = 0.2) -> None:
        super().__init__()
        self.stem = ConvNorm(1, width, 7, (2, 2))
        stages = ((3, width, (1, 1)), (4, 2 * width, (2, 2)), (6, 4 * width, (2, 2)), (3, 8 * width, (2, 2)))
        self.blocks = residual_stages(width, stages, slope=0, se=False)
        self.hidden = nn.Sequential(
            nn.Linear(8 * width, 16 * width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(16 * width, 16 * width),
            nn.ReLU(),
            nn.Dropout(dropout),
        )
        self.head = nn.Linear(16 * width, classes)

    def embed(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        # ReLU commutes with pooling, and after it has a quarter of the values to pass over.
        x = leaky_relu(F.max_pool2d(self.stem(crops), 3, 2, 1), slope=0)
        # Not `amax`: compiled in bfloat16, its backward pass finds no value equal to the maximum, and gives NaN.
        return self.hidden(self.blocks(x).flatten(2).max(2).values)
