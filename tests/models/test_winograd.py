import copy

import numpy as np
import pytest
import torch
from torch import nn

from asc_dist.models.cpu import winograd


def outputs_and_gradients(network, x, incoming):
    x = x.clone().requires_grad_()
    output = network(x).mul_(2)  # in place, as the ReLUs of a VGG are
    return [output, *torch.autograd.grad(output, [x, *network.parameters()], incoming)]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-5)])
def test_it_equals_a_direct_convolution(seed, dtype, tolerance, monkeypatch):
    random = np.random.default_rng(seed)
    (bands, frames), inputs = random.integers(7, 14, 2).tolist(), (32, 48)[seed % 2]
    monkeypatch.setattr(winograd, "VALUES_PER_THREAD", int(random.integers(1, 60_000)))  # chunks of any size
    torch.manual_seed(seed)
    direct = nn.Conv2d(inputs, 96, 3, padding=1, bias=seed % 3 > 0, dtype=dtype)
    x, incoming = (torch.randn(9, channels, bands, frames, dtype=dtype) for channels in (inputs, 96))
    if seed > 3:
        direct, x = direct.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    winograd.convert(ours := copy.deepcopy(direct))
    found = outputs_and_gradients(ours, x, incoming)
    assert "winograd" in ours(x).grad_fn.name()
    for value, expected in zip(found, outputs_and_gradients(direct, x, incoming), strict=True):
        assert (value - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize(
    "other",
    [{"stride": 2}, {"padding": 0}, {"padding": "same"}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}],
)
def test_other_convolutions_stay_as_they_are(other):
    winograd.convert(conv := nn.Conv2d(64, 64, 3, **{"padding": 1} | other))
    assert type(conv) is nn.Conv2d


def test_the_compiler_is_told_the_true_shapes_and_strides():
    x, weight = torch.randn(2, 48, 5, 8, requires_grad=True), torch.randn(64, 48, 3, 3, requires_grad=True)
    results = torch.library.opcheck(winograd.winograd, (x, weight, None), test_utils=["test_schema", "test_faketensor"])
    assert set(results.values()) == {"SUCCESS"}
