"""What only a GPU can show. Run with `pytest -m gpu`."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import asc_dist
from asc_dist.engine import hardware
from asc_dist.engine.cuda_graph import ReplayedStep
from asc_dist.engine.score import score_clips
from asc_dist.engine.step import Learner
from asc_dist.features.crops import Spectrograms
from asc_dist.models.classifier import Classifier
from asc_dist.recipe.load import load
from tests.engine.test_step import EVERY_AUGMENTATION, parts
from tests.toys import TOY, flags

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda")


def twins(name, overrides):
    """A learner with its batches, and the same as a step to replay."""
    (plain, batches), (other, _) = (parts(name, [*TOY, *overrides], GPU) for _ in range(2))
    learner = Learner(other.network, other.schedule, replace(other.acceleration, whole_step_graph=True))
    return plain, batches, ReplayedStep(learner, batches, batches.make)


def assert_same_steps(plain, batches, replayed):
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        for step in range(6):
            torch.testing.assert_close(replayed(), plain.learn(*batches.at(step)), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(replayed.learner.weights(), plain.weights(), rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("lcnn", ["train.optimiser=sgd", *EVERY_AUGMENTATION]),
        ("tagging", ["train.optimiser=sgd", "train.accumulate=2"]),
        ("fast", ["train.learning_rate=0.0003", "augment.extra=[tests.plugins:jitter]"]),
    ],
)
def test_a_replayed_step_is_the_plain_step_with_the_same_batches_dropout_and_rates(name, overrides):
    plain, batches, replayed = twins(name, overrides)
    assert_same_steps(plain, batches, replayed)
    assert replayed.graph


def test_features_that_stay_on_the_host_give_the_same_steps():
    plain, batches, replayed = twins("tagging", ["train.optimiser=sgd"])
    batches.spectrograms = batches.spectrograms.to(hardware.CPU)
    assert_same_steps(plain, batches, ReplayedStep(replayed.learner, batches, batches.make))


def test_a_step_that_cannot_be_captured_goes_on_and_says_so(capsys):
    plain, batches, replayed = twins("lcnn", ["train.optimiser=sgd"])
    replayed.learner.network.register_forward_hook(lambda _, inputs, output: output + 0 * output.sum().item())
    assert_same_steps(plain, batches, replayed)
    hardware.release_memory()
    assert not replayed.graph and "can't be replayed" in capsys.readouterr().err


def test_scoring_fits_in_little_memory_and_agrees_with_the_cpu():
    recipe = load("lcnn")
    torch.manual_seed(0)
    classifier = Classifier(recipe.features, recipe.model, list("abc"))
    clips = Spectrograms.of(list(torch.randint(-2000, 2000, (24, 501, 128)).short()), recipe.features.crop_frames)
    expected = score_clips(classifier, clips, range(24))
    hardware.release_memory()
    room = torch.cuda.memory_reserved() + (200 << 20)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        found = score_clips(classifier.place(GPU), clips, range(24))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    np.testing.assert_allclose(found.embeddings, expected.embeddings, atol=1e-5)


def test_folds_in_one_process_leave_no_memory_behind(toy_data, tmp_path):
    held = []
    for number in (1, 2, 3):
        asc_dist.train_fold("lcnn", number, data=toy_data, out=tmp_path, overrides=TOY)
        held.append(torch.cuda.memory_reserved())
    assert held[2] <= held[0]


def test_a_users_own_network_is_compiled_with_graphs_that_follow_its_code(toy_data, tmp_path, capsys):
    overrides = [*TOY, "model.name=tests.plugins:small", "train.compile=true"]
    assert asc_dist.train_fold("lcnn", data=toy_data, out=tmp_path, overrides=overrides).metrics()["accuracy"] > 0.7
    assert "slower" not in capsys.readouterr().err


def test_accelerates_choice_of_the_cpu_holds_for_the_network_and_its_batches(toy_data, tmp_path):
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--cpu", "-m", "asc_dist.train", "lcnn"]
    done = subprocess.run([*launch, "--data", toy_data, "--out", tmp_path, *flags()], capture_output=True, text=True)
    assert done.returncode == 0 and "CPU thread" in done.stderr and "There is a GPU here" in done.stderr, done.stderr


def test_looking_for_faults_opens_no_cuda_context():
    script = "import torch; from asc_dist.engine import hardware as h; h.gpu_names(); h.release_memory(); "
    script += "print(h.training_gpus(), torch._C._cuda_hasPrimaryContext(0))"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": hardware.gpu_names()[0]}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment) == "1 False\n"
