"""The front end as an export holds it. The graph builds its large constants, which the runtime computes as it loads."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.features.frontend import FrontEnd
from asc_dist.recipe.schema import Features


def fourier_angles(steps: Tensor, size: int) -> Tensor:
    """The angles of -`steps` / `size` of a turn. Whole turns go first, in integers, so float32 is exact enough."""
    return ((steps + size // 2) % size - size // 2).float() * (-2 * math.pi / size)


class PackedFilters(nn.Module):
    """A filter bank, (bins, bands), without its zeros: each band is one short run of bins."""

    values: Tensor
    firsts: Tensor
    lengths: Tensor

    def __init__(self, filters: Tensor) -> None:
        super().__init__()
        self.bins, used = len(filters), (filters != 0).int()
        firsts, ends = used.argmax(0), (self.bins - used.flip(0).argmax(0)) * used.amax(0)
        runs = [band[first:end] for band, first, end in zip(filters.T, firsts, ends)]
        self.register_buffer("values", torch.cat([torch.zeros(1), *runs]))
        self.register_buffer("firsts", firsts)
        self.register_buffer("lengths", ends - firsts)

    def forward(self) -> Tensor:
        place = torch.arange(self.bins)[:, None] - self.firsts
        inside = (place >= 0) & (place < self.lengths)
        index = (self.lengths.cumsum(0) - self.lengths + 1 + place) * inside.long()
        return self.values.index_select(0, index.flatten()).reshape(self.bins, -1)


class PortableFrontEnd(FrontEnd):
    """Its Fourier transform is two matrix products: one Cooley-Tukey step, with fft = rows * columns.

    Bin row + rows * column mirrors bin fft minus that, so half of the rows hold every power.
    Where fft is no power of two, onnxruntime's own STFT is slow and wrong by several percent in quiet bands.
    """

    def __init__(self, settings: Features) -> None:
        super().__init__(settings)
        self.columns = max(n for n in range(1, math.isqrt(settings.fft) + 1) if settings.fft % n == 0)
        self.rows = settings.fft // self.columns
        self.packed_filters = PackedFilters(self.filters)

    def matrices(self) -> tuple[Tensor, Tensor, Tensor]:
        """(2 * half, rows), (half, 2 * columns, 2 * columns), and filters in that order, (half * columns, bands)."""
        fft, row, column = self.settings.fft, torch.arange(self.rows // 2 + 1)[:, None], torch.arange(self.columns)
        angle = fourier_angles(row * torch.arange(self.rows), self.rows)
        first = torch.stack([angle.cos(), angle.sin()], 1).flatten(0, 1)
        bins = row + self.rows * column
        angle = fourier_angles(bins[:, None] * column[:, None], fft)
        cos, sin = angle.cos(), angle.sin()
        second = torch.cat([torch.cat([cos, sin], 2), torch.cat([-sin, cos], 2)], 1)
        once = (2 * bins <= fft) | (2 * row % self.rows != 0)  # the first and the middle row mirror themselves
        filters = self.packed_filters().index_select(0, torch.minimum(bins, fft - bins).flatten())
        return first, second, filters * once.reshape(-1, 1).float()

    def mel(self, padded: Tensor) -> Tensor:
        fft, hop = self.settings.fft, self.settings.hop
        count, span = (padded.shape[1] - fft) // hop + 1, math.ceil(fft / hop)
        # Frames are gathered a hop at a time, which is far quicker than sample by sample.
        hops = F.pad(padded, (0, hop)).narrow(1, 0, (count + span - 1) * hop).reshape(padded.shape[0], -1, hop)
        frames = hops.index_select(1, (torch.arange(count)[:, None] + torch.arange(span)).flatten())
        frames = frames.reshape(-1, span * hop)[:, :fft] * self.window
        first, second, filters = self.matrices()
        half = (first @ frames.reshape(-1, self.rows, self.columns)).reshape(-1, len(second), 2 * self.columns)
        real, imaginary = (half.transpose(0, 1) @ second).chunk(2, dim=2)
        power = (real * real + imaginary * imaginary).transpose(0, 1)
        return power.reshape(padded.shape[0], -1, len(filters)) @ filters

    def whole(self, waves: Tensor) -> Tensor:
        """`spectrogram`, all at once: (batch, samples) -> (batch, frames, bands)."""
        repeats = (self.settings.fft // 2) // waves.shape[1] + 1
        return self.log_mel(self.reflect(self.emphasise(waves).repeat(1, repeats)))
