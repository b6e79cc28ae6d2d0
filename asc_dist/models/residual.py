"""The parts of a ResNet, shared by the baseline and the tagger."""

from collections.abc import Iterable

import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.models.cpu.fused import batch_norm, leaky_relu
from asc_dist.models.layers import SqueezeExcitation, convolve_patches

Stride = tuple[int, int]
VECTOR_CHANNELS = 16


class ConvNorm(nn.Sequential):
    """A convolution that keeps the map's size, but for its stride, and a batch norm."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: Stride = (1, 1)) -> None:
        super().__init__(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        conv, norm = self
        assert isinstance(conv, nn.Conv2d)
        if x.is_cpu and conv.in_channels == 1:
            x = convolve_patches(F.pad(x, [conv.kernel_size[0] // 2] * 4), conv.weight, conv.stride)
        elif conv.kernel_size == (1, 1) and conv.stride != (1, 1) and conv.in_channels < VECTOR_CHANNELS:
            # With a stride and less than a vector of channels, oneDNN's backward pass writes outside its buffer.
            x = F.conv2d(x[:, :, :: conv.stride[0], :: conv.stride[1]], conv.weight)
        elif x.shape[3] < conv.stride[1]:
            # On a map narrower than the stride, oneDNN's bfloat16 weight gradient reads memory that it never wrote.
            x = conv(F.pad(x, (0, conv.stride[1] - x.shape[3])))
        else:
            x = conv(x)
        return batch_norm(norm, x)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: Stride, slope: float, *, se: bool) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3)
        self.se = SqueezeExcitation(outputs) if se else nn.Identity()
        self.shortcut = nn.Identity() if inputs == outputs else ConvNorm(inputs, outputs, 1, stride)
        self.slope = slope

    def forward(self, x: Tensor) -> Tensor:
        branch = self.se(self.second(leaky_relu(self.first(x), self.slope)))
        return leaky_relu(branch, self.slope, self.shortcut(x))


def residual_stages(inputs: int, stages: Iterable[tuple[int, int, Stride]], slope: float, *, se: bool) -> nn.Sequential:
    """Each stage is (blocks, channels, the stride of its first block). `slope` is the Leaky ReLU's."""
    blocks = nn.Sequential()
    for count, outputs, stride in stages:
        for index in range(count):
            blocks.append(Residual(inputs, outputs, (1, 1) if index else stride, slope, se=se))
            inputs = outputs
    return blocks
