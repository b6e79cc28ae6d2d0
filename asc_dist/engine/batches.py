"""The batch at each step, which depends on the seed and the step alone."""

from collections.abc import Sequence
from functools import reduce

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


class Batches:
    def __init__(
        self,
        spectrograms: Spectrograms,
        clips: Sequence[int],
        truth: np.ndarray,
        augmenter: Augmenter,
        recipe: Recipe,
        torch_device: torch.device,
    ) -> None:
        """`truth` is (len(clips), classes), bool."""
        self.spectrograms, self.clips, self.augmenter = spectrograms, np.array(clips), augmenter
        self.size, self.seed, self.shift = recipe.train.batch_size, recipe.train.seed, recipe.augment.shift
        self.torch_device = torch_device
        self.truth = truth
        kinds = np.c_[truth, ~truth.any(1)]  # clips with no tag count as a class
        self.weights = (kinds / kinds.sum(0).clip(1)).sum(1) if recipe.data.balance else None
        self.per_epoch = len(clips) // self.size  # what is left over differs from epoch to epoch
        self._epoch, self._order = -1, self.clips

    def at(self, step: int, rank: int = 0, processes: int = 1) -> list[Tensor]:
        """One process's share of the batch: inputs (clips, 1, bands, frames), targets, and any tagger embeddings."""
        return self.make(hardware.upload(self.draw(step, rank), self.torch_device), rank, processes)

    def draw(self, step: int, rank: int = 0) -> dict[str, np.ndarray | Tensor]:
        """All that is random about a batch, with the same names and shapes at every step. Also seeds the dropout."""
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._shuffled(epoch)
        rows = self._order[position * self.size : (position + 1) * self.size]
        clips, random = self.clips[rows], np.random.default_rng([self.seed, BATCH, step])
        seed_for_extra, lengths = int(random.integers(2**63)), self.spectrograms.lengths[clips]
        choices = lengths if self.shift else np.maximum(lengths - self.spectrograms.crop_frames, 0) + 1
        index = self.spectrograms.locate(clips, random.integers(choices))
        draws: dict[str, np.ndarray | Tensor] = {"targets": self.truth[rows], "index": index}
        if self.spectrograms.log_mel.is_cpu and self.torch_device.type != "cpu":  # too large to stay there
            gathered = self.spectrograms.gather(torch.from_numpy(index))
            draws |= {name: tensor.numpy() for name, tensor in zip(GATHERED, gathered)}
        draws |= self.augmenter.draw_recording(self.size, random)
        if self.augmenter.extra:  # users' own code may do something else at every step
            hardware.seed(self.torch_device, seed_for_extra)
            crops = self._inputs(hardware.upload(draws, self.torch_device))[0]
            draws["crops"] = reduce(lambda batch, function: function(batch, random), self.augmenter.extra, crops)
        draws |= self.augmenter.draw_masks_and_mixup(self.size, random)
        hardware.seed(self.torch_device, int(np.random.default_rng([self.seed, DROPOUT, step, rank]).integers(2**63)))
        return draws

    def make(self, draws: Tensors, rank: int = 0, processes: int = 1) -> list[Tensor]:
        """Tensor operations alone. Every process makes the whole batch, because mixup pairs clips across it."""
        crops, *tagger_embedding = self._inputs(draws)
        targets = draws["targets"].float()
        crops, *companions = self.augmenter.mask_and_mix(crops, [targets, *tagger_embedding], draws)
        return [tensor.chunk(processes)[rank] for tensor in (crops[:, None], *companions)]

    def _inputs(self, draws: Tensors) -> list[Tensor]:
        stored, *rest = [draws[name] for name in GATHERED if name in draws] or self.spectrograms.gather(draws["index"])
        return [draws["crops"] if "crops" in draws else self.augmenter.vary_recording(log_power(stored), draws), *rest]

    def _shuffled(self, epoch: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, ORDER, epoch])
        order = random.permutation(len(self.clips))
        if self.weights is None:
            return order
        # Evenly spaced draws repeat a clip no more often than balance needs, and so leave balanced data as it is.
        edges = np.cumsum(self.weights[order])
        draws = (np.arange(len(order)) + random.random()) * edges[-1] / len(order)
        return random.permutation(order[np.searchsorted(edges, draws)])
