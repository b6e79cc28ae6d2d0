"""The light CNN of the paper's Table 1."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.models.base import Network
from asc_dist.models.cpu.fused import (
    average,
    batch_norm,
    gate_channels,
    gate_positions,
    max_feature_map,
    max_pool,
    peak,
    pool_channels,
)
from asc_dist.models.cpu.maxout import maxout
from asc_dist.models.cpu.operators import usable
from asc_dist.models.layers import SqueezeExcitation, bottleneck

Attention = Literal["cbam", "se", "both", "none"]
MOST_KERNEL_VALUES = 2**31 // 64


class Stem(nn.Conv2d):
    """Conv_1, MFM_1 and MaxPool_1: (batch, 1, bands, frames) -> (batch, 32, (bands - 4) / 2, (frames + 12) / 2)."""

    bias: Tensor

    def __init__(self) -> None:
        super().__init__(1, 64, (7, 3), padding=(1, 7))

    def forward(self, crops: Tensor) -> Tensor:
        if not usable(crops) or crops.requires_grad or crops.shape[2] % 2:
            return max_pool(max_feature_map(super().forward(crops)))
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else crops.dtype
        # A position beyond an odd number of frames sees only padding, and so ties with the one before it.
        padded = F.pad(crops[:, 0].to(dtype), (7, 7 + crops.shape[3] % 2, 1, 1))
        if not torch.is_grad_enabled() and not torch.compiler.is_dynamo_compiling() and dtype == torch.float32:
            return self._without_gradients(padded)
        # A pooled value is the largest of eight (four positions, two MFM halves), all within one 8 x 4 window. So the
        # kernel is placed at each position of that window, in the order in which pooling breaks ties.
        weight = torch.cat([F.pad(self.weight, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)]).to(dtype)
        windows = padded.unfold(1, 8, 2).unfold(2, 4, 2)
        patches = windows.permute(0, 3, 4, 1, 2).reshape(len(crops), 32, -1)
        bias = self.bias.repeat(4).view(8, 32).to(dtype)
        pooled, _ = maxout(patches, weight.reshape(8, 32, 32), bias, weight.requires_grad or bias.requires_grad)
        return pooled.unflatten(1, windows.shape[1:3]).permute(0, 3, 1, 2)

    def _without_gradients(self, padded: Tensor) -> Tensor:
        """No winner has to be remembered. A window's bands are its channels, over which oneDNN vectorises."""
        columns = padded.unfold(1, 7, 1).contiguous().permute(0, 3, 1, 2)
        kernels, pooled = self.weight.transpose(1, 2).contiguous(memory_format=torch.channels_last), []
        for crop in columns.split(1):  # so that the candidates stay in the cache
            bands = F.conv2d(crop, kernels, self.bias)[0].permute(1, 2, 0)
            pooled.append(torch.maximum(bands[0::2], bands[1::2]).reshape(len(bands) // 2, -1, 4, 32).amax(2))
        return torch.stack(pooled).permute(0, 3, 1, 2)


class CBAM(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mlp = bottleneck(channels, bias=True)
        self.conv = nn.Conv2d(2, 1, 7, padding=3, bias=False)
        self.norm = nn.BatchNorm2d(1)

    def forward(self, x: Tensor) -> Tensor:
        x = gate_channels(x, self.mlp(torch.stack([average(x), peak(x)])).sum(0))
        return gate_positions(x, self.norm(self.conv(pool_channels(x))))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, attention: Attention, *, pool: bool, norm: bool) -> None:
        super().__init__()
        self.mix = nn.Conv2d(inputs, 2 * inputs, 1)
        self.mix_norm = nn.BatchNorm2d(inputs)
        self.conv = nn.Conv2d(inputs, 2 * outputs, 3, padding=1)
        self.se = SqueezeExcitation(outputs) if attention in ("se", "both") else nn.Identity()
        self.cbam = CBAM(outputs) if attention in ("cbam", "both") else nn.Identity()
        self.pool = pool
        self.norm = nn.BatchNorm2d(outputs) if norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = batch_norm(self.mix_norm, max_feature_map(self.mix(x)))
        x = max_feature_map(self.conv(x))
        attended = self.cbam(self.se(x))
        return batch_norm(self.norm, (max_pool(attended) if self.pool else attended).to(x.dtype))


class LCNN(Network):
    def __init__(
        self, classes: int, bands: int, frames: int, attention: Attention = "cbam", dropout: float = 0.5
    ) -> None:
        super().__init__()
        if bands < 5 or frames < 1:
            raise ValueError(f"the LCNN needs at least 5 bands and 1 frame, not {bands} and {frames}")
        self.attention = attention
        self.stem = Stem()
        self.blocks = nn.Sequential(
            Block(32, 48, attention, pool=True, norm=True),
            Block(48, 64, attention, pool=True, norm=False),
            Block(64, 32, attention, pool=False, norm=True),
            Block(32, 32, attention, pool=True, norm=False),
        )
        self.dropout = nn.Dropout(dropout)
        self.hidden = nn.Linear(32 * math.ceil((bands - 4) / 16) * math.ceil((frames + 12) / 16), 160)
        self.head = nn.Linear(80, classes)

    def embed(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        if self._has_kernels(crops):
            from asc_dist.models.gpu.lcnn import feature_maps  # it imports Triton

            x = feature_maps(self, crops)
        else:
            x = self.blocks(self.stem(crops))
        return max_feature_map(self.hidden(self.dropout(x.flatten(1))))

    def _has_kernels(self, crops: Tensor) -> bool:
        """They need what the compiler needs, so they come and go with it. Their offsets have 32 bits."""
        plain_norms = self.training and type(self.blocks[0].mix_norm) is nn.BatchNorm2d
        usual = self.attention == "cbam" and plain_norms and not crops.requires_grad
        return crops.is_cuda and torch.compiler.is_dynamo_compiling() and usual and crops.numel() < MOST_KERNEL_VALUES
