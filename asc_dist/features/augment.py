"""Turns crops into a training batch.

Each stage has two halves. `draw_*` takes its random numbers from a NumPy generator on the host, so a batch is the same
on every torch device and in every process. The other half is tensor operations alone, and the same ones at every step.
Users' own augmentations run between the two stages.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from asc_dist.features import microphones
from asc_dist.features.frontend import DECIBELS, FrontEnd
from asc_dist.recipe.schema import Augment
from asc_dist.system.imports import users_own

Draws = dict[str, np.ndarray]


class Augmenter:
    def __init__(self, settings: Augment, front_end: FrontEnd) -> None:
        self.settings, self.front_end = settings, front_end
        self.extra = [users_own(reference) for reference in settings.extra]
        if folder := settings.microphone_folder:
            self.microphones = microphones.measured(Path(folder).expanduser(), front_end.settings)
        else:
            self.microphones = microphones.invented(front_end.settings)

    def draw_recording(self, batch: int, random: Generator) -> Draws:
        settings, draws = self.settings, {}
        if settings.microphone or settings.gain_db:
            used = random.random((batch, 1)) < settings.microphone
            level = random.uniform(-1, 1, (batch, 1)) * settings.gain_db / DECIBELS
            draws["gains"] = (used * random.choice(self.microphones, batch) + level).astype(np.float32)
        if settings.mixstyle:
            alpha, mixed = settings.mixstyle_alpha, random.random() < settings.mixstyle
            weights = random.beta(alpha, alpha, (batch, 1, 1)) if mixed else np.ones((batch, 1, 1))
            draws["style_mixed"], draws["style_weights"] = np.array(mixed), weights.astype(np.float32)
            draws["style_partners"] = random.permutation(batch) if mixed else np.arange(batch)
        return draws

    def vary_recording(self, crops: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
        """Log-power crops, (batch, bands, frames) -> the same, through other microphones, scaled and normalised."""
        if "gains" in draws:
            crops = self.front_end.amplify(crops, draws["gains"])
        crops = self.front_end.scale(crops)
        if "style_mixed" in draws:
            mixed = self.front_end.mix_styles(crops, draws["style_weights"], draws["style_partners"])
            crops = mixed.where(draws["style_mixed"], crops)
        return self.front_end.normalise(crops)

    def draw_masks_and_mixup(self, batch: int, random: Generator) -> Draws:
        settings, features, draws = self.settings, self.front_end.settings, {}
        if settings.band_mask or settings.time_mask:
            draws["kept_bands"] = _outside_stretch(batch, features.bands, settings.band_mask, random)
            draws["kept_frames"] = _outside_stretch(batch, features.crop_frames, settings.time_mask, random)
        return draws | draw_mixup(settings.mixup, batch, random)

    def mask_and_mix(self, crops: Tensor, companions: list[Tensor], draws: Mapping[str, Tensor]) -> list[Tensor]:
        """SpecAugment, then mixup. Returns the network's input, then the companions, mixed alike."""
        if "kept_bands" in draws:
            crops = self.front_end.mask(crops, draws["kept_bands"]) * draws["kept_frames"][:, None, :]
        return mix([crops, *companions], draws)


def draw_mixup(alpha: float, batch: int, random: Generator) -> Draws:
    if not alpha:
        return {}
    return {
        "mixup_weight": np.array(random.beta(alpha, alpha), np.float32),
        "mixup_partners": random.permutation(batch),
    }


def mix(tensors: list[Tensor], draws: Mapping[str, Tensor]) -> list[Tensor]:
    if "mixup_weight" not in draws:
        return tensors
    return [torch.lerp(each.index_select(0, draws["mixup_partners"]), each, draws["mixup_weight"]) for each in tensors]


def _outside_stretch(batch: int, size: int, most: int, random: Generator) -> np.ndarray:
    """(batch, size): ones, but for one stretch of zeros in each row."""
    width = random.integers(0, min(most, size), (batch, 1), endpoint=True)
    place = np.arange(size) - random.integers(0, size - width, endpoint=True)
    return ((place < 0) | (place >= width)).astype(np.float32)
