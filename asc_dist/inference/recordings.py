"""The audio that a trained model is given: files, folders, data copies and arrays."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from asc_dist import audio
from asc_dist.audio import AudioError, Segment
from asc_dist.audio.clock import start_time
from asc_dist.audio.completeness import stated_seconds
from asc_dist.audio.decode import Block, decode
from asc_dist.audio.files import Samples, open_file
from asc_dist.audio.pipe import Pipe
from asc_dist.audio.scan import Scan
from asc_dist.errors import UserError

if TYPE_CHECKING:  # it imports pyarrow, which takes longer than an ONNX file does to answer
    from asc_dist.data.copy import Copy

LONG_SECONDS = 600  # a longer recording is scored a part at a time
MOST_HOURS = 6  # where a recording's spectrogram is held whole
AT_A_TIME = 1024  # recordings that are sorted into long and short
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
    pipe: Pipe | None = None
    time: datetime | None = None  # at which it began

    @classmethod
    def of(cls, sound: Audio, sample_rate: int | None = None) -> "Recording":
        """A file, or samples with their rate."""
        if not isinstance(sound, str | os.PathLike):
            return cls("The array", cache(partial(_encode, np.asarray(sound), sample_rate)), 0)
        if sample_rate is not None:
            raise UserError(f"sample_rate is for arrays, and {sound} states its own. Leave it out.")
        path = Path(sound).expanduser()
        if str(sound) == "-" or path.is_fifo():
            pipe = Pipe(None if str(sound) == "-" else path)
            return cls(str(sound), lambda: pipe.saved, 0, pipe, start_time(path.name))
        seconds = path.stat().st_size / _BYTES_PER_SECOND if path.is_file() else 0
        return cls(str(path), lambda: path, seconds, None, start_time(path.name))

    @cached_property
    def stated_seconds(self) -> float:
        """By its header, or 0 where that can't be trusted. Whatever is wrong with a file, decoding explains it."""
        source = self.open()
        if isinstance(source, Segment):
            return source.end - source.start
        if not isinstance(source, Samples):
            with suppress(OSError), open_file(source) as file:
                return stated_seconds(file)
        return 0

    @property
    def is_long(self) -> bool:
        huge = self.seconds * _BYTES_PER_SECOND > 1 << 32  # its header may have overflowed
        return self.pipe is not None or huge or (self.stated_seconds or self.seconds) > LONG_SECONDS

    def decoded(self, *, live: bool = False) -> Iterator[Block]:
        """At its own sample rate. A pipe that is read `live` can't be read again."""
        return self.pipe.as_it_arrives() if live and self.pipe else decode(self.open())

    def blocks(self, sample_rate: int, scan: Scan | None = None) -> Iterator[np.ndarray]:
        """`audio.blocks`, within the limit on length."""
        left = MOST_HOURS * 3600 * sample_rate
        if self.stated_seconds > MOST_HOURS * 3600:
            raise AudioError(_TOO_LONG)
        for block in audio.resampled(scan.through(self.decoded()) if scan else self.decoded(), sample_rate):
            if (left := left - len(block)) < 0:
                raise AudioError(_TOO_LONG)
            yield block


def in_copy(copy: "Copy") -> list[Recording]:
    return [Recording(clip.filename, partial(copy.audio, i), clip.seconds) for i, clip in enumerate(copy.clips)]


def find(paths: Iterable[str | os.PathLike[str]]) -> list[Recording]:
    """Each file, every audio file in each folder, and every clip of each data copy."""
    found: list[Recording] = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.is_dir():
            found.append(Recording.of(path))
            continue
        from asc_dist.data.copy import MANIFEST, UNFINISHED, Copy

        if (path / MANIFEST).exists() or (path / UNFINISHED).exists():
            found += in_copy(Copy(path))
        elif files := audio.find(path):
            found += map(Recording.of, files)
        else:
            raise UserError(f"There is no audio file in {path} or below it. The model comes first, then the audio.")
    return found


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
    if subtype == "FLOAT" and samples.size and LOUDEST_FLOAT < (peak := max(samples.max(), -samples.min())) < np.inf:
        raise UserError(
            f"The array's floats reach {peak:,.0f}, and must lie in [-1, 1]. "
            "If they were read as 16-bit integers, divide them by 32768 or give them as int16."
        )
    import soundfile

    file = io.BytesIO()
    samples = samples.astype(np.float32, copy=False) if subtype == "FLOAT" else samples
    soundfile.write(file, samples, int(sample_rate), subtype, format="RF64")
    return file.getvalue()
