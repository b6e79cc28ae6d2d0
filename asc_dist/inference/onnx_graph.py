"""From waveforms to probabilities as one module that can be traced for any batch size and length."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from asc_dist.ensemble.combine import mean_over_svms, over_members
from asc_dist.ensemble.folder import Member
from asc_dist.features.crops import crop_rows, crop_starts, crop_times, log_power, starts_at
from asc_dist.features.waveform import WaveFrontEnd
from asc_dist.inference.members import front_end_key, tagger_key
from asc_dist.inference.onnx_extractors import portable
from asc_dist.inference.onnx_front_end import PortableFrontEnd
from asc_dist.models.classifier import Classifier
from asc_dist.models.encoders.audio import AudioEncoder
from asc_dist.recipe.schema import Features, Waveform


class Graph(nn.Module):
    """(batch, samples) -> probabilities, (batch, classes), and each member's own, (batch, members, classes).

    Members share front ends and frozen networks, as they do in `Predictor`.
    """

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

    def forward(self, waveform: Tensor) -> tuple[Tensor, Tensor]:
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
        combined = calibration(evidence) if (calibration := self.members[0].calibration) else evidence.probabilities
        return combined, torch.stack([own for own, _ in votes], 1)


def _cut(log_mel: Tensor, starts: Tensor, crop_frames: int) -> Tensor:
    """(batch, frames, bands) -> (batch * len(starts), bands, crop_frames) of log power."""
    rows = crop_rows(starts, torch.full_like(starts, log_mel.shape[1]), crop_frames)
    return log_power(log_mel.index_select(1, rows.flatten()).reshape(-1, crop_frames, log_mel.shape[2]))


def _embed(tagger: Classifier, log_mel: Tensor, guided: Features, frames: int) -> Tensor:
    crop_frames = tagger.features.frames_in(guided.crop_seconds)
    starts = starts_at(crop_times(guided, frames), tagger.features, log_mel.shape[1], crop_frames)
    return tagger(_cut(log_mel, starts, crop_frames))[1]
