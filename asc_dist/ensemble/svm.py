"""A fitted, calibrated one-vs-one SVM, in torch operations that ONNX can express."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.system import tensor_file

FORMAT = 1
BATCH_VALUES = 8_000_000  # under the 32 MiB from which glibc takes fresh pages for every block
MOST_LOG_ODDS = 70.0  # a sum of such odds fits a float32


def kernel_matrix(kernel: str, gamma: float, rows: Tensor, columns: Tensor) -> Tensor:
    """(n, embedding) and (m, embedding) -> (n, m)."""
    if kernel == "sigmoid":
        return (gamma * rows @ columns.T).tanh_()
    products = torch.addmm(-gamma * columns.square().sum(1), 2 * gamma * rows, columns.T)
    return products.sub_(gamma * rows.square().sum(1, keepdim=True)).exp_()


class Machines(nn.Module):
    """An SVM for each pair of classes. They share their support vectors, of which class i has `sizes[i]`."""

    vectors: Tensor  # (vectors, embedding), class after class
    weights: Tensor  # (vectors, classes): a vector's dual coefficient, unsigned, against each other class
    intercepts: Tensor  # (classes, classes), antisymmetric
    rows: Tensor  # of `vectors`, with padding
    order: Tensor  # each class's place among those

    def __init__(
        self, kernel: str, gamma: float, sizes: list[int], vectors: Tensor, weights: Tensor, intercepts: Tensor
    ) -> None:
        super().__init__()
        self.kernel, self.gamma, self.sizes = kernel, gamma, sizes
        for name, tensor in {"vectors": vectors, "weights": weights, "intercepts": intercepts}.items():
            self.register_buffer(name, tensor.float())
        # Classes of similar size are padded to one length and summed in one product, so a graph doesn't grow with them.
        counts = torch.tensor(sizes)
        firsts, kinds = counts.cumsum(0) - counts, counts.clamp_min(1).log2().ceil()
        self.register_buffer("order", kinds.argsort(stable=True).argsort(), False)
        self.shapes: list[tuple[int, ...]] = []
        rows = []
        for kind in kinds.unique():
            places = torch.arange(max(1, int(counts[kinds == kind].max())))
            rows.append((firsts[kinds == kind, None] + places).where(places < counts[kinds == kind, None], sum(sizes)))
            self.shapes.append(tuple(rows[-1].shape))
        self.register_buffer("rows", torch.cat([each.flatten() for each in rows]), False)

    @property
    def batch_size(self) -> int:
        """How many crops to take at once, for bounded memory."""
        return max(1, BATCH_VALUES // max(len(self.rows), len(self.sizes) ** 2))

    def forward(self, points: Tensor) -> Tensor:
        """(crops, embedding), standardised -> (classes, classes, crops): the decision value for i against j.

        Crops come last, so that swapping i and j moves whole rows.
        """
        vectors, weights = (F.pad(x, (0, 0, 0, 1)).index_select(0, self.rows) for x in (self.vectors, self.weights))
        lengths = [classes * size for classes, size in self.shapes]
        parts = zip(
            self.shapes, kernel_matrix(self.kernel, self.gamma, vectors, points).split(lengths), weights.split(lengths)
        )
        sums = [own.unflatten(0, shape).mT @ kernel.unflatten(0, shape) for shape, kernel, own in parts]
        support = torch.cat(sums).index_select(0, self.order)
        return (support - support.transpose(0, 1)).add_(self.intercepts[:, :, None])

    def margins(self, points: Tensor, labels: Tensor) -> Tensor:
        """(crops, classes): of `forward`, only the values for each crop's own class against the others."""
        kernel = kernel_matrix(self.kernel, self.gamma, points, self.vectors)
        owners = torch.repeat_interleave(torch.tensor(self.sizes))
        own = (kernel * (owners == labels[:, None])) @ self.weights + self.intercepts[labels]
        return own.index_add_(1, owners, kernel * self.weights.T[labels], alpha=-1)


class Svm(nn.Module):
    mean: Tensor  # (embedding,)
    deviation: Tensor
    slopes: Tensor  # (fitted, fitted), symmetric: with `offsets`, decision values -> log odds
    offsets: Tensor  # antisymmetric
    columns: Tensor  # (fitted, classes), one-hot: a class without training clips gets no probability

    def __init__(
        self, machines: Machines, *, mean: Tensor, deviation: Tensor, slopes: Tensor, offsets: Tensor, columns: Tensor
    ) -> None:
        super().__init__()
        self.machines = machines
        buffers = {"mean": mean, "deviation": deviation, "slopes": slopes, "offsets": offsets, "columns": columns}
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor.float())

    def decisions(self, embeddings: Tensor) -> Tensor:
        """(crops, embedding) -> (fitted, fitted, crops)."""
        return self.machines((embeddings - self.mean) / self.deviation)

    def forward(self, embeddings: Tensor) -> Tensor:
        """(crops, embedding) -> probabilities, (crops, classes)."""
        against = self.decisions(embeddings).mul_(-self.slopes[:, :, None]).sub_(self.offsets[:, :, None])
        # If the odds of i against j are p_i / p_j, then 1 / p_i is the sum over j of their inverses.
        shares = against.clamp_(-MOST_LOG_ODDS, MOST_LOG_ODDS).exp_().sum(1).reciprocal()
        return (shares / shares.sum(0)).T @ self.columns

    def save(self, path: Path) -> None:
        about = {"kernel": self.machines.kernel, "gamma": self.machines.gamma, "sizes": self.machines.sizes}
        tensor_file.write(path, self.state_dict(), about, FORMAT)

    @classmethod
    def load(cls, path: Path) -> "Svm":
        tensors, about = tensor_file.read(path, FORMAT)
        machines = Machines(about["kernel"], about["gamma"], about["sizes"], **tensor_file.under("machines", tensors))
        return cls(machines, **{name: tensor for name, tensor in tensors.items() if "." not in name}).eval()
