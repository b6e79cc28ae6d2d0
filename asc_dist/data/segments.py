"""Makes clips of a file and its rows: the whole of a short file, or segments of a long or annotated one."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import cast

from asc_dist.audio.measure import Measurement
from asc_dist.data.clip import Clip, SplitName, stand_in_location
from asc_dist.data.sources.entries import Entry
from asc_dist.errors import UserError

LONG_SECONDS, CLIP_SECONDS, SHORTEST_CLIP_SECONDS = 60.0, 10.0, 0.1
SLACK_SECONDS = 0.1  # a gap, an overlap or a remainder that is shorter comes from rounding or an unsteady hand
OVERRUN_SECONDS = 1.0  # by which an annotation may pass the end of its file
Span = tuple[float, float, tuple[str, ...]]  # start, end and labels


class TimeError(Exception):
    """An annotation that lies outside its file."""


@dataclass(frozen=True)
class Cutting:
    clip_seconds: float | None = None
    background: str | None = None  # the class of what no annotation covers; '' for no tag

    def __post_init__(self) -> None:
        if self.clip_seconds is not None and not SHORTEST_CLIP_SECONDS <= self.clip_seconds < float("inf"):
            raise UserError(f"--clip-seconds is {self.clip_seconds}. Choose {SHORTEST_CLIP_SECONDS} or more.")

    def clips(self, rows: Sequence[Entry], digest: str, found: Measurement) -> list[Clip]:
        """`rows` are those of one file."""
        first, seconds = rows[0], found.seconds
        spans = [piece for span in self._spans(rows, seconds) for piece in self._pieces(span)]
        facts = first.device, first.fold, cast(SplitName | None, first.split)
        if len(spans) == 1 and spans[0][0] == 0 and spans[0][1] > seconds - 0.01 and seconds <= LONG_SECONDS + 1:
            location = first.location or stand_in_location(digest)
            sound = found.sample_rate, found.level(), found.samples_digest
            return [Clip(first.filename, spans[0][2], location, *facts, seconds, digest, *sound)]
        return [
            Clip(
                f"{first.filename} [{_clock(start)}-{_clock(end)}]",
                labels,
                first.location or f"recording-{found.samples_digest[:16]}",
                *facts,
                seconds=round(end - start, 6),
                digest=hashlib.sha256(f"{digest} {start:.3f} {end:.3f}".encode()).hexdigest()[:32],
                sample_rate=found.sample_rate,
                level=found.level(start, end),
                samples_digest=found.samples_digest,
                recording=digest,
                start=start,
                end=end,
            )
            for start, end, labels in spans
        ]

    def _spans(self, rows: Sequence[Entry], seconds: float) -> Iterator[Span]:
        """Stretches that don't overlap, each with all the labels that hold throughout it."""
        if rows[0].span is None and len(rows) == 1:
            yield 0.0, seconds, rows[0].labels
            return
        by_label = defaultdict(list)
        for row in rows:
            start, end = row.span or (0.0, seconds)
            if end > start and (start >= seconds or end > seconds + OVERRUN_SECONDS):
                raise TimeError(f"{row.where}: {start:g} to {end:g} s, but {row.filename} lasts {seconds:.2f} s")
            for label in row.labels or ("",):
                by_label[label].append((round(start, 3), min(round(end, 3), int(seconds * 1000) / 1000)))
        changes, drawn = defaultdict[float, Counter[str]](Counter), set()
        for label, spans in by_label.items():
            for start, end in _merged(spans):
                changes[start][label] += 1
                changes[end][label] -= 1
                drawn.add((start, end))
        active = Counter[str]()
        for start, end in pairwise(sorted({0.0, int(seconds * 1000) / 1000, *changes})):
            active += changes[start]
            if end - start >= SLACK_SECONDS or (start, end) in drawn:
                if active:
                    yield start, end, tuple(sorted(filter(None, active)))
                elif self.background is not None:
                    yield start, end, (self.background,) if self.background else ()

    def _pieces(self, span: Span) -> Iterator[Span]:
        start, end, labels = span
        step = self.clip_seconds or CLIP_SECONDS
        if end - start <= (self.clip_seconds or LONG_SECONDS) + SLACK_SECONDS:
            yield span
            return
        edges = [start + i * step for i in range(ceil((end - start - SLACK_SECONDS) / step))]
        edges.append(min(end, edges[-1] + step))
        if len(edges) > 2 and edges[-1] - edges[-2] < step / 2:  # the last two share a short remainder
            edges[-2] = (edges[-3] + edges[-1]) / 2
        yield from ((round(one, 3), round(other, 3), labels) for one, other in pairwise(edges))


def _merged(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Those that overlap become one. Those that only touch stay as they were drawn."""
    result: list[tuple[float, float]] = []
    for start, end in sorted(span for span in spans if span[1] > span[0]):
        if result and start < result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{milliseconds / 1000:06.3f}".rstrip("0").rstrip(".")
