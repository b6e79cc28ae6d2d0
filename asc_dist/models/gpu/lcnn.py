"""The LCNN's stem and blocks, put together from the kernels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from asc_dist.models.gpu.batch_norm import batch_norm
from asc_dist.models.gpu.cbam import attend
from asc_dist.models.gpu.maxout import mix, stem


@torch.compiler.disable
def feature_maps(network: Any, crops: Tensor) -> Tensor:
    """`network.blocks(network.stem(crops))`."""
    kind = crops.device.type
    x = stem(
        network.stem, crops[:, 0], torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else crops.dtype
    )
    for block in network.blocks:
        x = batch_norm(block.mix_norm, mix(block.mix, x)).permute(0, 3, 1, 2)
        wide = F.conv2d(x, block.conv.weight, padding=1).permute(0, 2, 3, 1).contiguous()
        x = batch_norm(block.norm, attend(wide, block.conv.bias, block.cbam, pool=block.pool))
    return x.permute(0, 3, 1, 2)
