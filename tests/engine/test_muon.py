import pytest
import torch

from asc_dist.engine.muon import COEFFICIENTS, ITERATIONS, orthogonalised


@pytest.mark.parametrize("rank", [1, 5, 128])
@pytest.mark.parametrize("shape", [(32, 288), (128, 576), (128, 64), (64, 64), (1, 9)])
def test_each_singular_value_goes_through_the_quintic_and_the_vectors_stay(shape, rank):
    torch.manual_seed(0)
    matrix = torch.randn(shape[0], rank) * torch.logspace(0, -3, rank) @ torch.randn(rank, shape[1])
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(ITERATIONS):
        values = sum(coefficient * values**power for coefficient, power in zip(COEFFICIENTS, (1, 3, 5)))
    expected = left * values @ right
    assert (orthogonalised(matrix) - expected).norm() < 1e-3 * expected.norm()


def test_a_gradient_of_zeros_gives_no_update():
    assert not orthogonalised(torch.zeros(4, 36)).any()
