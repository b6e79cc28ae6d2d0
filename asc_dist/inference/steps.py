"""How a recording is divided into steps, and what either kind of model says about them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from asc_dist.audio import AudioError
from asc_dist.audio.buffer import SampleBuffer
from asc_dist.audio.scan import Scan
from asc_dist.errors import UserError
from asc_dist.inference.recordings import Recording

STEP, SHORTEST_STEP = 10.0, 0.1  # seconds
Threshold = float | list[float] | None  # a tagger has one for each tag


class Steps(NamedTuple):
    """Some steps in a row, which may be none."""

    edges: np.ndarray  # (steps + 1,) seconds
    probabilities: np.ndarray  # (steps, classes)
    scan: Scan
    trained_on: bool = False


class Scorer(Protocol):
    """Networks in torch, or an ONNX file. Without a `step`, the whole recording is one."""

    classes: list[str]
    multi_label: bool
    threshold: Threshold
    summary: str

    def has_seen(self, hashes: set[int]) -> bool: ...

    def short(self, recordings: Sequence[Recording], step: float | None) -> Iterator[Steps | AudioError]:
        """All the steps of each recording."""

    def long(self, buffer: SampleBuffer, step: float | None, live: bool) -> Iterator[Steps]:
        """The steps of one recording, in constant memory. If it is `live`, each comes as soon as it can."""


def check_step(step: float) -> None:
    if not SHORTEST_STEP <= step < math.inf:
        raise UserError(f"A timeline's step is {step} seconds. Choose {SHORTEST_STEP} or more.")


def edges_of(step: float | None, seconds: float, first: int = 0, scored: float = math.inf) -> np.ndarray:
    """The edges of the steps from number `first` on. A remainder of under half a step joins the last one.

    While a recording goes on, it has at least `seconds`, and only steps that end by `scored` are given.
    """
    if step is None:
        return np.array([0.0, seconds] if scored == math.inf else [0.0])
    count = max(first + 1, int(seconds / step + 0.5))
    if scored == math.inf:
        return np.append(np.arange(first, count) * float(step), seconds)
    return np.arange(first, max(first + 1, min(count, int(scored / step + 1e-6) + 1))) * float(step)


def mean_between(edges: np.ndarray, starts: np.ndarray, ends: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(spans, ...) -> (steps, ...). Within a step, a span counts by the time that it spends there."""
    firsts, lasts = np.searchsorted(ends, edges[:-1], "right"), np.searchsorted(starts, edges[1:])
    rows = np.empty((len(firsts), *values.shape[1:]))
    for step, near in enumerate(map(slice, firsts, lasts)):
        overlap = np.minimum(ends[near], edges[step + 1]) - np.maximum(starts[near], edges[step])
        rows[step] = overlap @ values[near] / overlap.sum()
    return rows
