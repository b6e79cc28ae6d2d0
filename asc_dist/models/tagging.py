"""The tagging-guided dual attention network of the technical report's section 4."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.models.se_resnet import STAGES, WIDTH, SEResNet

# The report gives only a total parameter count; this width puts the attention in the middle of what that leaves.
PROJECTION = 192


class TaggingNet(SEResNet):
    """An SE-ResNet whose last feature map is weighted, by position and by channel, from a tagger's hidden layer."""

    def __init__(self, classes: int, bands: int, frames: int, tagger_size: int) -> None:
        super().__init__(classes, bands, frames)
        for _, _, (band_stride, frame_stride) in STAGES:
            bands, frames = math.ceil(bands / band_stride), math.ceil(frames / frame_stride)
        self.project = nn.Linear(tagger_size, PROJECTION)
        self.position = nn.Linear(PROJECTION, bands * frames)
        self.channel = nn.Linear(PROJECTION, WIDTH)

    def features(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        """(batch, 1, bands, frames) and (batch, tagger_size) -> (batch, 64, bands / 15, frames / 30)."""
        x = super().features(crops)
        tags = F.leaky_relu(self.project(*tagger_embedding))
        position = self.position(tags).sigmoid().unflatten(1, (1, *x.shape[2:]))
        channel = self.channel(tags).sigmoid()[:, :, None, None]
        return x * (position + channel)
