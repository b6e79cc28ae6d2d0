"""Each fused operation against its stock counterpart, on maps of so few distinct values that most maxima are tied."""

import pytest
import torch
import torch.nn.functional as F

from asc_dist.models.cpu import fused
from asc_dist.models.lcnn import Stem

pytestmark = pytest.mark.usefixtures("formulas")

PAIRS = {
    "max_feature_map": (fused.max_feature_map, lambda x: x.unflatten(1, (2, -1)).max(1).values),
    "max_pool": (fused.max_pool, lambda x: F.max_pool2d(x, 2, ceil_mode=True)),
    "average": (fused.average, lambda x: x.mean((2, 3))),
    "peak": (fused.peak, lambda x: x.amax((2, 3))),
    "pool_channels": (fused.pool_channels, lambda x: torch.stack([x.amax(1), x.mean(1)], 1)),
}


def few_values(*shape):
    return torch.randint(-2, 2, shape, generator=torch.Generator().manual_seed(0)).double()


def output_and_gradients(output, inputs):
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1), dtype=output.dtype)
    return output, torch.autograd.grad(output, inputs, weights)


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("size", [(4, 6), (5, 7), (1, 1)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_ties_are_broken_as_by_the_stock_operation(name, size, layout):
    x = few_values(2, 16, *size).contiguous(memory_format=layout).requires_grad_()
    ours, stock = (output_and_gradients(operation(x), x) for operation in PAIRS[name])
    torch.testing.assert_close(ours, stock)


@pytest.mark.parametrize("size", [(12, 8), (13, 8), (12, 9), (13, 9)])
def test_stem_breaks_ties_between_different_patches_as_its_three_layers_do(size):
    stem, crops = Stem().double(), few_values(2, 1, *size)
    stem.load_state_dict({"weight": few_values(64, 1, 7, 3), "bias": few_values(64)})
    stock = F.conv2d(crops, stem.weight, stem.bias, padding=(1, 7))
    for name in ("max_feature_map", "max_pool"):
        stock = PAIRS[name][1](stock)
    parameters = list(stem.parameters())
    torch.testing.assert_close(output_and_gradients(stem(crops), parameters), output_and_gradients(stock, parameters))


@pytest.mark.parametrize("size", [(16, 31), (128, 250), (6, 1)])
def test_stem_scores_as_its_three_layers_do(size):
    stem, crops = Stem(), torch.randn(3, 1, *size)
    with torch.no_grad():
        halves = F.conv2d(crops, stem.weight, stem.bias, padding=(1, 7)).chunk(2, 1)
        torch.testing.assert_close(stem(crops), F.max_pool2d(torch.maximum(*halves), 2, ceil_mode=True))


def test_stem_in_bfloat16_over_several_chunks_and_with_a_gradient_for_its_input():
    stem, crops = Stem(), few_values(5, 1, 64, 101).float()
    stem.load_state_dict({"weight": few_values(64, 1, 7, 3), "bias": few_values(64)})
    with torch.autocast("cpu", torch.bfloat16):
        ours = stem(crops)
    stock = stem(crops.requires_grad_())
    assert ours.dtype == torch.bfloat16 and torch.equal(ours.float(), stock)  # small whole numbers are exact in it
    stock_grads = torch.autograd.grad(stock.sum(), [crops, stem.weight, stem.bias])
    assert stock_grads[0].any()
    for grad, exact in zip(torch.autograd.grad(ours.sum(), [stem.weight, stem.bias]), stock_grads[1:]):
        assert (grad - exact).abs().max() < 0.01 * exact.abs().max()


def test_batch_norm_keeps_its_precision_far_from_zero():
    x = 1000 + torch.randn(4, 16, 9, 11, generator=torch.Generator().manual_seed(0))
    exact = torch.nn.BatchNorm2d(16).double()(x.double())
    torch.testing.assert_close(fused.batch_norm(torch.nn.BatchNorm2d(16), x).double(), exact, atol=1e-3, rtol=0)


def test_a_nan_is_not_hidden():
    x = torch.zeros(1, 2, 2, 2)
    x[0, 1, 1, 1] = torch.nan
    assert fused.max_pool(fused.max_feature_map(x.requires_grad_())).isnan().all()
