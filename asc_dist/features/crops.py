"""Where a clip's crops begin, and how a batch of them is cut in one gather."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from asc_dist.features.frontend import STEPS_PER_UNIT
from asc_dist.recipe.schema import Features


def crop_starts(frames: int, crop_frames: int) -> Tensor:
    """Where a clip's test-time crops begin: they overlap by half, and the last ends at the clip's end.

    `frames` may be symbolic, so that an exported graph takes any length.
    """
    last, hop = torch.sym_max(0, frames - crop_frames), crop_frames // 2
    return (torch.arange((last + hop - 1) // hop + 1) * hop).clamp_max(last)


def crop_times(features: Features, frames: int) -> Tensor:
    """`crop_starts` in seconds, as float64."""
    return (crop_starts(frames, features.crop_frames) * features.hop).double() / features.sample_rate


def starts_at(times: Tensor, features: Features, frames: int, crop_frames: int) -> Tensor:
    """The first frames of the crops that begin nearest to `times` and still end within the clip."""
    per_second = torch.tensor(features.sample_rate / features.hop, dtype=torch.float64)
    return (times * per_second).round().long().clamp_max(torch.sym_max(0, frames - crop_frames))


def crop_rows(starts: Tensor, lengths: Tensor, crop_frames: int) -> Tensor:
    """(crops,) each -> (crops, crop_frames): each crop's frames within its clip, which repeats if it is short."""
    return (starts[:, None] + torch.arange(crop_frames, device=starts.device)) % lengths[:, None]


def log_power(log_mel: Tensor) -> Tensor:
    """(crops, frames, bands) as stored -> (crops, bands, frames) of natural-log power."""
    return log_mel.transpose(1, 2).contiguous().float() / STEPS_PER_UNIT


@dataclass(frozen=True)
class Spectrograms:
    """Many clips' spectrograms in one array."""

    log_mel: Tensor  # (all frames, bands) int16, clip after clip; float32 for a waveform's rows
    lengths: np.ndarray  # (clips,) frames
    crop_frames: int
    tagger_embeddings: Tensor | None = None  # (all test-time crops, tagger_size)

    @classmethod
    def of(cls, clips: Sequence[Tensor], crop_frames: int, tagger_embeddings: Tensor | None = None) -> "Spectrograms":
        log_mel = clips[0] if len(clips) == 1 else torch.cat(list(clips))
        return cls(log_mel, np.array([len(clip) for clip in clips]), crop_frames, tagger_embeddings)

    @property
    def nbytes(self) -> int:
        return self.log_mel.nbytes + (0 if self.tagger_embeddings is None else self.tagger_embeddings.nbytes)

    def to(self, torch_device: torch.device) -> "Spectrograms":
        embeddings = None if self.tagger_embeddings is None else self.tagger_embeddings.to(torch_device)
        return replace(self, log_mel=self.log_mel.to(torch_device), tagger_embeddings=embeddings)

    @cached_property
    def _starts(self) -> list[np.ndarray]:
        by_length = {length: crop_starts(length, self.crop_frames).numpy() for length in set(self.lengths.tolist())}
        return [by_length[length] for length in self.lengths.tolist()]

    @cached_property
    def crop_counts(self) -> np.ndarray:
        """How many test-time crops each clip has."""
        return np.array([len(starts) for starts in self._starts])

    @cached_property
    def _first_frames(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def _first_crops(self) -> np.ndarray:
        return np.cumsum(self.crop_counts) - self.crop_counts

    def test_crops(self, clips: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The clip and the first frame of each test-time crop of `clips`."""
        return np.repeat(clips, self.crop_counts[list(clips)]), np.concatenate([self._starts[clip] for clip in clips])

    def start_choices(self, clips: np.ndarray, wrap: bool) -> np.ndarray:
        """At how many frames a training crop of each clip may begin."""
        return self.lengths[clips] if wrap else np.maximum(self.lengths[clips] - self.crop_frames, 0) + 1

    def locate(self, clips: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """(3 or 4, crops): what `gather` needs to know of each crop."""
        index = [self._first_frames[clips], starts, self.lengths[clips]]
        if self.tagger_embeddings is not None:
            index.append(self._first_crops[clips] + self.nearest_test_crop(clips, starts))
        return np.stack(index)

    def gather(self, index: Tensor) -> list[Tensor]:
        """The crops as stored, (crops, frames, bands), then their tagger embeddings if there are any."""
        rows = index[0, :, None] + crop_rows(index[1], index[2], self.crop_frames)
        crops = self.log_mel.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        return [crops] if self.tagger_embeddings is None else [crops, self.tagger_embeddings.index_select(0, index[3])]

    def cut(self, clips: np.ndarray, starts: np.ndarray, torch_device: torch.device) -> tuple[Tensor, list[Tensor]]:
        """Log-power crops, (crops, bands, frames), and a list that holds their tagger embeddings if there are any."""
        index = torch.from_numpy(self.locate(clips, starts)).to(self.log_mel.device)
        crops, *embeddings = (tensor.to(torch_device) for tensor in self.gather(index))
        return log_power(crops), embeddings

    def nearest_test_crop(self, clips: np.ndarray, starts: np.ndarray) -> np.ndarray:
        hop, last = self.crop_frames // 2, self.crop_counts[clips] - 1
        regular = np.minimum((starts + hop // 2) // hop, last)
        last_start = np.maximum(self.lengths[clips] - self.crop_frames, 0)
        return np.where(abs(last_start - starts) < abs(regular * hop - starts), last, regular)
