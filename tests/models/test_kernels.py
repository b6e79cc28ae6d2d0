"""The Triton kernels against the stock layers: on a GPU, and in Triton's interpreter where there is none."""

import copy
import os
import subprocess
import sys

import pytest
import torch

from asc_dist.models.lcnn import LCNN

pytest.importorskip("triton")


def results(network, maps, crops):
    """The output, every gradient and the running statistics."""
    output = maps(crops).float()
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output.device)
    (output * weights).sum().backward()
    grads = {name: p.grad for name, p in network.named_parameters() if p.grad is not None}
    return {"output": output.detach(), **grads, **dict(network.named_buffers())}


def errors(shape, torch_device, dtype=torch.float32):
    """By name, the relative error of the kernels and of the stock layers in `dtype`, against float64."""
    from asc_dist.models.gpu.lcnn import feature_maps

    torch.manual_seed(0)
    network, crops = LCNN(3, *shape[1:]), torch.randn(shape)[:, None]
    crops[0, :, 2:14], crops[1, :, :, 3:] = 0, 0  # as SpecAugment leaves them, so that maxima tie
    for name, parameter in network.named_parameters():
        if "norm" in name or "mlp" in name:
            parameter.data += 0.3 * torch.randn_like(parameter)
    network, crops = network.to(torch_device, memory_format=torch.channels_last), crops.to(torch_device)
    exact, stock, ours = (copy.deepcopy(network) for _ in range(3))
    expected = results(exact.double(), lambda x: exact.blocks(exact.stem(x)), crops.double())
    with torch.autocast(torch_device, torch.bfloat16, dtype == torch.bfloat16):
        both = (
            results(ours, lambda x: feature_maps(ours, x), crops),
            results(stock, lambda x: stock.blocks(stock.stem(x)), crops),
        )
    assert both[0].keys() == expected.keys()
    return {
        name: [float((found[name] - values).double().norm() / (values.double().norm() + 1e-2)) for found in both]
        for name, values in expected.items()
    }


def assert_exact(shape, torch_device):
    from asc_dist.models.gpu import cbam, maxout, tiles

    cbam.PROGRAMS, maxout.SUMMING_PROGRAMS = 4, 2  # so that each takes several tiles, as at full size
    tiles.tiling.__defaults__ = 2, tiles.TILE_VALUES
    wrong = {name: pair for name, pair in errors(shape, torch_device).items() if not pair[0] < 2e-3 + 3 * pair[1]}
    assert not wrong, wrong


def assert_as_near_as_stock(dtype):
    """Among millions of maxima, rounding changes some winners, so the stock layers' gradients are not exact either."""
    found = errors((24, 128, 251), "cuda", dtype)
    ours, stock = torch.tensor(list(found.values())).T.quantile(torch.tensor([0.5, 0.9]), dim=1).T
    print(dtype, "median and ninth decile of the errors:", ours, stock, "output:", found["output"])
    assert found["output"][0] < 1e-4 + 1.5 * found["output"][1] and (ours < 5e-3 + 2 * stock).all(), (ours, stock)


def in_a_process(call, **variables):
    """Triton reads its settings when it is imported."""
    script = f"import torch; torch.backends.cudnn.allow_tf32 = False; from tests.models.test_kernels import *; {call}"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr[-3000:]


def test_outputs_gradients_and_statistics_in_the_interpreter():
    in_a_process("assert_exact((2, 23, 11), 'cpu')", TRITON_INTERPRET="1")


@pytest.mark.gpu
def test_outputs_gradients_and_statistics_in_float32():
    in_a_process("assert_exact((3, 37, 45), 'cuda')", TRITON_F32_DEFAULT="ieee")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_at_full_size_they_are_as_near_to_float64_as_the_stock_layers_are(dtype):
    in_a_process(f"assert_as_near_as_stock(torch.{dtype})", TRITON_F32_DEFAULT="ieee")
