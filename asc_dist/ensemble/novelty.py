"""How far an embedding lies from those of a network's training clips."""

from pathlib import Path

import torch
from torch import Tensor, nn

from asc_dist.system import tensor_file

FORMAT = 1
RANK, CROPS_PER_DIRECTION = 16, 25  # more directions would fit a small set's own crops, and nothing else
DEVIATION_FLOOR = 0.05  # of the mean deviation, so that a unit which hardly ever fires is not blown up
LEAST_VARIANCE = 1e-3  # where the training clips span fewer directions than the rank


class Novelty(nn.Module):
    """The Mahalanobis distance under probabilistic PCA: a few directions have a variance each; the rest share one."""

    mean: Tensor  # (embedding,)
    deviation: Tensor
    directions: Tensor  # (embedding, rank), orthonormal
    variances: Tensor  # (rank + 1,): the last is the shared one
    typical: Tensor  # (): the training clips' median, which makes networks comparable

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.float())

    def forward(self, embeddings: Tensor) -> Tensor:
        """(crops, embedding) -> (crops,): the log of the squared distance, which is 0 for a typical training crop."""
        standard = (embeddings - self.mean) / self.deviation
        along = standard @ self.directions
        rest = (standard - along @ self.directions.T).square().sum(1, keepdim=True)
        return ((torch.cat([along.square(), rest], 1) / self.variances).sum(1) + 1).log() - self.typical

    @classmethod
    def fit(cls, embeddings: Tensor) -> "Novelty":
        mean, deviation = embeddings.mean(0), embeddings.std(0, correction=0)
        deviation = deviation + DEVIATION_FLOOR * deviation.mean() + 1e-12
        standard = (embeddings - mean) / deviation / len(embeddings) ** 0.5
        rank = min(RANK, standard.shape[1], max(1, len(standard) // CROPS_PER_DIRECTION))
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            _, values, directions = torch.svd_lowrank(standard, rank, niter=4)
        shared = (standard.square().sum() - values.square().sum()) / max(1, standard.shape[1] - rank)
        variances = torch.cat([values.square(), shared[None]]).clamp_min(LEAST_VARIANCE)
        novelty = cls(
            mean=mean, deviation=deviation, directions=directions, variances=variances, typical=torch.zeros(())
        )
        novelty.typical = novelty(embeddings).median()
        return novelty

    def save(self, path: Path) -> None:
        tensor_file.write(path, self.state_dict(), {}, FORMAT)

    @classmethod
    def load(cls, path: Path) -> "Novelty":
        return cls(**tensor_file.read(path, FORMAT)[0])
