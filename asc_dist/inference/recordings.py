"""The audio that a trained model is given: files, folders, data copies and arrays."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from asc_dist import audio
from asc_dist.audio import AudioError, Segment, Source
from asc_dist.audio.completeness import stated_seconds
from asc_dist.audio.files import open_file
from asc_dist.data.copy import MANIFEST, UNFINISHED, Copy
from asc_dist.errors import UserError

MOST_HOURS = 6  # a recording's spectrogram is held whole
MOST_CHANNELS = 64
LOUDEST_FLOAT = 16  # filters and mixing overshoot 1, though not by 24 dB
_TOO_LONG = f"is longer than the limit of {MOST_HOURS} hours. Cut it into parts"
_BYTES_PER_SECOND = 8000  # of a well-compressed file

Audio = str | os.PathLike[str] | ArrayLike


@dataclass(frozen=True)
class Recording:
    name: str
    open: Callable[[], audio.Source]
    seconds: float  # a generous guess, which decides how many are held at once

    @classmethod
    def of(cls, sound: Audio, sample_rate: int | None = None) -> "Recording":
        """A file, or samples with their rate."""
        if not isinstance(sound, str | os.PathLike):
            return cls("The array", partial(_encode, np.asarray(sound), sample_rate), 0)
        if sample_rate is not None:
            raise UserError(f"sample_rate is for arrays, and {sound} states its own. Leave it out.")
        path = Path(sound).expanduser()
        if str(sound) == "-" or path.is_fifo():  # read once, though each front end decodes it
            content = sys.stdin.buffer.read() if str(sound) == "-" else path.read_bytes()
            return cls(str(sound), lambda: content, len(content) / _BYTES_PER_SECOND)
        return cls(str(path), lambda: path, path.stat().st_size / _BYTES_PER_SECOND if path.is_file() else 0)

    def blocks(self, sample_rate: int) -> Iterator[np.ndarray]:
        """`audio.blocks`, within the limit on length."""
        source, left = self.open(), MOST_HOURS * 3600 * sample_rate
        if _stated_seconds(source) > MOST_HOURS * 3600:
            raise AudioError(_TOO_LONG)
        for block in audio.blocks(source, sample_rate):
            if (left := left - len(block)) < 0:
                raise AudioError(_TOO_LONG)
            yield block


def in_copy(copy: Copy) -> list[Recording]:
    return [Recording(clip.filename, partial(copy.audio, i), clip.seconds) for i, clip in enumerate(copy.clips)]


def find(paths: Iterable[str | os.PathLike[str]]) -> list[Recording]:
    """Each file, every audio file in each folder, and every clip of each data copy."""
    found: list[Recording] = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.is_dir():
            found.append(Recording.of(path))
        elif (path / MANIFEST).exists() or (path / UNFINISHED).exists():
            found += in_copy(Copy(path))
        elif files := audio.find(path):
            found += map(Recording.of, files)
        else:
            raise UserError(f"There is no audio file in {path} or below it. The model comes first, then the audio.")
    return found


def _stated_seconds(source: Source) -> float:
    """Whatever is wrong with a file, decoding explains it."""
    if isinstance(source, Segment):
        return source.end - source.start
    with suppress(OSError), open_file(source) as file:
        return stated_seconds(file)
    return 0


def _encode(samples: np.ndarray, sample_rate: int | None) -> bytes:
    """As a file, so that an array is checked, mixed down and resampled by the very code that files are."""
    if sample_rate is None or sample_rate != int(sample_rate) or sample_rate < 1:
        raise UserError("An array needs its sample rate as a whole number, as in predict(samples, sample_rate=44100).")
    if samples.ndim == 2 and len(samples) == 1:
        samples = samples[0]
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and not 0 < samples.shape[1] <= MOST_CHANNELS):
        raise UserError(
            f"The array has the shape {samples.shape}. Give one recording, as (samples,) or (samples, channels); "
            "transpose it if its channels come first."
        )
    subtype = "FLOAT" if samples.dtype.kind == "f" else {"int16": "PCM_16", "int32": "PCM_32"}.get(samples.dtype.name)
    if not subtype:
        raise UserError(f"The array holds {samples.dtype}. Give floats in [-1, 1], int16 or int32.")
    if len(samples) > MOST_HOURS * 3600 * sample_rate:
        raise AudioError(_TOO_LONG)
    if subtype == "FLOAT" and samples.size and LOUDEST_FLOAT < (peak := max(samples.max(), -samples.min())) < np.inf:
        raise UserError(
            f"The array's floats reach {peak:,.0f}, and must lie in [-1, 1]. "
            "If they were read as 16-bit integers, divide them by 32768 or give them as int16."
        )
    file = io.BytesIO()
    samples = samples.astype(np.float32, copy=False) if subtype == "FLOAT" else samples
    soundfile.write(file, samples, int(sample_rate), subtype, format="RF64")
    return file.getvalue()
