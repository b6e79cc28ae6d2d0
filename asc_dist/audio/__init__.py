"""Audio in: any file that FFmpeg reads, as mono float32 at one sample rate."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from asc_dist.audio.decode import Block, decode
from asc_dist.audio.files import SUFFIXES, AudioError, Segment, Source, find

__all__ = ["SUFFIXES", "AudioError", "Segment", "Source", "blocks", "find", "read", "resampled", "seconds"]


def read(source: Source, sample_rate: int) -> np.ndarray:
    """The whole recording, shape (samples,)."""
    return np.concatenate(list(blocks(source, sample_rate)))


def blocks(source: Source, sample_rate: int) -> Iterator[np.ndarray]:
    """The samples of `read`, a piece at a time. A fault late in the file is raised when it is reached."""
    return resampled(decode(source), sample_rate)


def resampled(decoded: Iterable[Block], sample_rate: int) -> Iterator[np.ndarray]:
    resampler, any_sample = None, False
    for block, rate, _ in decoded:
        last = block[-1:]
        if rate != sample_rate:
            resampler = resampler or soxr.ResampleStream(rate, sample_rate, 1, dtype="float32")
            block = resampler.resample_chunk(block)
        if len(block):
            any_sample = True
            yield block
    if resampler is not None:
        rest = resampler.resample_chunk(last[:0], last=True)
        if len(rest) or not any_sample:
            yield rest if len(rest) else last


def seconds(source: Source) -> float:
    """The true length, found by decoding everything, which also checks it."""
    frames, rate = 0, 1
    for block, rate, _ in decode(source):  # noqa: B007
        frames += len(block)
    return frames / rate
