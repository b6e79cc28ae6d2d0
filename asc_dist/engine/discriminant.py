"""Starts a frozen backbone's head as a linear discriminant.

With far more features than recordings, that generalises better than where gradient descent ends, and takes no steps.
"""

import torch
from torch import Tensor

from asc_dist.models.backbone import Backbone

SHRINKAGE = 0.5  # added to the standardised covariance's diagonal
DEVIATION_FLOOR = 0.05  # of the mean deviation, so that a unit which hardly ever fires is not blown up
LOGIT_DEVIATION = 0.7  # within a class. Features are far from Gaussian, and the raw discriminant is overconfident.
MOST_ROWS = 8192  # for the covariance


@torch.no_grad()
def start_head(network: Backbone, outputs: Tensor, truth: Tensor, *, balance: bool) -> None:
    """From the encoder's `outputs`, (rows, size), and their `truth`, (rows, classes) of zeros and ones."""
    mean, norm = outputs.mean(0), network.standardise
    assert norm.running_mean is not None and norm.running_var is not None
    standard = outputs - mean
    deviation = standard.square().mean(0).sqrt()
    variance = (deviation + DEVIATION_FLOOR * deviation.mean()).square()
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)
    standard /= (variance + norm.eps).sqrt()

    counts, some = truth.sum(0), slice(None, None, -(-len(truth) // MOST_ROWS))
    centres = truth.T @ standard / counts.clamp_min(1)[:, None]
    residuals = standard[some] - truth[some] / truth[some].sum(1, keepdim=True).clamp_min(1) @ centres
    residuals /= len(residuals) ** 0.5
    weights = _solve(residuals, centres.T).T
    weights *= (LOGIT_DEVIATION / (residuals @ weights.T).square().sum(0).mean().sqrt()).clamp_max(1)
    prior = (counts.sign() if balance else counts) + 1e-6
    network.head.weight.copy_(weights)
    network.head.bias.copy_((prior / prior.sum()).log() - (weights * centres).sum(1) / 2)


def _solve(residuals: Tensor, right: Tensor) -> Tensor:
    """The shrunk covariance's inverse times `right`, through the smaller of the residuals' two Gram matrices."""

    def solved(gram: Tensor, values: Tensor) -> Tensor:
        gram.diagonal().add_(SHRINKAGE)
        return torch.cholesky_solve(values, torch.linalg.cholesky(gram))

    if len(residuals) >= residuals.shape[1]:
        return solved(residuals.T @ residuals, right)
    return (right - residuals.T @ solved(residuals @ residuals.T, residuals @ right)) / SHRINKAGE
