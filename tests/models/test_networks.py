"""Each network against its reference implementation."""

import pytest
import torch
from torch import nn

from asc_dist.models.cp_resnet import CPResNet
from asc_dist.models.cpu import fused
from asc_dist.models.lcnn import LCNN
from asc_dist.models.se_resnet import SEResNet
from asc_dist.models.tagger import Tagger
from asc_dist.models.tagging import TaggingNet
from benchmarks import plain_models

CLASSES = 5
GUIDE = 12
NETWORKS = {
    "lcnn": (LCNN, {}),
    "lcnn-se": (LCNN, {"attention": "se"}),
    "lcnn-both": (LCNN, {"attention": "both"}),
    "lcnn-none": (LCNN, {"attention": "none"}),
    "se-resnet": (SEResNet, {}),
    "tagging": (TaggingNet, {"tagger_size": GUIDE}),
    "tagger": (Tagger, {"width": 4}),
    "cp-resnet": (CPResNet, {"width": 8, "dropout": 0.2}),
}
every_network = pytest.mark.parametrize("name", NETWORKS)
every_architecture = pytest.mark.parametrize("name", ["lcnn-both", "se-resnet", "tagging", "tagger", "cp-resnet"])


def build(name, bands=36, frames=40, dtype=torch.float64):
    """A network and its reference implementation, from one seed."""
    kind, settings = NETWORKS[name]
    pair = []
    for statement in (kind, getattr(plain_models, kind.__name__)):
        torch.manual_seed(0)
        pair.append(statement(CLASSES, bands, frames, **settings).to(dtype))
    return pair[0].to(memory_format=torch.channels_last), pair[1]


def masked_batch(name, bands=36, frames=40, dtype=torch.float64, size=3):
    generator = torch.Generator().manual_seed(1)
    crops = torch.randn(size, 1, bands, frames, generator=generator, dtype=dtype)
    crops[0, :, bands // 4 : bands // 2] = 0
    crops[1:, :, :, frames // 3 :] = 0
    tagger_embedding = torch.randn(size, GUIDE, generator=generator, dtype=dtype)
    return (crops, tagger_embedding) if name == "tagging" else (crops,)


def step(model, batch):
    """The output, gradients and batch-norm statistics of one training step."""
    torch.manual_seed(2)
    model.zero_grad()
    logits = model(*batch)
    nn.functional.cross_entropy(logits, torch.arange(len(logits), device=logits.device)).backward()
    return [logits, *(parameter.grad for parameter in model.parameters()), *model.buffers()]


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


def without_dropout(*models):
    for model in models:
        for module in model.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0


@every_network
@pytest.mark.parametrize(("bands", "frames"), [(36, 40), (37, 45)])
@pytest.mark.usefixtures("formulas")
def test_matches_the_reference(name, bands, frames):
    ours, plain = build(name, bands, frames)
    batch = masked_batch(name, bands, frames)
    torch.testing.assert_close(step(ours, batch), step(plain, batch))
    with torch.inference_mode():
        torch.testing.assert_close(ours.eval()(*batch), plain.eval()(*batch))


@every_architecture
@pytest.mark.usefixtures("formulas")
def test_trains_with_frozen_batch_norm(name):
    ours, plain = build(name)
    batch = masked_batch(name)
    torch.testing.assert_close(step(ours.eval(), batch), step(plain.eval(), batch))


@every_architecture
@pytest.mark.usefixtures("formulas")
def test_synchronised_batch_norm_is_called(name):
    ours = nn.SyncBatchNorm.convert_sync_batchnorm(build(name)[0])
    waiting = {module for module in ours.modules() if isinstance(module, nn.SyncBatchNorm)}
    assert waiting
    for norm in waiting:
        norm.register_forward_hook(lambda module, *_: waiting.remove(module))
    step(ours, masked_batch(name))
    assert not waiting


@every_architecture
@pytest.mark.usefixtures("formulas")
def test_trains_in_bfloat16(name):
    ours, plain = build(name, dtype=torch.float32)
    batch = masked_batch(name, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        results = step(ours.eval(), batch)
    assert all(result.isfinite().all() for result in results)
    torch.testing.assert_close(results[0].float(), plain.eval()(*batch), atol=0.02, rtol=0.05)


@pytest.mark.parametrize("name", ["se-resnet", "tagger"])
def test_crops_narrower_than_a_stride_get_the_right_gradients(name):
    ours, plain = build(name, 36, 4)
    torch.testing.assert_close(step(ours, masked_batch(name, 36, 4)), step(plain, masked_batch(name, 36, 4)))
    for _ in range(3):
        [torch.full([size], torch.nan) for size in (300, 3000, 30_000, 300_000)]  # for the next step to find
        with torch.autocast("cpu", torch.bfloat16):
            assert all(each.isfinite().all() for each in step(ours.float(), masked_batch(name, 36, 4, torch.float32)))


def assert_compiles(ours, plain, backend):
    ours, plain = nn.Sequential(*ours, nn.Flatten()), nn.Sequential(*plain, nn.Flatten())
    batch = masked_batch("lcnn", 17, 9, torch.float32)
    compiled = torch.compile(ours, dynamic=False, fullgraph=True, backend=backend)
    torch.testing.assert_close(step(compiled, batch), step(plain, batch), atol=2e-4, rtol=1e-3)


def test_compiled_lcnn_block_matches_the_reference():
    ours, plain = build("lcnn-both", dtype=torch.float32)
    assert_compiles([ours.stem, ours.blocks[0]], list(plain)[:12], "inductor")


def test_traced_residual_block_matches_the_reference():
    ours, plain = build("se-resnet", dtype=torch.float32)
    assert_compiles([ours.stem, ours.blocks[3]], [*plain.body[:2], plain.body[4][0]], "aot_eager")


def test_traced_cp_resnet_matches_the_reference():
    ours, plain = build("cp-resnet", dtype=torch.float32)
    assert_compiles([ours.stem, ours.blocks[0]], list(plain)[:6], "aot_eager")


def test_parameter_counts():
    baseline = count(SEResNet(10, 128, 251))
    assert count(LCNN(10, 128, 251)) == 856_693
    assert count(CPResNet(10, 128, 126)) == 169_322
    assert round(baseline, -4) == 520_000
    assert 170_000 <= count(TaggingNet(10, 128, 251, 1024)) - baseline <= 270_000


@pytest.mark.parametrize(
    ("kind", "sizes", "embedding"),
    [
        (LCNN, [(32, 62), (48, 31), (64, 16), (32, 16), (32, 8)], 80),
        (SEResNet, [(16, 128)] * 4 + [(32, 43)] * 4 + [(64, 9)] * 6, 64),
        (Tagger, [(64, 64)] + [(64, 32)] * 3 + [(128, 16)] * 4 + [(256, 8)] * 6 + [(512, 4)] * 3, 1024),
    ],
)
def test_channels_and_bands_are_those_of_the_papers(kind, sizes, embedding):
    with torch.device("meta"):
        model, seen = kind(10, 128, 251), []
        for layer in (model.stem, *model.blocks):
            layer.register_forward_hook(lambda _, __, output: seen.append(output.shape[1:3]))
        assert model.embed(torch.empty(2, 1, 128, 251)).shape == (2, embedding)
    assert seen == sizes


def test_smallest_lcnn():
    ours, plain = build("lcnn", 5, 1)
    batch = masked_batch("lcnn", 5, 1)
    torch.testing.assert_close(step(ours, batch), step(plain, batch))
    with pytest.raises(ValueError, match="at least 5 bands"):
        LCNN(10, 4, 251)


def test_tagging_output_depends_on_the_tagger_embedding():
    model = build("tagging")[0].eval()
    crops, tagger_embedding = masked_batch("tagging")
    assert not torch.allclose(model(crops, tagger_embedding), model(crops, tagger_embedding.flip(0)))


def test_tagger_takes_any_number_of_frames():
    model = build("tagger")[0].eval()
    for frames in (1, 333):
        assert model.embed(*masked_batch("tagger", frames=frames)).shape == (3, 64)


@every_architecture
def test_other_devices_use_stock_operations(name, monkeypatch):
    for function in ("_FirstMax", "_SharedMax", "_LeakyReLU", "_BatchNorm"):
        monkeypatch.delattr(fused, function)
    results = step(build(name)[0].to("meta"), [tensor.to("meta") for tensor in masked_batch(name)])
    assert all(result.is_meta for result in results)


@pytest.mark.parametrize("name", ["lcnn-both", "tagging", "cp-resnet"])
def test_exports_with_a_dynamic_batch(name):
    ours, plain = build(name, 37, 45)
    example = masked_batch(name, 37, 45)
    shapes = torch.export.ShapesCollection()
    for tensor in example:
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(ours.eval(), example, dynamic_shapes=shapes).module()
    batch = masked_batch(name, 37, 45, size=5)
    torch.testing.assert_close(exported(*batch), plain.eval()(*batch))


@pytest.mark.gpu
@every_network
def test_matches_the_reference_on_a_gpu(name):
    ours, plain = build(name, 37, 45)
    without_dropout(ours, plain)
    batch = [tensor.cuda() for tensor in masked_batch(name, 37, 45)]
    torch.testing.assert_close(step(ours.cuda(), batch), step(plain.cuda(), batch))


def test_a_network_of_very_few_channels_trains_without_corrupting_memory():
    network = Tagger(3, 16, 32, width=2).to(memory_format=torch.channels_last)
    for _ in range(15):
        network(torch.randn(8, 1, 16, 32)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
