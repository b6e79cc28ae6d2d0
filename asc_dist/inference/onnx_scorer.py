"""Scores recordings with an exported ONNX file. Nothing here imports torch."""

import base64
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from asc_dist import audio
from asc_dist.audio import AudioError
from asc_dist.audio.buffer import SampleBuffer
from asc_dist.data.seen import hashes_of_audio
from asc_dist.errors import UserError, first_line
from asc_dist.inference.recordings import Recording
from asc_dist.inference.steps import Steps, Threshold, edges_of, mean_between
from asc_dist.system.cpus import granted_cpus
from asc_dist.system.files import check_format
from asc_dist.system.imports import require_extra
from asc_dist.system.threads import in_threads

FORMAT = 1
PIECE_SECONDS = 60  # the graph holds all the crops of its input at once
USUAL_CROP_SECONDS = 5.0  # the first exports don't state theirs
_KEYS = "format", "classes", "multi_label", "sample_rate", "threshold", "crop_seconds", "seen"  # other tools add more


class OnnxScorer:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(f"There is no model at {path}. `asc-dist export` writes an ONNX file.")
        require_extra("export", "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = granted_cpus(), 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leaves the cores to the decoder
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise UserError(f"{path} is no ONNX file that runs here ({first_line(error)}). Export it again.") from None
        try:
            texts = self.session.get_modelmeta().custom_metadata_map
            about = {key: json.loads(text) for key, text in texts.items() if key in _KEYS}
            check_format(path, about["format"], FORMAT)
            self.classes: list[str] = about["classes"]
            self.multi_label: bool = about["multi_label"]
            self.sample_rate: int = about["sample_rate"]
            self.threshold: Threshold = about.get("threshold")
            self.crop_seconds: float = about.get("crop_seconds", USUAL_CROP_SECONDS)
            self.seen = np.frombuffer(base64.b64decode(about.get("seen", "")), "<u4")
        except (KeyError, ValueError):
            raise UserError(f"{path} lacks the metadata that `asc-dist export` writes. Export it again.") from None
        self.summary = "an ONNX file"

    def has_seen(self, hashes: set[int]) -> bool:
        return any((self.seen == each & 0xFFFFFFFF).any() for each in hashes)

    def short(self, recordings: Sequence[Recording], step: float | None) -> Iterator[Steps | AudioError]:
        def score(index: int) -> Steps | AudioError:
            recording = recordings[index]
            with closing(SampleBuffer(recording.decoded())) as buffer:
                parts = list(self.long(buffer, step, live=False))
            if buffer.error:
                return AudioError(buffer.error.reason, recording.name)
            edges = np.concatenate([[0.0], *(part.edges[1:] for part in parts)])
            seen = len(self.seen) > 0 and self.has_seen(hashes_of_audio(recording.open(), buffer.scan))
            return Steps(edges, np.concatenate([part.probabilities for part in parts]), buffer.scan, seen)

        # The session shares out each recording among the cores. A second one fills the gaps.
        return in_threads(score, len(recordings), min(2, granted_cpus(), len(recordings)))

    def long(self, buffer: SampleBuffer, step: float | None, live: bool) -> Iterator[Steps]:
        """The graph gives one answer for its whole input, so a step is the mean of pieces that divide it evenly."""
        length = step / math.ceil(step / PIECE_SECONDS) if step else PIECE_SECONDS
        spans: list[tuple[float, float, np.ndarray]] = []
        first = 0
        for start, end, row in self._pieces(buffer, length):
            spans.append((start, end, row))
            edges = edges_of(step, buffer.seconds, first, math.inf if end == buffer.seconds else end)
            if len(edges) == 1:
                yield Steps(edges, np.empty((0, len(self.classes))), buffer.scan)
                continue
            yield Steps(edges, mean_between(edges, *map(np.array, zip(*spans))), buffer.scan)
            first, spans = first + len(edges) - 1, [span for span in spans if span[1] > edges[-1]]

    def _pieces(self, buffer: SampleBuffer, length: float) -> Iterator[tuple[float, float, np.ndarray]]:
        """The start, end and probabilities of each. One that is shorter than a crop gets the sound around it too."""
        number, end, crop = 0, 0.0, self.crop_seconds
        while True:
            start = end
            buffer.fill((number + 1) * length + max(length, crop) / 2 + 1e-3)
            if start >= buffer.seconds:
                return
            end = float(edges_of(length, buffer.seconds, number)[1])
            first = max(0, min(start, (start + end - crop) / 2, buffer.seconds - crop))
            waveform = audio.read(buffer.cut(first, max(end, first + crop)), self.sample_rate)
            yield start, end, self.session.run(None, {"waveform": waveform[None]})[0][0]
            number += 1
