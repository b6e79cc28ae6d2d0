"""Starts a frozen backbone's head as a linear discriminant.

With far more features than recordings, that generalises better than where gradient descent ends, and takes no steps.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from asc_dist.data.clip import Clip
from asc_dist.engine.step import loss_of
from asc_dist.models.classifier import Classifier

SHRINKAGE = 0.5  # added to the standardised covariance's diagonal
MOST_ROWS = 4096  # for the covariance
PARTS = 3
SCALES = np.geomspace(0.001, 1, 31).tolist()


@torch.no_grad()
def start_head(
    classifier: Classifier, outputs: Tensor, clips: Sequence[Clip], truth: np.ndarray, rows: np.ndarray, balance: bool
) -> None:
    """`outputs` is (all rows, size). The training `clips` have `truth`, (clips, classes), and so many `rows` each."""
    network = classifier.backbone
    network.set_statistics(outputs)
    standard = network.standardise.eval()(outputs.to(classifier.torch_device)).cpu()

    targets, parts = (torch.from_numpy(np.repeat(each, rows, 0)) for each in (truth.astype(np.float32), _parts(clips)))
    shares = (targets.sum(0).sign() if balance else targets.sum(0)) + 1e-6
    prior = (shares / shares.sum()).log()
    scale = _calibrated_scale(standard, targets, parts, prior, classifier.multi_label)
    weights, bias = _discriminant(standard, targets)
    network.head.weight.copy_(scale * weights)
    network.head.bias.copy_(scale * bias + prior)


def _parts(clips: Sequence[Clip]) -> np.ndarray:
    """(clips,): each class's locations go to the parts in turn."""
    locations = dict.fromkeys(clip.location for clip in sorted(clips, key=lambda clip: clip.labels))
    part = {location: number % PARTS for number, location in enumerate(locations)}
    return np.array([part[clip.location] for clip in clips])


def _calibrated_scale(standard: Tensor, targets: Tensor, parts: Tensor, prior: Tensor, multi_label: bool) -> float:
    """The raw discriminant is far too sure. This is the best scale for training locations that it wasn't fitted on."""
    logits, truths = [], []
    for part in range(PARTS):
        fitted = parts != part
        tested = ~fitted & (targets @ (targets[fitted].sum(0) == 0).float() == 0)  # of classes that the rest have
        if fitted.any() and tested.any():
            weights, bias = _discriminant(standard[fitted], targets[fitted])
            logits.append(standard[tested] @ weights.T + bias)
            truths.append(targets[tested])
    if not logits:
        return SCALES[len(SCALES) // 2]
    held_out, truth = torch.cat(logits), torch.cat(truths)
    return min(SCALES, key=lambda scale: float(loss_of(0, multi_label, scale * held_out + prior, truth)))


def _discriminant(standard: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Weights, (classes, size), and biases."""
    some = slice(None, None, -(-len(targets) // MOST_ROWS))
    centres = targets.T @ standard / targets.sum(0).clamp_min(1)[:, None]
    residuals = standard[some] - targets[some] / targets[some].sum(1, keepdim=True).clamp_min(1) @ centres
    weights = _solve(residuals / len(residuals) ** 0.5, centres.T).T
    return weights, -(weights * centres).sum(1) / 2


def _solve(residuals: Tensor, right: Tensor) -> Tensor:
    """The shrunk covariance's inverse times `right`, through the smaller of the residuals' two Gram matrices."""

    def solved(gram: Tensor, values: Tensor) -> Tensor:
        gram.diagonal().add_(SHRINKAGE)
        return torch.cholesky_solve(values, torch.linalg.cholesky(gram))

    if len(residuals) >= residuals.shape[1]:
        return solved(residuals.T @ residuals, right)
    return (right - residuals.T @ solved(residuals @ residuals.T, residuals @ right)) / SHRINKAGE
