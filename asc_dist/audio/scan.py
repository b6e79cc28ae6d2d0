"""What prediction notes about a recording while it is decoded, so that no second pass is needed."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator

import numpy as np

from asc_dist.audio.decode import Block

SILENCE = 1e-8  # below the last bit of 24. A lossy decoder gives tiny values where there were zeros.
SHORTEST_SILENCE_SECONDS = 0.04  # under half of the shortest step


class Scan:
    """Of the samples so far. `ended` says that these are all."""

    def __init__(self) -> None:
        self.frames, self.sample_rate, self.ended = 0, 1, False
        self.samples_digest = ""  # the same in every lossless container
        self._silences: list[tuple[int, int]] = []  # first frame and end

    @property
    def seconds(self) -> float:
        return self.frames / self.sample_rate

    def through(self, blocks: Iterable[Block]) -> Iterator[Block]:
        digest = hashlib.sha256()
        for block in blocks:
            self.sample_rate = block.sample_rate
            digest.update(np.ascontiguousarray(block.samples).data)
            self.samples_digest = digest.hexdigest()[:32]
            self._find_silences(block.samples)
            self.frames += len(block.samples)
            yield block
        self.ended = True

    def is_silent(self, start: float, end: float) -> bool:
        """Whether these seconds are digital silence."""
        first, last = round(start * self.sample_rate), min(self.frames, round(end * self.sample_rate))
        before = bisect_right(self._silences, first, key=lambda silence: silence[0])
        return before > 0 and self._silences[before - 1][1] >= max(last, first + 1)

    def _find_silences(self, samples: np.ndarray) -> None:
        if not len(zeros := np.flatnonzero(np.abs(samples) < SILENCE)):
            return
        breaks = np.flatnonzero(np.diff(zeros) > 1)
        firsts, ends = zeros[np.append(0, breaks + 1)], zeros[np.append(breaks, -1)] + 1
        shortest, silences = SHORTEST_SILENCE_SECONDS * self.sample_rate, self._silences
        # A run at the edge of a block may be part of a longer one.
        kept = (ends - firsts >= shortest) | (firsts == 0) | (ends == len(samples))
        for first, end in zip((firsts[kept] + self.frames).tolist(), (ends[kept] + self.frames).tolist()):
            if silences and silences[-1][1] == first:
                silences[-1] = silences[-1][0], end
            elif silences and silences[-1][1] - silences[-1][0] < shortest:
                silences[-1] = first, end
            else:
                silences.append((first, end))
