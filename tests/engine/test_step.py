import numpy as np
import pytest
import torch

from asc_dist.engine.acceleration import Acceleration
from asc_dist.engine.batches import Batches
from asc_dist.engine.optim import Schedule
from asc_dist.engine.step import Learner
from asc_dist.features.augment import Augmenter
from asc_dist.features.crops import Spectrograms
from asc_dist.models.classifier import Classifier
from asc_dist.recipe.load import load
from tests.toys import TOY

CPU = torch.device("cpu")
EVERY_AUGMENTATION = ["augment.mixstyle=1", "augment.microphone=1", "augment.gain_db=3", "train.average=0.1"]


def parts(name="lcnn", overrides=TOY, torch_device=CPU, labels=tuple(range(3)) * 9):
    recipe, guided = load(name, overrides), name == "tagging"
    features, random = recipe.features, torch.Generator().manual_seed(0)
    frames = features.crop_frames * 2 - 1
    clips = [torch.randint(-2000, 2000, (frames, features.bands), generator=random).short() for _ in labels]
    spectrograms = Spectrograms.of(clips, features.crop_frames)
    if guided:
        tagger_embeddings = torch.randn(spectrograms.crop_counts.sum(), 5, generator=random)
        spectrograms = Spectrograms.of(clips, features.crop_frames, tagger_embeddings)
    torch.manual_seed(0)
    classifier = Classifier(features, recipe.model, list("abc"), tagger_size=5 if guided else None).place(torch_device)
    augmenter = Augmenter(recipe.augment, classifier.front_end)
    truth, moved = np.eye(3, dtype=bool)[list(labels)], spectrograms.to(torch_device)
    batches = Batches(moved, range(len(labels)), truth, augmenter, recipe, torch_device)
    return Learner(classifier.network, Schedule(recipe.train, batches.per_epoch), Acceleration(torch_device)), batches


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    (_, walked), (_, jumped) = parts(), parts()
    batches = [walked.at(step) for step in range(8)]
    for step in (7, 2):
        assert all(map(torch.equal, jumped.at(step), batches[step]))
        shares = [jumped.at(step, rank, 4) for rank in range(4)]
        assert all(map(torch.equal, map(torch.cat, zip(*shares)), batches[step]))
    assert not torch.equal(parts(overrides=[*TOY, "train.seed=1"])[1].at(0)[0], batches[0][0])
    assert not torch.equal(batches[0][0], batches[3][0])


def test_an_epoch_has_full_batches_and_no_clip_twice():
    _, batches = parts(overrides=[*TOY, "augment.mixup=0"], labels=[0] * 22 + [1, 2, 2])
    counts = [sum(batches.at(3 * epoch + step)[1].sum(0) for step in range(3)) for epoch in range(10)]
    assert all(count.sum() == 24 and (count <= torch.tensor([22, 1, 2])).all() for count in counts)


def test_balancing_draws_each_class_equally_often():
    _, batches = parts(overrides=[*TOY, "augment.mixup=0", "data.balance=true"], labels=[0] * 20 + [1, 2, 2, 2])
    assert (sum(batches.at(step)[1].sum(0) for step in range(30)) - 80).abs().max() < 10


def test_balancing_also_draws_clips_that_have_no_tag():
    _, batches = parts()
    recipe, truth = load("lcnn", [*TOY, "data.balance=true"]), batches.truth * [True, True, False]
    balanced = Batches(batches.spectrograms, batches.clips, truth, batches.augmenter, recipe, CPU)
    assert np.mean([~balanced.draw(step)["targets"].any(1) for step in range(30)]) == pytest.approx(1 / 3, abs=0.05)


def test_tagger_embeddings_are_mixed_along_with_their_clips():
    _, batches = parts("tagging", [*TOY, "augment.mixup=5"])
    batches.spectrograms.tagger_embeddings[:, :3] = torch.tensor(batches.truth).repeat_interleave(
        torch.tensor(batches.spectrograms.crop_counts), 0
    )
    _, targets, tagger_embeddings = batches.at(0)
    assert 0 < targets[0].max() <= 1 and (targets % 1).any()
    torch.testing.assert_close(tagger_embeddings[:, :3], targets)


def test_the_schedule_is_torchs_warm_restarts_and_stretches_to_end_at_the_floor():
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1e-3)
    reference = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimiser, 80 * 3, eta_min=1e-6)
    schedule = Schedule(load("lcnn").train, per_epoch=3)
    for step in range(schedule.steps):
        assert schedule.learning_rate(step) == pytest.approx(reference.get_last_lr()[0])
        optimiser.step()
        reference.step()
    for epochs, periods in ((20, 1), (100, 1), (250, 3)):
        schedule = Schedule(load("lcnn", [f"train.epochs={epochs}"]).train, per_epoch=50)
        rates = np.array([schedule.learning_rate(step) for step in range(schedule.steps)])
        assert (np.diff(rates) > 0).sum() == periods - 1 and rates[-1] < 1.01e-6


def test_steps_equal_a_plain_loop_with_the_papers_optimiser():
    overrides = [*TOY, "train.optimiser=sgd", "model.dropout=0", "train.epochs=1"]
    (learner, batches), (twin, _) = parts(overrides=overrides), parts(overrides=overrides)
    optimiser = torch.optim.SGD(twin.network.parameters(), 0.003, 0.9, weight_decay=1e-3, nesterov=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimiser, 3, eta_min=1e-6)
    for step in range(3):
        crops, targets = batches.at(step)
        learner.learn(crops, targets)
        optimiser.zero_grad()
        (-targets * twin.network(crops).log_softmax(1)).sum(1).mean().backward()
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(learner.network.state_dict(), twin.network.state_dict(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["lcnn", "resnet", "tagging", "tagger", "fast"])
def test_a_step_on_the_meta_device_meets_no_cpu_tensor_and_reads_nothing_back(name):
    learner, batches = parts(name, [*EVERY_AUGMENTATION, "train.batch_size=8"], torch.device("meta"))
    assert learner.learn(*batches.at(0)).is_meta


def test_acceleration_follows_the_hardware_and_the_runs_length():
    recipe, gpu = load("lcnn", ["train.precision=float32"]), torch.device("cuda")
    assert [Acceleration.choose(recipe, CPU, 1, steps).compile for steps in (20, 5000)] == [False, True]
    assert [Acceleration.choose(load("fast"), CPU, 1, steps).compile for steps in (2250, 9000)] == [False, True]
    assert [Acceleration.choose(recipe, gpu, count, 10**6).sync_batch_norm for count in (1, 2)] == [False, True]
    assert not Acceleration.choose(recipe, CPU, 2, 1).sync_batch_norm
    large = Acceleration.choose(load("lcnn-large-batch", ["train.precision=float32"]), gpu, 8, 58_000)
    assert large.compile and not large.sync_batch_norm


def test_accumulating_parts_takes_the_step_of_the_whole_batch():
    overrides = [*TOY, "model.name=tests.plugins:smooth", "train.optimiser=sgd"]
    (whole, batches), (in_parts, _) = (parts(overrides=[*overrides, f"train.accumulate={n}"]) for n in (1, 2))
    sizes = []
    in_parts.network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    for step in range(3):
        torch.testing.assert_close(in_parts.learn(*batches.at(step)), whole.learn(*batches.at(step)))
    torch.testing.assert_close(in_parts.weights(), whole.weights())
    assert sizes == [4] * 6


def test_the_ninth_network_in_a_process_is_still_compiled(monkeypatch):
    compiled = []

    def backend(graph, inputs):
        compiled.append(graph)
        return graph.forward

    monkeypatch.setattr(Acceleration, "compiled", lambda _, f, graphs: torch.compile(f, backend=backend, dynamic=False))
    for width in (*range(1, 11), 10):
        Acceleration(CPU, compile=True).accelerate(Peaks(width), [torch.ones(1, 1, 3, 3)], kind=width)
    assert len(compiled) == 10  # and the last two, which are of one kind, share their code


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["lcnn", "tagging"])
def test_a_gpu_draws_the_cpus_batches_and_a_step_never_waits_for_it(name):
    (_, on_cpu), (learner, on_gpu) = parts(name), parts(name, torch_device=torch.device("cuda"))
    torch.testing.assert_close(on_gpu.at(4), on_cpu.at(4), check_device=False, rtol=1e-4, atol=1e-4)
    learner.learn(*on_gpu.at(0))
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = learner.learn(*on_gpu.at(1))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


class Peaks(torch.nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.conv = torch.nn.Conv2d(1, width, 3)

    def forward(self, crops):
        x = self.conv(crops)
        return (x * x.sigmoid()).amax((2, 3))


def test_a_users_maximum_keeps_its_gradient_when_compiled_in_bfloat16():
    torch.manual_seed(0)
    network, crops, grads = Peaks(), torch.randn(4, 1, 8, 8), []
    acceleration = Acceleration(torch.device("cpu"), bfloat16=True, compile=True, users_own=True)
    compiled = acceleration.accelerate(network, [crops])
    for forward in (network, compiled):
        with acceleration.autocast():
            grads += torch.autograd.grad(forward(crops).sum(), network.conv.weight)
    assert compiled is not network
    torch.testing.assert_close(*grads, atol=0.1, rtol=0.05)
