"""The front end of a network that takes samples.

A clip becomes rows of 10 ms, which are cached, cropped and mixed as a spectrogram's frames are. So a crop is
(samples of a row, rows), and what would change a spectrogram's bands is a filter here.
"""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asc_dist.features.frontend import STEPS_PER_UNIT, FrontEnd
from asc_dist.recipe.schema import Features, Waveform

LEVEL = 0.05  # -26 dB from full scale: usual in recordings, so pretrained models know it
SILENCE = 1e-9
LOW_PASS_TAPS = 255


def front_end_for(settings: Features) -> FrontEnd:
    return WaveFrontEnd(settings) if isinstance(settings, Waveform) else FrontEnd(settings)


class WaveFrontEnd(FrontEnd):
    def spectrogram(self, blocks: Iterable[np.ndarray]) -> Tensor:
        return self.whole(torch.from_numpy(np.concatenate(list(blocks))).float()[None])[0]

    def whole(self, waves: Tensor) -> Tensor:
        """(batch, samples) -> (batch, rows, hop), in the units that crops are stored in."""
        hop = self.settings.hop
        rows = (waves.shape[1] + hop - 1) // hop
        return F.pad(waves, (0, hop)).narrow(1, 0, rows * hop).reshape(waves.shape[0], -1, hop) * STEPS_PER_UNIT

    def amplify(self, crops: Tensor, gains: Tensor) -> Tensor:
        return self.mask(crops, (gains / 2).exp())

    def mask(self, crops: Tensor, factors: Tensor) -> Tensor:
        waves = crops.mT.flatten(1)
        response = (factors @ self.filters.T + SILENCE) / (self.filters.sum(1) + SILENCE)
        spectrum = torch.fft.rfft(waves)
        spectrum = spectrum * F.interpolate(response[:, None], spectrum.shape[1], mode="linear")[:, 0]
        return torch.fft.irfft(spectrum, waves.shape[1]).reshape(crops.mT.shape).mT

    def mix_styles(self, crops: Tensor, weights: Tensor, partners: Tensor) -> Tensor:
        return crops  # samples have no bands whose statistics could be mixed

    def scale(self, crops: Tensor) -> Tensor:
        if not self.hidden_bands:
            return crops
        # A windowed sinc, whose transition ends below the lowest hidden band's top.
        edge = 2 * float(self.band_tops()[-self.hidden_bands - 1]) / self.settings.sample_rate - 6 / LOW_PASS_TAPS
        taps = edge * np.sinc(edge * (np.arange(LOW_PASS_TAPS) - LOW_PASS_TAPS // 2)) * np.blackman(LOW_PASS_TAPS)
        kernel = torch.from_numpy(taps).to(crops)[None, None]
        return F.conv1d(crops.mT.flatten(1)[:, None], kernel, padding=LOW_PASS_TAPS // 2).reshape(crops.mT.shape).mT

    def normalise(self, crops: Tensor) -> Tensor:
        if self.settings.normalise == "none":
            return crops
        return crops * (LEVEL / crops.square().mean((1, 2), keepdim=True).sqrt().clamp_min(SILENCE))
