"""Takes recordings through every member, a group at a time, computing whatever they share once."""

from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from asc_dist.audio import AudioError
from asc_dist.audio.scan import Scan
from asc_dist.data.clip import Clip
from asc_dist.data.seen import hashes_of_audio
from asc_dist.engine.score import CropScores, encode_clips, score_clips, score_encoded
from asc_dist.engine.tagging import embed_audio, embed_spectrogram
from asc_dist.ensemble.calibration import Calibration
from asc_dist.ensemble.combine import Evidence, Vote, combine, svm_probabilities
from asc_dist.ensemble.folder import Member
from asc_dist.features.crops import Spectrograms, crop_times
from asc_dist.features.waveform import front_end_for
from asc_dist.inference.members import front_end_key, tagger_key
from asc_dist.inference.recordings import Recording
from asc_dist.inference.steps import mean_between
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger
from asc_dist.recipe.schema import Combine
from asc_dist.scoring.scores import mean_per_clip
from asc_dist.system.cpus import granted_cpus
from asc_dist.system.processes import feeding_threads, in_processes
from asc_dist.system.threads import JOBS_PER_THREAD, in_threads, thread_pool

GROUP_SECONDS = 3600  # of audio in a group, unless one recording is longer. Two groups' spectrograms are held.
ROUNDING_SECONDS = 1e-6
MayVote = Callable[[int, Member], bool]
T = TypeVar("T")


@dataclass(frozen=True)
class Crops:
    """What one member made of a recording's crops."""

    classes: list[str]
    probabilities: np.ndarray  # (crops, classes)
    embeddings: np.ndarray  # (crops, embedding)
    starts: np.ndarray  # (crops,) seconds
    ends: np.ndarray
    novelty: np.ndarray  # (crops,)

    def whole(self) -> Vote:
        mean = mean_per_clip(self.probabilities, np.array([len(self.starts)]))
        return Vote(self.classes, mean, novelty=float(self.novelty.mean()))

    def between(self, edges: np.ndarray) -> Vote:
        """A row for each step. Within a step, a crop counts by the time that it spends there."""
        rows, novelty = (mean_between(edges, self.starts, self.ends, x) for x in (self.probabilities, self.novelty))
        return Vote(self.classes, rows, novelty=novelty)

    def only(self, kept: np.ndarray) -> "Crops":
        """Without embeddings, which would fill the memory over a long recording."""
        arrays = {name: array[kept] for name, array in self._arrays().items()}
        return Crops(self.classes, **arrays | {"embeddings": np.empty((kept.sum(), 0))})

    def followed_by(self, later: "Crops") -> "Crops":
        arrays = {name: np.concatenate([array, getattr(later, name)]) for name, array in self._arrays().items()}
        return Crops(self.classes, **arrays)

    def _arrays(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "classes"}


@dataclass
class Votes:
    """What the members made of one recording."""

    name: str
    seconds: float
    how: Combine = "mean"
    calibration: Calibration | None = None
    members: list[Crops] = field(default_factory=list)
    trained_on: bool = False  # by any member. Not looked up where the caller chooses who may vote.
    scan: Scan = field(default_factory=Scan)  # the same

    def whole(self, classes: list[str], scored: Clip | None = None) -> np.ndarray:
        """(classes,). For a clip that is `scored`, the calibration leaves out the labels of its location."""
        evidence = combine((crops.whole() for crops in self.members), classes, 1, self.how)
        return (
            self.calibration.held_out(evidence, [scored]) if self.calibration and scored else self._calibrated(evidence)
        )[0]

    def between(self, classes: list[str], edges: np.ndarray) -> np.ndarray:
        """(len(edges) - 1, classes)."""
        votes = (crops.between(edges) for crops in self.members)
        return self._calibrated(combine(votes, classes, len(edges) - 1, self.how))

    def _calibrated(self, evidence: Evidence) -> np.ndarray:
        return (self.calibration(evidence) if self.calibration else evidence.probabilities).float().numpy()

    def moved(self, seconds: float) -> "Votes":
        """Of a part that begins so long into its recording."""
        members = [replace(crops, starts=crops.starts + seconds, ends=crops.ends + seconds) for crops in self.members]
        return replace(self, members=members)

    def starting(self, start: float, end: float) -> "Votes":
        """With the crops that begin from `start` on and before `end`."""
        times = [crops.starts + ROUNDING_SECONDS for crops in self.members]
        return replace(self, members=[c.only((start <= t) & (t < end)) for c, t in zip(self.members, times)])

    def after(self, seconds: float) -> "Votes":
        """With the crops that end later."""
        return replace(self, members=[crops.only(crops.ends > seconds) for crops in self.members])

    def followed_by(self, later: "Votes") -> "Votes":
        return replace(later, members=[own.followed_by(more) for own, more in zip(self.members, later.members)])


@dataclass
class _Analysis:
    """What decoding finds, in a form that another process can return."""

    log_mel: dict[str, np.ndarray] = field(default_factory=dict)  # by front end
    seconds: float = 0
    trained_on: bool = False
    scan: Scan = field(default_factory=Scan)


@dataclass(frozen=True)
class _Decoded:
    recording: Recording
    log_mel: dict[str, Tensor]  # by front end
    votes: Votes
    tagger_embeddings: dict[Hashable, Tensor] = field(default_factory=dict)
    encoded: dict[str, Tensor] = field(default_factory=dict)  # by frozen backbone

    def embedded_for(self, classifier: Classifier) -> Tensor:
        """The output of the classifier's tagger."""
        tagger, guided = classifier.tagger, classifier.features
        if (key := tagger_key(classifier)) not in self.tagger_embeddings:
            frames = len(self.log_mel[front_end_key(guided)])
            if isinstance(tagger, HubTagger):
                self.tagger_embeddings[key] = embed_audio(tagger, self.recording.open(), guided, frames)
            elif tagger:
                own = self.log_mel[front_end_key(tagger.features)]
                self.tagger_embeddings[key] = embed_spectrogram(tagger, own, guided, frames)
        return self.tagger_embeddings[key]


class Pipeline:
    def __init__(self, members: Sequence[Member], torch_device: torch.device) -> None:
        self.members = members
        taggers: dict[Hashable, Classifier | HubTagger] = {}
        for member in members:
            if tagger := member.classifier.tagger:
                identity = tagger.digest, tagger.features if isinstance(tagger, Classifier) else tagger.name
                member.classifier.tagger = taggers.setdefault(identity, tagger)
            member.classifier.place(torch_device)
        parts = [*(member.classifier for member in members), *taggers.values()]
        settings = {front_end_key(part.features): part.features for part in parts if isinstance(part, Classifier)}
        # On the CPU, as the feature cache computes them.
        self.front_ends = {key: front_end_for(features) for key, features in settings.items()}

    def has_seen(self, hashes: set[int]) -> bool:
        return any(not member.classifier.seen_hashes.isdisjoint(hashes) for member in self.members)

    def votes(self, recordings: Sequence[Recording], may_vote: MayVote | None = None) -> Iterator[Votes | AudioError]:
        """In order. `may_vote` is asked about each recording, by its index, and each member."""

        def analyse_here(index: int) -> _Analysis | AudioError:
            return self._analyse(recordings[index], not may_vote)

        jobs = 0 if any(recording.pipe for recording in recordings) else len(recordings)  # a pipe is read only once
        groups = list(_groups(recordings, granted_cpus() * JOBS_PER_THREAD))
        with in_processes(analyse_here, jobs) as analyse:
            analysed = _in_turn(analyse, groups) if analyse is analyse_here else _ahead(analyse, groups)
            with closing(analysed):
                for group, analyses in zip(groups, analysed):
                    yield from self._group_votes(recordings, group, analyses, may_vote)

    def _group_votes(
        self,
        recordings: Sequence[Recording],
        group: range,
        analyses: list[_Analysis | AudioError],
        may_vote: MayVote | None,
    ) -> list[Votes | AudioError]:
        results = [self._decoded(recordings[i], analysis) for analysis, i in zip(analyses, group)]
        for member in self.members:
            allowed = (result for i, result in zip(group, results) if not may_vote or may_vote(i, member))
            if decoded := [result for result in allowed if isinstance(result, _Decoded)]:
                _score(member, decoded)
        return [result.votes if isinstance(result, _Decoded) else result for result in results]

    def _analyse(self, recording: Recording, recognise: bool) -> _Analysis | AudioError:
        found = _Analysis()

        def timed(rate: int) -> Iterator[np.ndarray]:
            samples = 0
            for block in recording.blocks(rate, found.scan if recognise and not found.log_mel else None):
                samples += len(block)
                yield block
            found.seconds = samples / rate

        try:
            for key, front_end in self.front_ends.items():
                found.log_mel[key] = front_end.spectrogram(timed(front_end.settings.sample_rate)).numpy()
            found.trained_on = recognise and self.has_seen(hashes_of_audio(recording.open(), found.scan))
        except AudioError as error:
            return AudioError(error.reason, recording.name)
        return found

    def _decoded(self, recording: Recording, found: _Analysis | AudioError) -> _Decoded | AudioError:
        if isinstance(found, AudioError):
            return found
        first, log_mel = self.members[0], {key: torch.from_numpy(rows) for key, rows in found.log_mel.items()}
        votes = Votes(recording.name, found.seconds, first.combine, first.calibration, [], found.trained_on, found.scan)
        return _Decoded(recording, log_mel, votes)


def _in_turn(analyse: Callable[[int], T], groups: list[range]) -> Generator[list[T], None, None]:
    """Decoding ends before the networks start, since both set torch's number of threads."""
    for group in groups:
        yield list(in_threads(analyse, group, min(granted_cpus(), len(group))))


def _ahead(analyse: Callable[[int], T], groups: list[range]) -> Generator[list[T], None, None]:
    """Other processes decode the next group while the networks score this one."""
    with thread_pool(feeding_threads()) as pool:
        for analyses, _ in pairwise(pool.map(analyse, group) for group in [*groups, range(0)]):
            yield list(analyses)


def _score(member: Member, decoded: list[_Decoded]) -> None:
    classifier, features = member.classifier, member.classifier.features
    times = [crop_times(features, len(clip.log_mel[front_end_key(features)])).numpy() for clip in decoded]
    scored = _crop_scores(classifier, decoded)
    probabilities = svm_probabilities(member.svms, scored.embeddings) if member.svms else scored.probabilities
    novelty = (
        member.novelty(torch.from_numpy(scored.embeddings)).numpy() if member.novelty else np.zeros(len(probabilities))
    )
    for clip, starts, last in zip(decoded, times, np.cumsum(scored.counts)):
        rows, ends = slice(last - len(starts), last), starts + features.crop_seconds
        ends[-1] = max(ends[-1], clip.votes.seconds)  # frames leave out less than a hop at the end
        clip.votes.members.append(
            Crops(classifier.classes, probabilities[rows], scored.embeddings[rows], starts, ends, novelty[rows])
        )


def _crop_scores(classifier: Classifier, decoded: list[_Decoded]) -> CropScores:
    def spectrograms(clips: list[_Decoded]) -> Spectrograms:
        embeddings = torch.cat([clip.embedded_for(classifier) for clip in clips]) if classifier.tagger else None
        log_mel = [clip.log_mel[front_end_key(classifier.features)] for clip in clips]
        return Spectrograms.of(log_mel, classifier.features.crop_frames, embeddings)

    if not classifier.model.is_frozen:
        return score_clips(classifier, spectrograms(decoded), range(len(decoded)))
    key = classifier.encoder_key
    if new := [clip for clip in decoded if key not in clip.encoded]:
        outputs = encode_clips(classifier, together := spectrograms(new), range(len(new)))
        for clip, own in zip(new, outputs.split(together.crop_counts.tolist())):
            clip.encoded[key] = own
    each = [clip.encoded[key] for clip in decoded]
    return score_encoded(classifier, torch.cat(each), np.array([len(own) for own in each]))


def _groups(recordings: Sequence[Recording], most: int) -> Iterator[range]:
    first, seconds = 0, 0.0
    for index, recording in enumerate(recordings):
        if index > first and (index - first == most or seconds + recording.seconds > GROUP_SECONDS):
            yield range(first, index)
            first, seconds = index, 0.0
        seconds += recording.seconds
    if recordings:
        yield range(first, len(recordings))
