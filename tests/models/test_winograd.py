import numpy as np
import pytest
import torch
import torch.nn.functional as F

from asc_dist.models.cpu.winograd import convolve


def both_ways(x, weight, bias, reference_dtype):
    grad = torch.randn(len(x), len(weight), *x.shape[2:], dtype=x.dtype)
    for function, dtype in ((torch.ops.asc_dist.winograd, x.dtype), (lambda *a: F.conv2d(*a, 1, 1), reference_dtype)):
        inputs = [tensor.to(dtype).requires_grad_() for tensor in (x, weight, bias)]
        output = function(*inputs)
        yield [output.detach(), *torch.autograd.grad(output, inputs, grad.to(dtype))]


@pytest.mark.parametrize("seed", range(25))
def test_outputs_and_gradients_are_the_convolutions_at_any_size(seed):
    torch.manual_seed(seed)
    clips, inputs, outputs, bands, frames = np.random.default_rng(seed).integers(1, [40, 5, 5, 20, 20]).tolist()
    layout = torch.channels_last if seed % 2 else torch.contiguous_format
    x = torch.randn(clips, inputs, bands, frames).double().contiguous(memory_format=layout)
    weight = torch.randn(outputs, inputs, 3, 3).double().contiguous(memory_format=layout)
    torch.testing.assert_close(*both_ways(x, weight, torch.randn(outputs).double(), torch.float64))


def test_float32_rounds_to_within_a_few_millionths():
    torch.manual_seed(0)
    ours, exact = both_ways(torch.randn(2, 32, 62, 132), torch.randn(96, 32, 3, 3), torch.randn(96), torch.float64)
    assert all((a - b).abs().max() < 1e-5 * b.abs().max() for a, b in zip(ours, exact))


def test_the_compiler_is_told_the_true_shapes_and_strides():
    x, weight = torch.randn(2, 3, 5, 6, requires_grad=True), torch.randn(4, 3, 3, 3, requires_grad=True)
    results = torch.library.opcheck(torch.ops.asc_dist.winograd.default, (x, weight, torch.randn(4)))
    assert set(results.values()) == {"SUCCESS"}


def test_it_is_used_for_wide_float32_layers_only():
    def used(conv, x):
        return "winograd" in type(convolve(conv, x).grad_fn).__name__

    wide, x = torch.nn.Conv2d(32, 96, 3, padding=1), torch.randn(2, 32, 32, 32)
    assert used(wide, x) and not used(torch.nn.Conv2d(32, 8, 3, padding=1), x)
    assert not used(torch.nn.Conv2d(32, 96, 3, 2, 1), x)
    with torch.autocast("cpu"):
        assert not used(wide, x)
