"""Lines a frozen tagger up with the network that it guides: one embedding for each test-time crop."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asc_dist import audio
from asc_dist.engine.score import score_crops
from asc_dist.features.crops import Spectrograms, crop_times, starts_at
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger
from asc_dist.recipe.schema import Features


def embed_audio(tagger: Classifier | HubTagger, source: Path | bytes, guided: Features, frames: int) -> Tensor:
    """(crops, tagger_size), for a clip that has `frames` frames under the guided network's settings."""
    if isinstance(tagger, HubTagger):
        return tagger.embed(source, crop_times(guided, frames).tolist(), guided.crop_seconds)
    log_mel = tagger.front_end.spectrogram(audio.blocks(source, tagger.features.sample_rate))
    return embed_spectrogram(tagger, log_mel, guided, frames)


def embed_spectrogram(tagger: Classifier, log_mel: Tensor, guided: Features, frames: int) -> Tensor:
    """`embed_audio`, from the tagger's own spectrogram of the clip."""
    crop_frames = tagger.features.frames_in(guided.crop_seconds)
    starts = starts_at(crop_times(guided, frames), tagger.features, len(log_mel), crop_frames).numpy()
    _, embeddings = score_crops(tagger, Spectrograms.of([log_mel], crop_frames), np.zeros_like(starts), starts)
    return torch.from_numpy(embeddings)
