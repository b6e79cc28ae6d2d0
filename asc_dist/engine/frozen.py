"""A frozen backbone's output, computed once for all folds and seeds, and the batches that a head learns from.

The backbone never runs during training, so augmentation is cached too: as further views of every test-time crop.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from asc_dist.data.clip import hash_of
from asc_dist.data.copy import Copy
from asc_dist.engine import cache
from asc_dist.engine.batches import BATCH, Sampler
from asc_dist.engine.score import encode_clips, in_batches
from asc_dist.features.augment import Augmenter, draw_mixup, mix
from asc_dist.features.crops import Spectrograms
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import weights_digest
from asc_dist.recipe.schema import Augment, Recipe
from asc_dist.system.tensor_file import Tensors

CLIPS_AT_ONCE = 128


@dataclass(frozen=True)
class Encoded:
    views: list[Tensor]  # each (all test-time crops, size). The first is not augmented.
    counts: np.ndarray  # (clips,): each clip's number of crops

    def rows(self, clips: Sequence[int]) -> np.ndarray:
        ends = np.cumsum(self.counts)
        return np.concatenate([np.arange(ends[clip] - self.counts[clip], ends[clip]) for clip in clips])

    def of(self, clips: Sequence[int]) -> Tensor:
        """(their crops, views, size)."""
        rows = torch.from_numpy(self.rows(clips))
        return torch.stack([view[rows] for view in self.views], 1)


def encode(copy: Copy, classifier: Classifier, spectrograms: Spectrograms, settings: Augment) -> Encoded:
    """Of every clip in the copy, from the cache if it is there."""
    # What pairs clips can't be cached for one of them.
    alone = Augment(**settings.model_dump(exclude={"mixup", "mixstyle", "mixstyle_alpha", "extra", "views"}))
    augmenter = Augmenter(alone, classifier.front_end)
    microphones = weights_digest([torch.from_numpy(augmenter.microphones).round(decimals=2)])
    varied = [alone.model_dump(exclude={"microphone_folder"}), microphones]

    def view(number: int) -> Tensor:
        def compute(clips: Sequence[int]) -> Generator[Tensor, None, None]:
            for first in range(0, len(clips), CLIPS_AT_ONCE):
                some = clips[first : first + CLIPS_AT_ONCE]
                seeds = [[number, *copy.clips[clip].digest.encode()] for clip in some]
                outputs = (
                    _encode_augmented(classifier, spectrograms, some, augmenter, seeds)
                    if number
                    else encode_clips(classifier, spectrograms, some)
                )
                yield from outputs.split(spectrograms.crop_counts[list(some)].tolist())

        key = [cache.VERSION, classifier.encoder_key, *([number, *varied] if number else [])]
        size = 4 * classifier.network.head.in_features * int(spectrograms.crop_counts.sum())
        title = f"Backbone, view {number + 1} of {settings.views + 1}" if settings.views else "Backbone"
        return cache.cached(copy, f"backbone-{hash_of(key)}", title, compute, size)[0]

    return Encoded([view(number) for number in range(settings.views + 1)], spectrograms.crop_counts)


def _encode_augmented(
    classifier: Classifier,
    spectrograms: Spectrograms,
    clips: Sequence[int],
    augmenter: Augmenter,
    seeds: list[list[int]],
) -> Tensor:
    """Each clip has its own random numbers, so its views don't depend on what else is in the copy."""
    owners, torch_device, each = spectrograms.test_crops(clips)[0], classifier.torch_device, []
    for clip, random in zip(clips, map(np.random.default_rng, seeds)):
        count = spectrograms.crop_counts[clip]
        own = {"starts": random.integers(spectrograms.start_choices(np.full(count, clip), augmenter.settings.shift))}
        each.append(own | augmenter.draw_recording(count, random) | augmenter.draw_masks_and_mixup(count, random))
    draws = {name: np.concatenate([own[name] for own in each]) for name in each[0]}

    def encoded(batch: slice) -> list[Tensor]:
        crops = spectrograms.cut(owners[batch], draws["starts"][batch], torch_device)[0]
        own = {name: torch.from_numpy(values[batch]).to(torch_device) for name, values in draws.items()}
        (inputs,) = augmenter.mask_and_mix(augmenter.vary_recording(crops, own), [], own)
        return [classifier.backbone.encoder(inputs[:, None])]

    return in_batches(classifier, encoded, len(owners))[0]


class EncodedBatches(Sampler):
    """One view of one crop of each clip: inputs are (clips, size)."""

    def __init__(
        self, encoded: Encoded, clips: Sequence[int], truth: np.ndarray, recipe: Recipe, torch_device: torch.device
    ) -> None:
        super().__init__(clips, truth, recipe, torch_device)
        self.counts, self.mixup = encoded.counts[self.clips] * len(encoded.views), recipe.augment.mixup
        self.firsts = np.cumsum(self.counts) - self.counts
        self.outputs = encoded.of(clips).flatten(0, 1).to(torch_device)

    def draw(self, step: int, rank: int = 0) -> dict[str, np.ndarray | Tensor]:
        rows, random = self.rows_at(step), np.random.default_rng([self.seed, BATCH, step])
        draws = {"targets": self.truth[rows], "index": self.firsts[rows] + random.integers(self.counts[rows])}
        self.seed_dropout(step, rank)
        return {**draws, **draw_mixup(self.mixup, self.size, random)}

    def make(self, draws: Tensors, rank: int = 0, processes: int = 1) -> list[Tensor]:
        whole = mix([self.outputs.index_select(0, draws["index"]), draws["targets"].float()], draws)
        return [tensor.chunk(processes)[rank] for tensor in whole]
