"""The front end, which training, prediction and export share. It always computes in float32.

A clip becomes a log-mel spectrogram, (frames, bands). Crops are cut from that, then scaled and normalised.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import scipy.fft
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from asc_dist.recipe.schema import Features

# The stored logarithm is an int16 in steps of 1/512: power to within 0.1%, from 1e-27 to 1e27. Float16 would be
# 16 times coarser for a quiet clip.
STEPS_PER_UNIT = 512
POWER_FLOOR = 1e-27
LOG_FLOOR = math.log(1e-7)
DECIBELS, DECIBEL_RANGE = 10 / math.log(10), 80
DEVIATION_FLOOR = 1e-3
RESIDUAL_WEIGHT = 0.1
BLOCK_BANDS = 16
JOINED_SAMPLES = 1 << 19
PIECE_FRAMES = 256  # few enough that a piece's spectrum stays in the processor's cache


class FrontEnd(nn.Module):
    window: Tensor
    filters: Tensor

    def __init__(self, settings: Features) -> None:
        super().__init__()
        self.settings = settings
        shape = torch.hamming_window if settings.window_shape == "hamming" else torch.hann_window
        spare, rate = settings.fft - settings.window, settings.sample_rate
        filters = melscale_fbanks(settings.fft // 2 + 1, settings.low_hz, rate // 2, settings.bands, rate)
        self.register_buffer("window", F.pad(shape(settings.window), (spare // 2, spare - spare // 2)), False)
        self.register_buffer("filters", filters, False)
        self.filter_blocks = [_block(part) for part in filters.split(BLOCK_BANDS, 1)]
        self.top_hz: float | None = None
        self.hidden_bands = 0

    def band_tops(self) -> np.ndarray:
        """(bands,): the hertz at which each ends. The mel scale is linear in log(700 + hertz)."""
        settings = self.settings
        return np.geomspace(700 + settings.low_hz, 700 + settings.sample_rate // 2, settings.bands + 2)[2:] - 700

    def limit(self, top_hz: float | None) -> None:
        """Hide the bands above `top_hz` from the network. Spectrograms stay whole, so that models can share them."""
        if top_hz is not None and (hidden := int((self.band_tops()[1:] > top_hz + 1).sum())) > self.hidden_bands:
            self.top_hz, self.hidden_bands = top_hz, hidden

    def emphasise(self, waves: Tensor) -> Tensor:
        """(..., samples) -> the same."""
        return torch.cat([waves[..., :1], waves[..., 1:].sub(waves[..., :-1], alpha=self.settings.pre_emphasis)], -1)

    def reflect(self, waves: Tensor, *, start: bool = True, end: bool = True) -> Tensor:
        """Pad (batch, samples) so that frames are centred on multiples of the hop."""
        half = self.settings.fft // 2
        before, after = waves.narrow(1, 1, half * start), waves.narrow(1, waves.shape[1] - 1 - half, half * end)
        return torch.cat([before.flip(1), waves, after.flip(1)], 1)

    def mel(self, padded: Tensor) -> Tensor:
        """(batch, samples) on the CPU, emphasised and reflected -> (batch, frames, bands) of power."""
        frames = padded.unfold(1, self.settings.fft, self.settings.hop) * self.window.cpu()
        # On AMD processors torch's FFT takes twice as long.
        squares = torch.from_numpy(scipy.fft.rfft(frames.numpy()).view(np.float32)).square_()
        return torch.cat([squares.narrow(2, first, len(block)) @ block for first, block in self.filter_blocks], 2)

    def log_mel(self, padded: Tensor) -> Tensor:
        """`mel` as a logarithm, in whole steps."""
        return (self.mel(padded).clamp(POWER_FLOOR, 1 / POWER_FLOOR).log() * STEPS_PER_UNIT).round()

    def spectrogram(self, blocks: Iterable[np.ndarray]) -> Tensor:
        """A clip's samples, in blocks of any size -> (frames, bands) int16. Only a few seconds are held at a time."""
        fft, hop = self.settings.fft, self.settings.hop
        pieces, waiting, skip = [], torch.empty(1, 0), 0
        for block in self._padded(_joined(blocks)):
            waiting = torch.cat([waiting, block[:, skip:]], dim=1)
            skip = max(0, skip - block.shape[1])
            ready = max(0, (waiting.shape[1] - fft) // hop + 1)
            for first in range(0, ready, PIECE_FRAMES):
                piece = waiting[:, first * hop : (first + PIECE_FRAMES - 1) * hop + fft]
                pieces.append(self.log_mel(piece)[0].to(torch.int16))
            skip += max(0, ready * hop - waiting.shape[1])  # a hop longer than the FFT leaves samples out
            waiting = waiting[:, ready * hop :]
        return torch.cat(pieces)

    def _padded(self, blocks: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """`reflect(emphasise(clip))`, block by block. The last samples are held back to be reflected."""
        least = self.settings.fft // 2 + 1
        held, previous, first = torch.empty(1, 0), torch.zeros(1, 1), True
        for block in blocks:
            samples = torch.cat([previous, torch.as_tensor(block, dtype=torch.float32)[None]], dim=1)
            held, previous = torch.cat([held, self.emphasise(samples)[:, 1:]], dim=1), samples[:, -1:]
            if held.shape[1] >= 2 * least:
                yield self.reflect(held[:, :-least], start=first, end=False)
                held, first = held[:, -least:], False
        yield self.reflect(held.repeat(1, math.ceil(least / held.shape[1])), start=first)

    def forward(self, crops: Tensor) -> Tensor:
        """(batch, bands, frames) of natural-log power -> the same shape, scaled and normalised."""
        return self.normalise(self.scale(crops))

    def amplify(self, crops: Tensor, gains: Tensor) -> Tensor:
        """Unscaled crops, through a natural-log power gain for each band: (batch, bands)."""
        return crops + gains[:, :, None]

    def mask(self, crops: Tensor, factors: Tensor) -> Tensor:
        """Normalised crops, times a factor for each band: (batch, bands)."""
        return crops * factors[:, :, None]

    def mix_styles(self, crops: Tensor, weights: Tensor, partners: Tensor) -> Tensor:
        return mixstyle(crops, weights, partners)

    def scale(self, crops: Tensor) -> Tensor:
        """Also drops the hidden bands, so that they have no part in any statistic."""
        if self.hidden_bands:
            crops = crops[:, : -self.hidden_bands]
        if self.settings.scale == "power":
            return crops.exp()
        if self.settings.scale == "log":
            return crops.clamp_min(LOG_FLOOR)
        return torch.maximum(crops, crops.amax((1, 2), keepdim=True) - DECIBEL_RANGE / DECIBELS) * DECIBELS

    def normalise(self, crops: Tensor) -> Tensor:
        """Also puts zeros where the hidden bands were."""
        crops = self._standardise(crops)
        return F.pad(crops, (0, 0, 0, self.hidden_bands)) if self.hidden_bands else crops

    def _standardise(self, crops: Tensor) -> Tensor:
        kind = self.settings.normalise
        if kind == "none":
            return crops
        if kind == "level":
            return crops - crops.mean((1, 2), keepdim=True)
        mean, deviation = moments(crops, (1, 2) if kind == "crop" else (2,))
        standard = (crops - mean) / deviation
        return RESIDUAL_WEIGHT * crops + standard if kind == "residual" else standard


def _joined(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """A decoder's blocks are so short that calls would take a quarter of the time."""
    held, samples = [], 0
    for block in blocks:
        held.append(block)
        if (samples := samples + len(block)) >= JOINED_SAMPLES:
            yield np.concatenate(held)
            held, samples = [], 0
    if held:
        yield np.concatenate(held)


def _block(filters: Tensor) -> tuple[int, Tensor]:
    """A few bands span few bins. Their rows, doubled for the real and imaginary parts, and the first one's number."""
    used = filters.any(1).nonzero().flatten().tolist() or [0]
    return 2 * used[0], filters[used[0] : used[-1] + 1].repeat_interleave(2, 0)


def moments(crops: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The mean and the floored sample deviation. Two passes, because `Tensor.std` is not vectorised on a CPU."""
    mean = crops.mean(dims, keepdim=True)
    variance = (crops - mean).square().sum(dims, keepdim=True) / (math.prod(crops.shape[dim] for dim in dims) - 1)
    return mean, variance.sqrt().clamp_min(DEVIATION_FLOOR)


def mixstyle(crops: Tensor, weights: Tensor, partners: Tensor) -> Tensor:
    """Frequency-wise MixStyle: blend each band's mean and deviation with those of another crop."""
    mean, deviation = moments(crops, (2,))
    new_mean, new_deviation = (torch.lerp(own.index_select(0, partners), own, weights) for own in (mean, deviation))
    return (crops - mean) * (new_deviation / deviation) + new_mean
