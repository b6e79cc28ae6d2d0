"""A few seconds of a clip, as a page can play and show them."""

import io
from typing import NamedTuple

import av
import numpy as np
from matplotlib.image import imsave

from asc_dist import audio
from asc_dist.features.frontend import DECIBELS, STEPS_PER_UNIT, FrontEnd
from asc_dist.recipe.schema import Features

# MP3 is the one compressed format that every browser plays.
RATE, BITS_PER_SECOND, MOST_SECONDS = 32_000, 64_000, 10
LOUD, LEAST_GAIN, MOST_GAIN = 0.5, 2, 1000  # as amplitudes
LEAST_DECIBELS, MOST_DECIBELS = 30, 70  # that a picture's colours span
PICTURE = Features(sample_rate=RATE, bands=128, fft=2048, window=1024, window_shape="hann", hop=640)


class Excerpt(NamedTuple):
    mp3: bytes
    jpeg: bytes
    span: tuple[float, float] | None  # the seconds that it holds, if not all
    gain: float  # in decibels


def excerpt(source: audio.Source) -> Excerpt:
    whole = np.nan_to_num(audio.read(source, RATE))
    start = _loudest(whole)
    samples = whole[start : start + MOST_SECONDS * RATE]
    samples = samples - samples.mean()
    # Not the peak, or one click would keep a quiet clip quiet.
    gain = min(MOST_GAIN, LOUD / max(float(np.quantile(np.abs(samples), 0.999)), 1e-9))
    gain = gain if gain >= LEAST_GAIN and samples.any() else 1
    samples = (samples * gain).clip(-1, 1)
    span = (start / RATE, start / RATE + MOST_SECONDS) if len(whole) > (MOST_SECONDS + 0.1) * RATE else None
    return Excerpt(_mp3(samples), _spectrogram(samples), span, 20 * np.log10(gain))


def _loudest(samples: np.ndarray) -> int:
    """Where the loudest stretch starts, to a second."""
    if len(samples) < (MOST_SECONDS + 1) * RATE:
        return 0
    energies = np.square(samples[: len(samples) // RATE * RATE]).reshape(-1, RATE).sum(1)
    return RATE * int(np.convolve(energies, np.ones(MOST_SECONDS), "valid").argmax())


def _mp3(samples: np.ndarray) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format="mp3") as container:
        stream = container.add_stream("mp3", rate=RATE, layout="mono", bit_rate=BITS_PER_SECOND)
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="fltp", layout="mono")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def _spectrogram(samples: np.ndarray) -> bytes:
    decibels = FrontEnd(PICTURE).spectrogram([samples]).numpy().T * (DECIBELS / STEPS_PER_UNIT)
    top, file = max(decibels.max(), 0), io.BytesIO()  # so that silence is dark
    floor = np.clip(np.quantile(decibels, 0.02), top - MOST_DECIBELS, top - LEAST_DECIBELS)
    imsave(file, decibels, floor, top, "magma", "jpeg", "lower", pil_kwargs={"quality": 80})
    return file.getvalue()
