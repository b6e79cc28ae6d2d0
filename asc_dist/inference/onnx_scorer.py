"""Scores recordings with an exported ONNX file. Nothing here imports torch."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import numpy as np

from asc_dist import audio
from asc_dist.audio import AudioError
from asc_dist.audio.buffer import SampleBuffer
from asc_dist.data.seen import hashes_of_audio
from asc_dist.errors import UserError, first_line
from asc_dist.inference.onnx_file import INPUT, Metadata, session_of, shortened
from asc_dist.inference.recordings import Recording
from asc_dist.inference.steps import Steps, edges_of, mean_between
from asc_dist.system.cpus import granted_cpus, granted_memory
from asc_dist.system.imports import require_extra
from asc_dist.system.threads import in_threads

PIECE_SECONDS = 60  # the graph holds all the crops of its input at once
PIECE_BYTES = 1 << 30  # about twice what an LCNN needs for that
Run = Callable[[None, dict[str, np.ndarray]], list[np.ndarray]]  # a session's


class OnnxScorer:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(f"There is no model at {path}. `asc-dist export` writes an ONNX file.")
        require_extra("export", "onnxruntime")
        self._session = cache(partial(session_of, path))  # by its number of threads
        try:
            session = self._session(granted_cpus())
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise UserError(f"{path} is no ONNX file that runs here ({first_line(error)}). Export it again.") from None
        self.about = about = Metadata.read(session, path)
        self.classes, self.multi_label, self.threshold = about.classes, about.multi_label, about.threshold
        self.summary = "an ONNX file"

    def has_seen(self, hashes: set[int]) -> bool:
        return any(each in self.about.seen for each in shortened(hashes))

    def short(self, recordings: Sequence[Recording], step: float | None) -> Iterator[Steps | AudioError]:
        # Cores that share one recording often wait for each other, so each takes its own if there are enough.
        cores = granted_cpus()
        side_by_side = cores <= min(len(recordings) // 2, granted_memory() // PIECE_BYTES)
        run = self._session(1 if side_by_side else cores).run

        def score(recording: Recording) -> Steps | AudioError:
            with closing(SampleBuffer(recording.decoded())) as buffer:
                parts = list(self._steps(run, buffer, step))
            if buffer.error:
                return AudioError(buffer.error.reason, recording.name)
            edges = np.concatenate([[0.0], *(part.edges[1:] for part in parts)])
            seen = self.has_seen(hashes_of_audio(recording.open(), buffer.scan))
            return Steps(edges, np.concatenate([part.probabilities for part in parts]), buffer.scan, seen)

        return in_threads(score, recordings, cores if side_by_side else 1)

    def long(self, buffer: SampleBuffer, step: float | None, live: bool) -> Iterator[Steps]:
        return self._steps(self._session(granted_cpus()).run, buffer, step)

    def _steps(self, run: Run, buffer: SampleBuffer, step: float | None) -> Iterator[Steps]:
        """The graph gives one answer for its whole input, so a step is the mean of pieces that divide it evenly."""
        length = step / math.ceil(step / PIECE_SECONDS) if step else PIECE_SECONDS
        spans: list[tuple[float, float, np.ndarray]] = []
        first = 0
        for start, end, row in self._pieces(run, buffer, length):
            spans.append((start, end, row))
            edges = edges_of(step, buffer.seconds, first, math.inf if end == buffer.seconds else end)
            if len(edges) == 1:
                yield Steps(edges, np.empty((0, len(self.classes))), buffer.scan)
                continue
            yield Steps(edges, mean_between(edges, *map(np.array, zip(*spans))), buffer.scan)
            first, spans = first + len(edges) - 1, [span for span in spans if span[1] > edges[-1]]

    def _pieces(self, run: Run, buffer: SampleBuffer, length: float) -> Iterator[tuple[float, float, np.ndarray]]:
        """The start, end and probabilities of each. One that is shorter than a crop gets the sound around it too."""
        number, end, crop = 0, 0.0, self.about.crop_seconds
        while True:
            start = end
            buffer.fill((number + 1) * length + max(length, crop) / 2 + 1e-3)
            if start >= buffer.seconds:
                return
            end = float(edges_of(length, buffer.seconds, number)[1])
            first = max(0, min(start, (start + end - crop) / 2, buffer.seconds - crop))
            waveform = audio.read(buffer.cut(first, max(end, first + crop)), self.about.sample_rate)
            yield start, end, run(None, {INPUT: waveform[None]})[0][0]
            number += 1
