"""Simulated microphones, as the gain that each gives to every mel band.

An impulse response much shorter than the analysis window multiplies the spectrum, so it adds to the log-mel bands.
"""

from pathlib import Path

import numpy as np

from asc_dist import audio
from asc_dist.errors import UserError
from asc_dist.features.frontend import DECIBELS, FrontEnd
from asc_dist.recipe.schema import Features

INVENTED = 4096
RIPPLES, RIPPLE_DB = 32, 5.0  # the deviation of the broadest; the nth has an nth of it
LOW_CORNERS_HZ, HIGH_CORNERS_HZ = (20, 500), (3000, 30_000)
DEEPEST_DB = 40.0
LONGEST_SECONDS = 10


def measured(folder: Path, settings: Features) -> np.ndarray:
    """(microphones, bands): natural-log power gains, from a folder of impulse responses."""
    if not folder.is_dir() or not (paths := audio.find(folder)):
        raise UserError(
            f"augment.microphone_folder is {folder}, which holds no audio files. "
            "Name a folder of impulse responses, or leave it out to use invented microphones."
        )
    fft, powers = settings.fft, []
    for path in paths:
        response = _response(path, settings.sample_rate)
        finer = -(-len(response) // fft)
        power = np.abs(np.fft.rfft(response, finer * fft)) ** 2
        powers.append(np.convolve(power / power.max(), np.ones(finer) / finer, "same")[::finer])
    return _levelled(_per_band(np.array(powers), settings))


def invented(settings: Features) -> np.ndarray:
    """(microphones, bands): random pass bands with smooth ripples, the same in every run."""
    random = np.random.default_rng(0)
    hertz = np.exp(_per_band(np.fft.rfftfreq(settings.fft, 1 / settings.sample_rate), settings))
    low, high = (a * (b / a) ** random.random((INVENTED, 1)) for a, b in (LOW_CORNERS_HZ, HIGH_CORNERS_HZ))
    low_order, high_order = (random.uniform(1, steepest, (INVENTED, 1)) for steepest in (2, 5))
    loss = np.log1p((low / hertz) ** (2 * low_order)) + np.log1p((hertz / high) ** (2 * high_order))  # Butterworth's
    orders = np.arange(1, RIPPLES + 1)
    shapes = np.cos(np.pi * orders[:, None] * np.linspace(0, 1, settings.bands))
    ripples = random.normal(0, RIPPLE_DB / DECIBELS / orders, (INVENTED, RIPPLES)) @ shapes
    return _levelled(ripples - loss.clip(max=DEEPEST_DB / DECIBELS))


def _response(path: Path, sample_rate: int) -> np.ndarray:
    if audio.seconds(path) > LONGEST_SECONDS or not (response := audio.read(path, sample_rate)).any():
        raise UserError(
            f"{path} is silent or over {LONGEST_SECONDS} s long, so it is no impulse response. "
            "Take it out of augment.microphone_folder."
        )
    return response


def _per_band(per_bin: np.ndarray, settings: Features) -> np.ndarray:
    """(..., fft // 2 + 1) -> (..., bands): the logarithm of each band's mean. A band that holds no bin gets 0."""
    filters = FrontEnd(settings).filters.numpy()
    return np.log((per_bin @ filters + 1e-12) / (filters.sum(0) + 1e-12))


def _levelled(gains: np.ndarray) -> np.ndarray:
    """A microphone colours the sound. Its level is augment.gain_db's business."""
    return (gains - np.median(gains, 1, keepdims=True)).astype(np.float32)
