"""Classifies recordings with a trained model or an ensemble."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from asc_dist.audio import AudioError
from asc_dist.engine.hardware import default_torch_device
from asc_dist.ensemble.folder import Member
from asc_dist.errors import UserError
from asc_dist.inference import members, recordings
from asc_dist.inference.pipeline import Pipeline, Votes
from asc_dist.inference.recordings import Audio, Recording

STEP, SHORTEST_STEP = 10.0, 0.1  # seconds


@dataclass(frozen=True)
class Prediction:
    """Of a whole recording, or of one step of its timeline. `start` and `end` are in seconds."""

    file: str
    probabilities: dict[str, float]
    start: float
    end: float
    trained_on: bool = False  # a member trained on this very audio, so a right answer shows nothing

    @property
    def label(self) -> str:
        return self.top(1)[0][0]

    def top(self, count: int | None = None) -> list[tuple[str, float]]:
        """The likeliest classes, with their probabilities."""
        return sorted(self.probabilities.items(), key=lambda item: -item[1])[:count]


class Predictor:
    """One model or many, which all vote. A recording is a path, or an array with its `sample_rate`."""

    def __init__(self, voters: Sequence[Member], torch_device: torch.device | str | None = None) -> None:
        self.members = list(voters)
        self.classes: list[str] = list(voters[0].classifier.classes)
        self.multi_label: bool = voters[0].classifier.multi_label
        self.pipeline = Pipeline(voters, torch.device(torch_device) if torch_device else default_torch_device())

    def __repr__(self) -> str:
        return f"<Predictor: {self.summary}, {len(self.classes)} classes>"

    @property
    def summary(self) -> str:
        svms = sum(len(member.svms) for member in self.members)
        tops = [member.classifier.front_end.top_hz or 0 for member in self.members]
        limit = f", using sound below {max(tops) / 1000:.1f} kHz" if all(tops) else ""
        return f"{len(self.members)} network(s) with {f'{svms} SVM(s)' if svms else 'no SVMs'}{limit}"

    def predict(self, audio: Audio, sample_rate: int | None = None) -> Prediction:
        """An array is (samples,) or (samples, channels): floats in [-1, 1], int16 or int32."""
        return self._whole(self._one(audio, sample_rate))

    def timeline(self, audio: Audio, sample_rate: int | None = None, *, step: float = STEP) -> list[Prediction]:
        """A prediction for every `step` seconds, from the crops that overlap them."""
        _check_step(step)
        return list(self._steps(self._one(audio, sample_rate), step))

    def embed(self, audio: Audio, sample_rate: int | None = None, *, per_crop: bool = False) -> np.ndarray:
        """The members' embeddings side by side: (size,), the mean over crops, or else (crops, size)."""
        embeddings = [crops.embeddings for crops in self._one(audio, sample_rate).members]
        if not per_crop:
            return np.concatenate([crops.mean(0) for crops in embeddings])
        if len({len(crops) for crops in embeddings}) > 1:
            raise UserError("This ensemble's members cut different crops. Load one fold, or leave out per_crop.")
        return np.concatenate(embeddings, axis=1)

    def predict_all(
        self, paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], *, step: float | None = None
    ) -> Iterator[Prediction | AudioError]:
        """Files, folders and data copies, in order. An unreadable file yields its error and the rest go on."""
        found = recordings.find([paths] if isinstance(paths, str | os.PathLike) else paths)
        return (item for each in self.stream(found, step) for item in (each if isinstance(each, list) else [each]))

    def stream(self, found: Sequence[Recording], step: float | None = None) -> Iterator[list[Prediction] | AudioError]:
        """For each recording: its prediction, its timeline if there is a `step`, or its error."""
        if step is not None:
            _check_step(step)

        def result(votes: Votes) -> list[Prediction]:
            return [self._whole(votes)] if step is None else list(self._steps(votes, step))

        return (votes if isinstance(votes, AudioError) else result(votes) for votes in self.pipeline.votes(found))

    def _one(self, audio: Audio, sample_rate: int | None) -> Votes:
        (votes,) = self.pipeline.votes([Recording.of(audio, sample_rate)])
        if isinstance(votes, AudioError):
            raise votes
        return votes

    def _whole(self, votes: Votes) -> Prediction:
        probabilities = dict(zip(self.classes, votes.whole(self.classes).tolist()))
        return Prediction(votes.name, probabilities, 0.0, votes.seconds, votes.trained_on)

    def _steps(self, votes: Votes, step: float) -> Iterator[Prediction]:
        # A remainder of under half a step joins the last one.
        edges = np.append(np.arange(max(1, int(votes.seconds / step + 0.5))) * float(step), votes.seconds)
        for start, end, row in zip(edges.tolist(), edges[1:].tolist(), votes.between(self.classes, edges)):
            yield Prediction(votes.name, dict(zip(self.classes, row.tolist())), start, end, votes.trained_on)


def load(
    model: str | os.PathLike[str], *, trust_code: bool = False, torch_device: torch.device | str | None = None
) -> Predictor:
    """A model file, or a fold, run or ensemble folder. Only with `trust_code` is a user's own class imported."""
    return Predictor(members.find(Path(model).expanduser(), trust_code=trust_code), torch_device)


def _check_step(step: float) -> None:
    if not SHORTEST_STEP <= step < float("inf"):
        raise UserError(f"A timeline's step is {step} seconds. Choose {SHORTEST_STEP} or more.")
