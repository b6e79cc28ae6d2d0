"""From waveforms to probabilities as one module that can be traced for any batch size and length."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.ensemble.combine import mean_over_svms, over_members
from asc_dist.ensemble.folder import Member
from asc_dist.features.crops import crop_rows, crop_starts, crop_times, log_power, starts_at
from asc_dist.features.frontend import FrontEnd
from asc_dist.features.waveform import WaveFrontEnd
from asc_dist.inference.members import front_end_key, tagger_key
from asc_dist.inference.onnx_extractors import portable
from asc_dist.models.classifier import Classifier
from asc_dist.models.encoders.audio import AudioEncoder
from asc_dist.recipe.schema import Features, Waveform


class PortableFrontEnd(FrontEnd):
    """Its Fourier transform is two matrix products: one Cooley-Tukey step, with fft = rows * columns.

    Where fft is no power of two, onnxruntime's own STFT is slow and wrong by several percent in quiet bands.
    """

    first: Tensor
    second: Tensor

    def __init__(self, settings: Features) -> None:
        super().__init__(settings)
        self.rows = max(n for n in range(1, math.isqrt(settings.fft) + 1) if settings.fft % n == 0)
        self.columns = settings.fft // self.rows
        row, column = (torch.arange(n, dtype=torch.float64) for n in (self.rows, self.columns))
        angle = -2 * math.pi * row[:, None] * row / self.rows
        self.register_buffer("first", torch.stack([angle.cos(), angle.sin()], 1).flatten(0, 1).float())
        bins = row[:, None, None] + self.rows * column[: self.columns // 2 + 1]
        angle = -2 * math.pi * bins * column[:, None] / settings.fft
        from_real, from_imaginary = torch.cat([angle.cos(), angle.sin()], 2), torch.cat([-angle.sin(), angle.cos()], 2)
        self.register_buffer("second", torch.cat([from_real, from_imaginary], 1).float())

    def mel(self, padded: Tensor) -> Tensor:
        fft, hop = self.settings.fft, self.settings.hop
        count, span = (padded.shape[1] - fft) // hop + 1, math.ceil(fft / hop)
        # Frames are gathered a hop at a time, which is far quicker than sample by sample.
        hops = F.pad(padded, (0, hop)).narrow(1, 0, (count + span - 1) * hop).reshape(padded.shape[0], -1, hop)
        frames = hops.index_select(1, (torch.arange(count)[:, None] + torch.arange(span)).flatten())
        frames = frames.reshape(-1, span * hop)[:, :fft] * self.window
        half = (self.first @ frames.reshape(-1, self.rows, self.columns)).reshape(-1, self.rows, 2 * self.columns)
        real, imaginary = (half.transpose(0, 1) @ self.second).chunk(2, dim=2)
        power = (real * real + imaginary * imaginary).permute(1, 2, 0).flatten(1)[:, : fft // 2 + 1]
        return power.reshape(padded.shape[0], -1, fft // 2 + 1) @ self.filters

    def whole(self, waves: Tensor) -> Tensor:
        """`spectrogram`, all at once: (batch, samples) -> (batch, frames, bands)."""
        repeats = (self.settings.fft // 2) // waves.shape[1] + 1
        return self.log_mel(self.reflect(self.emphasise(waves).repeat(1, repeats)))


class Graph(nn.Module):
    """(batch, samples) -> (batch, classes). Members share front ends and frozen networks, as they do in `Predictor`."""

    def __init__(self, members: Sequence[Member]) -> None:
        super().__init__()
        self.members = members
        self.parts = nn.ModuleList(
            part for m in members for part in (m.classifier, *m.svms.values(), m.novelty) if part
        )
        classifiers = [part for part in self.modules() if isinstance(part, Classifier)]
        settings = {front_end_key(part.features): part.features for part in classifiers}
        self.front_ends = {
            key: WaveFrontEnd(features) if isinstance(features, Waveform) else PortableFrontEnd(features)
            for key, features in settings.items()
        }
        self.parts.extend(self.front_ends.values())
        self.encoder_keys = [m.classifier.encoder_key if m.classifier.model.is_frozen else None for m in members]

    @contextmanager
    def in_torch(self) -> Iterator[None]:
        """While it is traced, no backbone may use its library's feature extractor."""
        encoders = [part for part in self.modules() if isinstance(part, AudioEncoder)]
        for encoder in encoders:
            encoder.portable = portable(encoder.extractor, encoder.about["name"])
        try:
            yield
        finally:
            for encoder in encoders:
                encoder.portable = None

    def forward(self, waveform: Tensor) -> Tensor:
        log_mel = {key: front_end.whole(waveform) for key, front_end in self.front_ends.items()}
        tagged, encoded, votes = {}, {}, []
        for member, encoder_key in zip(self.members, self.encoder_keys):
            classifier, tagger_embedding = member.classifier, []
            features = classifier.features
            own = log_mel[front_end_key(features)]
            if isinstance(tagger := classifier.tagger, Classifier):
                if (key := tagger_key(classifier)) not in tagged:
                    tagged[key] = _embed(tagger, log_mel[front_end_key(tagger.features)], features, own.shape[1])
                tagger_embedding = [tagged[key]]
            crops = _cut(own, crop_starts(own.shape[1], features.crop_frames), features.crop_frames)
            if encoder_key:
                if encoder_key not in encoded:
                    encoded[encoder_key] = classifier.encode(crops)
                probabilities, embeddings = classifier.from_encoded(encoded[encoder_key])
            else:
                probabilities, embeddings = classifier(crops, *tagger_embedding)
            if member.svms:
                probabilities = mean_over_svms(member.svms, embeddings)
            novelty = (
                member.novelty(embeddings).reshape(waveform.shape[0], -1).mean(1, True)
                if member.novelty
                else torch.zeros(())
            )
            votes.append((probabilities.reshape(waveform.shape[0], -1, len(classifier.classes)).mean(1), novelty))
        evidence = over_members(((*vote, torch.ones(())) for vote in votes), self.members[0].combine)
        return calibration(evidence) if (calibration := self.members[0].calibration) else evidence.probabilities


def _cut(log_mel: Tensor, starts: Tensor, crop_frames: int) -> Tensor:
    """(batch, frames, bands) -> (batch * len(starts), bands, crop_frames) of log power."""
    rows = crop_rows(starts, torch.full_like(starts, log_mel.shape[1]), crop_frames)
    return log_power(log_mel.index_select(1, rows.flatten()).reshape(-1, crop_frames, log_mel.shape[2]))


def _embed(tagger: Classifier, log_mel: Tensor, guided: Features, frames: int) -> Tensor:
    crop_frames = tagger.features.frames_in(guided.crop_seconds)
    starts = starts_at(crop_times(guided, frames), tagger.features, log_mel.shape[1], crop_frames)
    return tagger(_cut(log_mel, starts, crop_frames))[1]
