"""A moving window on a recording of any length."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from asc_dist.audio.decode import Block
from asc_dist.audio.files import AudioError, Samples
from asc_dist.audio.scan import Scan
from asc_dist.system.threads import ReadAhead

BLOCKS_AHEAD = 64


class SampleBuffer:
    """Decodes in a thread of its own. A fault ends the recording early, and is kept in `error`."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.scan = Scan()  # it may be ahead of the window
        self.ended = False
        self.error: AudioError | None = None
        self.sample_rate = 1
        self._blocks = ReadAhead(self.scan.through(blocks), BLOCKS_AHEAD)
        self._held: deque[np.ndarray] = deque()
        self._first = self._end = 0  # frames

    @property
    def seconds(self) -> float:
        """Where the window ends."""
        return self._end / self.sample_rate

    def fill(self, least: float, most: float = 0) -> None:
        """Wait until the window reaches `least` seconds, and take what is ready up to `most`."""
        while not self.ended and (self.seconds < least or (self.seconds < most and self._blocks.ready)):
            try:
                samples, self.sample_rate, _ = next(self._blocks)
            except (StopIteration, AudioError) as end:
                self.ended, self.error = True, end if isinstance(end, AudioError) else None
            else:
                self._held.append(samples)
                self._end += len(samples)

    def cut(self, start: float, end: float) -> Samples:
        """What lies before `start` is forgotten."""
        first, last = (round(min(time, self.seconds) * self.sample_rate) for time in (start, end))
        while self._first + len(self._held[0]) <= first:
            self._first += len(self._held.popleft())
        pieces, position = [], self._first
        for samples in self._held:
            if position >= last:
                break
            pieces.append(samples[max(0, first - position) : last - position])
            position += len(samples)
        return Samples(pieces, self.sample_rate)

    def close(self) -> None:
        self._blocks.close()
