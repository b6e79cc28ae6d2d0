"""Scores recordings with the networks themselves. A long one goes through the pipeline a part at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
import torch

from asc_dist.audio import AudioError
from asc_dist.audio.buffer import SampleBuffer
from asc_dist.audio.files import Samples
from asc_dist.audio.scan import Scan
from asc_dist.engine.hardware import default_torch_device
from asc_dist.ensemble.folder import Member
from asc_dist.inference.pipeline import Pipeline, Votes
from asc_dist.inference.recordings import Recording
from asc_dist.inference.steps import Steps, Threshold, edges_of

PART_SECONDS, PART_FRAMES = 300, 1 << 23  # a part has at most the one, and at most the other at the file's own rate
LONGEST_PERIOD, LONGEST_LIVE_PERIOD = 160, 5  # seconds
EDGE_SECONDS = 0.25  # at the end of a part, where the resampler and the FFT lack what follows


class TorchScorer:
    def __init__(self, members: Sequence[Member], torch_device: torch.device | str | None = None) -> None:
        self.classes: list[str] = list(members[0].classifier.classes)
        self.multi_label: bool = members[0].classifier.multi_label
        self.threshold: Threshold = calibration.threshold if (calibration := members[0].calibration) else None
        self.pipeline = Pipeline(members, torch.device(torch_device) if torch_device else default_torch_device())
        svms = sum(len(member.svms) for member in members)
        tops = [member.classifier.front_end.top_hz or 0 for member in members]
        limit = f", using sound below {max(tops) / 1000:.1f} kHz" if all(tops) else ""
        self.summary = f"{len(members)} network(s) with {f'{svms} SVM(s)' if svms else 'no SVMs'}{limit}"

    def has_seen(self, hashes: set[int]) -> bool:
        return self.pipeline.has_seen(hashes)

    def short(self, recordings: Sequence[Recording], step: float | None) -> Iterator[Steps | AudioError]:
        for votes in self.pipeline.votes(recordings):
            if isinstance(votes, AudioError):
                yield votes
            else:
                steps = self._steps(votes, step, edges_of(step, votes.seconds), votes.scan)
                yield steps._replace(trained_on=votes.trained_on)

    def long(self, buffer: SampleBuffer, step: float | None, live: bool) -> Iterator[Steps]:
        held, first = None, 0
        for votes, scored in self._parts(buffer, live):
            held = held.followed_by(votes) if held else votes
            edges = edges_of(step, votes.seconds, first, scored)
            yield self._steps(held, step, edges, buffer.scan)
            held, first = held.after(edges[-1]), first + len(edges) - 1

    def _steps(self, votes: Votes, step: float | None, edges: np.ndarray, scan: Scan) -> Steps:
        if len(edges) == 1:
            return Steps(edges, np.empty((0, len(self.classes))), scan)
        return Steps(edges, votes.between(self.classes, edges) if step else votes.whole(self.classes)[None], scan)

    def _parts(self, buffer: SampleBuffer, live: bool) -> Iterator[tuple[Votes, float]]:
        """The crops that the whole recording would have. Each part holds those that begin before its time."""
        margin = max(member.classifier.features.crop_seconds for member in self.pipeline.members) + EDGE_SECONDS
        buffer.fill(margin)
        period, done = self._period(buffer.sample_rate, live), 0
        most = max(1, int(min(PART_SECONDS, PART_FRAMES / buffer.sample_rate) / period))
        while buffer.seconds:
            buffer.fill((done + (1 if live else most)) * period + margin, (done + most) * period + margin)
            ready = max(done + 1, int((buffer.seconds - margin) / period))
            # One period is scored twice, since the first crop of a part has frames that are padded.
            start, end = max(0, done - 1) * period, math.inf if buffer.ended else ready * period
            votes = self._votes(buffer.cut(start, end + margin))
            yield replace(votes.moved(start).starting(done * period, end), seconds=buffer.seconds), end
            if end == math.inf:
                return
            done = ready

    def _votes(self, samples: Samples) -> Votes:
        (votes,) = self.pipeline.votes([Recording("The audio", lambda: samples, 0)], lambda *_: True)
        if isinstance(votes, AudioError):
            raise votes
        return votes

    def _period(self, sample_rate: int, live: bool) -> float:
        """The seconds after which all members begin a crop on a whole sample, unless that is too long a wait."""
        all_features = [member.classifier.features for member in self.pipeline.members]
        hops = [Fraction(each.crop_frames // 2 * each.hop, each.sample_rate) for each in all_features]
        periods = _common_multiple([*hops, Fraction(1, sample_rate)]), _common_multiple(hops)
        longest = LONGEST_LIVE_PERIOD if live else LONGEST_PERIOD
        return next((period for period in periods if period <= longest), float(max(hops)))


def _common_multiple(times: list[Fraction]) -> float:
    return math.lcm(*(time.numerator for time in times)) / math.gcd(*(time.denominator for time in times))
