"""The batch at each step, which depends on the seed and the step alone."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asc_dist.engine import hardware
from asc_dist.features.augment import Augmenter
from asc_dist.features.crops import Spectrograms, log_power
from asc_dist.recipe.schema import Recipe
from asc_dist.system.tensor_file import Tensors

ORDER, BATCH, DROPOUT = range(3)  # separate streams of random numbers
GATHERED = ("log_mel", "tagger_embeddings")


class SoftTargets(NamedTuple):
    """What a teacher sets for each test-time crop of the training clips. A training crop gets those of the nearest."""

    targets: np.ndarray  # (crops, classes), in place of the labels
    embeddings: np.ndarray | None  # (crops, size), which follow any tagger embeddings in a batch


class Sampler:
    """Which clips make up each batch."""

    def __init__(self, clips: Sequence[int], truth: np.ndarray, recipe: Recipe, torch_device: torch.device) -> None:
        """`truth` is (len(clips), classes), bool."""
        self.clips, self.truth, self.torch_device = np.array(clips), truth, torch_device
        self.size, self.seed = min(recipe.train.batch_size, len(clips)), recipe.train.seed
        self.weights = balancing_weights(truth) if recipe.data.balance else None
        self.per_epoch = len(clips) // self.size  # what is left over differs from epoch to epoch
        self._epoch, self._order = -1, self.clips

    def at(self, step: int, rank: int = 0, processes: int = 1) -> list[Tensor]:
        """One process's share of the batch: inputs (clips, 1, bands, frames), targets, and any tagger embeddings."""
        return self.make(hardware.upload(self.draw(step, rank), self.torch_device), rank, processes)

    def draw(self, step: int, rank: int = 0) -> dict[str, np.ndarray | Tensor]:
        """All that is random about a batch, with the same names and shapes at every step. Also seeds the dropout."""
        raise NotImplementedError

    def make(self, draws: Tensors, rank: int = 0, processes: int = 1) -> list[Tensor]:
        """Tensor operations alone. Every process makes the whole batch, because mixup pairs clips across it."""
        raise NotImplementedError

    def rows_at(self, step: int) -> np.ndarray:
        """(batch,): places in `clips`."""
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._shuffled(epoch)
        return self._order[position * self.size : (position + 1) * self.size]

    def seed_dropout(self, step: int, rank: int) -> None:
        hardware.seed(self.torch_device, int(np.random.default_rng([self.seed, DROPOUT, step, rank]).integers(2**63)))

    def _shuffled(self, epoch: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, ORDER, epoch])
        order = random.permutation(len(self.clips))
        if self.weights is None:
            return order
        # Evenly spaced draws repeat a clip no more often than balance needs, and so leave balanced data as it is.
        edges = np.cumsum(self.weights[order])
        draws = (np.arange(len(order)) + random.random()) * edges[-1] / len(order)
        return random.permutation(order[np.searchsorted(edges, draws)])


def balancing_weights(truth: np.ndarray) -> np.ndarray:
    """(clips, classes) -> (clips,), so that every class weighs the same."""
    kinds = np.c_[truth, ~truth.any(1)]  # clips with no tag count as a class
    return (kinds / kinds.sum(0).clip(1)).sum(1)


class Batches(Sampler):
    def __init__(
        self,
        spectrograms: Spectrograms,
        clips: Sequence[int],
        truth: np.ndarray,
        augmenter: Augmenter,
        recipe: Recipe,
        torch_device: torch.device,
        soft: SoftTargets | None = None,
    ) -> None:
        super().__init__(clips, truth, recipe, torch_device)
        self.soft, counts = soft, spectrograms.crop_counts[self.clips]
        self.first_crops = np.cumsum(counts) - counts
        self.spectrograms, self.augmenter, self.shift = spectrograms, augmenter, recipe.augment.shift

    def draw(self, step: int, rank: int = 0) -> dict[str, np.ndarray | Tensor]:
        rows = self.rows_at(step)
        clips, random = self.clips[rows], np.random.default_rng([self.seed, BATCH, step])
        seed_for_extra = int(random.integers(2**63))
        starts = random.integers(self.spectrograms.start_choices(clips, self.shift))
        index = self.spectrograms.locate(clips, starts)
        draws: dict[str, np.ndarray | Tensor] = {"targets": self.truth[rows], "index": index}
        if self.soft:
            nearest = self.first_crops[rows] + self.spectrograms.nearest_test_crop(clips, starts)
            draws |= {name: values[nearest] for name, values in self.soft._asdict().items() if values is not None}
        if self.spectrograms.log_mel.is_cpu and self.torch_device.type != "cpu":  # too large to stay there
            gathered = self.spectrograms.gather(torch.from_numpy(index))
            draws |= {name: tensor.numpy() for name, tensor in zip(GATHERED, gathered)}
        draws |= self.augmenter.draw_recording(self.size, random)
        if self.augmenter.extra:  # users' own code may do something else at every step
            hardware.seed(self.torch_device, seed_for_extra)
            crops = self._inputs(hardware.upload(draws, self.torch_device))[0]
            draws["crops"] = reduce(lambda batch, function: function(batch, random), self.augmenter.extra, crops)
        draws |= self.augmenter.draw_masks_and_mixup(self.size, random)
        self.seed_dropout(step, rank)
        return draws

    def make(self, draws: Tensors, rank: int = 0, processes: int = 1) -> list[Tensor]:
        crops, *embeddings = self._inputs(draws)
        embeddings += [draws["embeddings"]] if "embeddings" in draws else []
        crops, *companions = self.augmenter.mask_and_mix(crops, [draws["targets"].float(), *embeddings], draws)
        return [tensor.chunk(processes)[rank] for tensor in (crops[:, None], *companions)]

    def _inputs(self, draws: Tensors) -> list[Tensor]:
        stored, *rest = [draws[name] for name in GATHERED if name in draws] or self.spectrograms.gather(draws["index"])
        return [draws["crops"] if "crops" in draws else self.augmenter.vary_recording(log_power(stored), draws), *rest]
