"""What one pass over a recording finds out about it."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asc_dist.audio.decode import decode
from asc_dist.audio.files import Source, open_file

DRIFT_SECONDS = 0.03  # between timestamps and samples. Containers round the former.
SILENCE_DECIBELS = -120


@dataclass(frozen=True)
class Measurement:
    seconds: float
    sample_rate: int
    samples_digest: str  # the same in every lossless container
    power: list[float]  # the mean square of each second
    seekable: bool  # whether timestamps count the samples, which they don't in joined files

    def level(self, start: float = 0, end: float | None = None) -> float:
        """In decibels below full scale."""
        power = self.power[int(start) : math.ceil(end or self.seconds)] or [0]
        return round(10 * math.log10(max(sum(power) / len(power), 10 ** (SILENCE_DECIBELS / 10))), 1)


def measure(source: Source) -> Measurement:
    digest, frames, rate, seekable = hashlib.sha256(), 0, 1, True
    energy: list[float] = []
    for samples, rate, time in decode(source):
        digest.update(np.ascontiguousarray(samples).data)
        seekable = seekable and time is not None and abs(time - frames / rate) < DRIFT_SECONDS
        for part in np.split(samples, range(rate - frames % rate, len(samples), rate)):
            if frames % rate == 0:
                energy.append(0)
            with np.errstate(over="ignore"):
                energy[-1] += min(float(part @ part), 1e30)
            frames += len(part)
    power = [float(f"{total / min(rate, frames - i * rate):.3g}") for i, total in enumerate(energy)]  # it is stored
    return Measurement(frames / rate, rate, digest.hexdigest()[:32], power, seekable)


def digest_of(source: Path | bytes) -> str:
    """Of a file's bytes."""
    with open_file(source) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]  # type: ignore[call-overload]
