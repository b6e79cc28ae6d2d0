"""Muon (Jordan and others, 2024): each convolution's update is orthogonalised, so all its directions learn at one pace.

torch's own takes only matrices, and computes in bfloat16, which most CPUs emulate slowly.
"""

from typing import Any

import torch
from torch import Tensor

ITERATIONS, COEFFICIENTS = 4, (3.4445, -4.7750, 2.0315)  # of the quintic Newton-Schulz iteration
ADAMW_RMS = 0.2  # updates are scaled to AdamW's usual size, so that one learning rate serves both


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1.

    The iteration runs on the Gram matrix, which for a convolution is several times smaller than the matrix itself.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    gram = x @ x.T
    product = factor = _polynomial(gram)
    for _ in range(ITERATIONS - 1):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        product = factor @ product
    return product @ x


def _polynomial(gram: Tensor) -> Tensor:
    a, b, c = COEFFICIENTS
    factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal().add_(a)
    return factor


class Muon(torch.optim.AdamW):
    """AdamW takes the rest: norms, linear layers, and convolutions of a single channel."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            rate, momentum = group["lr"], group["betas"][0]
            for weight in group["params"]:
                if weight.grad is None or weight.ndim < 3 or weight.shape[1] == 1:
                    continue
                if "momentum_buffer" not in self.state[weight]:
                    self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
                mean = self.state[weight]["momentum_buffer"].lerp_(weight.grad, 1 - momentum)
                direction = orthogonalised(weight.grad.lerp(mean, momentum).flatten(1))
                size = ADAMW_RMS * max(direction.shape) ** 0.5
                weight.mul_(1 - rate * group["weight_decay"]).sub_(direction.reshape(weight.shape) * (rate * size))
                weight.grad = None
        return super().step(closure)
