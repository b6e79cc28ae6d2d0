"""Classifies recordings with a trained model, an ensemble or an ONNX file. Only the first two import torch."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from asc_dist.audio import AudioError
from asc_dist.audio.buffer import SampleBuffer
from asc_dist.data.seen import hashes_of_file, hashes_of_samples
from asc_dist.errors import UserError
from asc_dist.inference import recordings
from asc_dist.inference.onnx_scorer import OnnxScorer
from asc_dist.inference.recordings import Audio, Recording
from asc_dist.inference.steps import STEP, Scorer, Steps, Threshold, check_step

if TYPE_CHECKING:
    import torch

    from asc_dist.ensemble.folder import Member
    from asc_dist.inference.pipeline import Pipeline

UNCALIBRATED_TAG_THRESHOLD = 0.5


@dataclass(frozen=True)
class Prediction:
    """Of a whole recording, or of one step of its timeline. `start` and `end` are in seconds."""

    file: str
    probabilities: dict[str, float]
    start: float
    end: float
    trained_on: bool = False  # a member trained on this very audio, so a right answer shows nothing
    unknown: bool = False  # it is silent, unlike the training data, or too close to call
    tags: tuple[str, ...] | None = None  # those that a tagger finds, likeliest first
    time: datetime | None = None  # of `start`, if the file's name says when it began

    @property
    def label(self) -> str:
        """The likeliest class, even if the recording is `unknown`."""
        return max(self.probabilities, key=self.probabilities.__getitem__)

    def top(self, count: int | None = None) -> list[tuple[str, float]]:
        """The likeliest classes, with their probabilities."""
        return sorted(self.probabilities.items(), key=lambda item: -item[1])[:count]


class Update(NamedTuple):
    """News of one recording. A long one has many."""

    recording: Recording
    predictions: list[Prediction]
    seconds: float  # read so far
    sample_rate: int
    last: bool = True
    error: AudioError | None = None


class Predictor:
    """One model or many, which all vote. A recording is a path, or an array with its `sample_rate`."""

    def __init__(
        self,
        voters: "Sequence[Member] | OnnxScorer",
        torch_device: "torch.device | str | None" = None,
        min_confidence: float | None = None,
    ) -> None:
        if min_confidence is not None and not 0 <= min_confidence <= 1:
            raise UserError(f"The least confidence is {min_confidence:g}. Give a probability from 0 to 1, as in 0.8.")
        if isinstance(voters, OnnxScorer):
            self.scorer: Scorer = voters
            self._pipeline = None
        else:
            from asc_dist.inference.torch_scorer import TorchScorer

            self.scorer = scorer = TorchScorer(voters, torch_device)
            self._pipeline = scorer.pipeline
        self.classes, self.multi_label, self.summary = self.scorer.classes, self.scorer.multi_label, self.scorer.summary
        self.threshold: Threshold = self.scorer.threshold if min_confidence is None else min_confidence

    def __repr__(self) -> str:
        return f"<Predictor: {self.summary}, {len(self.classes)} classes>"

    @property
    def pipeline(self) -> "Pipeline":
        if self._pipeline is None:
            raise UserError("An ONNX file can only predict. Name the fold, run or ensemble that it was exported from.")
        return self._pipeline

    @property
    def members(self) -> "list[Member]":
        return list(self.pipeline.members)

    def predict(self, audio: Audio, sample_rate: int | None = None) -> Prediction:
        """An array is (samples,) or (samples, channels): floats in [-1, 1], int16 or int32."""
        return self._one(audio, sample_rate, None)[0]

    def timeline(self, audio: Audio, sample_rate: int | None = None, *, step: float = STEP) -> list[Prediction]:
        """A prediction for every `step` seconds, from the crops that overlap them."""
        return self._one(audio, sample_rate, step)

    def embed(self, audio: Audio, sample_rate: int | None = None, *, per_crop: bool = False) -> np.ndarray:
        """The members' embeddings side by side: (size,), the mean over crops, or else (crops, size)."""
        (votes,) = self.pipeline.votes([Recording.of(audio, sample_rate)])
        if isinstance(votes, AudioError):
            raise votes
        embeddings = [crops.embeddings for crops in votes.members]
        if not per_crop:
            return np.concatenate([crops.mean(0) for crops in embeddings])
        if len({len(crops) for crops in embeddings}) > 1:
            raise UserError("This ensemble's members cut different crops. Load one fold, or leave out per_crop.")
        return np.concatenate(embeddings, axis=1)

    def predict_all(
        self, paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], *, step: float | None = None
    ) -> Iterator[Prediction | AudioError]:
        """Files, folders and data copies, in order. An unreadable file yields its error and the rest go on."""
        updates = self.stream(recordings.find([paths] if isinstance(paths, str | os.PathLike) else paths), step)
        return (item for update in updates for item in (*update.predictions, update.error) if item)

    def stream(self, found: Sequence[Recording], step: float | None = None) -> Iterator[Update]:
        """In order, as they are ready. With a `step`, the predictions are each recording's timeline."""
        if step is not None:
            check_step(step)
        return self._updates(found, step)

    def _one(self, audio: Audio, sample_rate: int | None, step: float | None) -> list[Prediction]:
        predictions = []
        for update in self.stream([Recording.of(audio, sample_rate)], step):
            if update.error:
                raise update.error
            predictions += update.predictions
        return predictions

    def _updates(self, found: Sequence[Recording], step: float | None) -> Iterator[Update]:
        # Headers are read a few at a time, so that a large folder starts at once.
        for first in range(0, len(found), recordings.AT_A_TIME):
            for is_long, group in groupby(found[first : first + recordings.AT_A_TIME], lambda each: each.is_long):
                yield from (self._long if is_long else self._short)(list(group), step)

    def _short(self, found: list[Recording], step: float | None) -> Iterator[Update]:
        for steps, recording in zip(self.scorer.short(found, step), found):
            if isinstance(steps, AudioError):
                yield Update(recording, [], 0, 0, error=steps)
            else:
                yield Update(recording, self._predictions(recording, steps), steps.edges[-1], steps.scan.sample_rate)

    def _long(self, found: list[Recording], step: float | None) -> Iterator[Update]:
        for recording in found:
            live, hashes = recording.pipe is not None and step is not None, set[int]()
            if not live:
                source = recording.open()
                with suppress(OSError):  # decoding explains it
                    hashes = hashes_of_file(source)
            with closing(SampleBuffer(recording.decoded(live=live))) as buffer:
                for steps in self.scorer.long(buffer, step, live):
                    if buffer.error and step is None:
                        break
                    if buffer.scan.ended and not steps.edges[0]:  # or the first steps could not know
                        hashes |= hashes_of_samples(buffer.scan.samples_digest)
                    predictions = self._predictions(recording, steps._replace(trained_on=self.scorer.has_seen(hashes)))
                    yield Update(recording, predictions, buffer.seconds, buffer.sample_rate, last=False)
            error = AudioError(buffer.error.reason, recording.name) if buffer.error else None
            yield Update(recording, [], buffer.seconds, buffer.sample_rate, error=error)

    def _predictions(self, recording: Recording, steps: Steps) -> list[Prediction]:
        predictions, edges = [], steps.edges.tolist()
        least = np.array(UNCALIBRATED_TAG_THRESHOLD if self.threshold is None else self.threshold)
        for start, end, row in zip(edges, edges[1:], steps.probabilities):
            silent = steps.scan.is_silent(start, end)
            reached = (row >= least) & (not silent)
            order = np.argsort(-row, kind="stable")
            predictions.append(
                Prediction(
                    recording.name,
                    dict(zip(self.classes, row.tolist())),
                    start,
                    end,
                    steps.trained_on,
                    unknown=silent or (self.threshold is not None and not reached.any()),
                    tags=tuple(self.classes[k] for k in order[reached[order]]) if self.multi_label else None,
                    time=recording.time and recording.time + timedelta(seconds=round(start, 3)),
                )
            )
        return predictions


def load(
    model: str | os.PathLike[str],
    *,
    trust_code: bool = False,
    torch_device: "torch.device | str | None" = None,
    min_confidence: float | None = None,
) -> Predictor:
    """A model file, an ONNX file, or a fold, run or ensemble folder.

    Only with `trust_code` is a user's own class imported. A prediction whose highest probability is below
    `min_confidence` is unknown. By default, that is the model's own threshold.
    """
    path = Path(model).expanduser()
    if path.suffix.lower() == ".onnx" and not path.is_dir() and not os.fspath(model).startswith("hf:"):
        if str(torch_device or "cpu") != "cpu":
            raise UserError(f"An ONNX file runs on the CPU here. For {torch_device}, load the run that it came from.")
        return Predictor(OnnxScorer(path), min_confidence=min_confidence)
    from asc_dist.inference import members

    return Predictor(members.find(path, trust_code=trust_code), torch_device, min_confidence)
