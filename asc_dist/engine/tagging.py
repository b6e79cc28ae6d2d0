"""Lines a frozen tagger up with the network that it guides: one embedding for each test-time crop."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from asc_dist import audio
from asc_dist.engine.score import score_crops
from asc_dist.features.crops import Spectrograms, crop_times, starts_at
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger
from asc_dist.recipe.schema import Features


def embed_clips(
    tagger: Classifier | HubTagger, sources: Iterable[audio.Source], guided: Features, lengths: Sequence[int]
) -> Iterator[Tensor]:
    """(crops, tagger_size) for each clip. `lengths` are their frames under the guided network's settings."""
    if isinstance(tagger, HubTagger):  # its batches run across clips
        times = [crop_times(guided, frames).tolist() for frames in lengths]
        each = (tagger.stretches(source, starts, guided.crop_seconds) for source, starts in zip(sources, times))
        rows = tagger.embed(chain.from_iterable(each))
        yield from (torch.stack(list(islice(rows, len(starts)))) for starts in times)
        return
    for source, frames in zip(sources, lengths):
        log_mel = tagger.front_end.spectrogram(audio.blocks(source, tagger.features.sample_rate))
        yield embed_spectrogram(tagger, log_mel, guided, frames)


def embed_audio(tagger: Classifier | HubTagger, source: audio.Source, guided: Features, frames: int) -> Tensor:
    return next(embed_clips(tagger, [source], guided, [frames]))


def embed_spectrogram(tagger: Classifier, log_mel: Tensor, guided: Features, frames: int) -> Tensor:
    """The same, from the tagger's own spectrogram of a clip."""
    crop_frames = tagger.features.frames_in(guided.crop_seconds)
    starts = starts_at(crop_times(guided, frames), tagger.features, len(log_mel), crop_frames).numpy()
    _, embeddings = score_crops(tagger, Spectrograms.of([log_mel], crop_frames), np.zeros_like(starts), starts)
    return torch.from_numpy(embeddings)
