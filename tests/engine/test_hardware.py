"""GPUs that can't be used, as torch describes them."""

import numpy as np
import pytest
import torch

import asc_dist
from asc_dist.engine import hardware, score
from asc_dist.features.crops import Spectrograms
from asc_dist.models.classifier import Classifier
from asc_dist.recipe.load import load
from asc_dist.runs.folder import Run
from tests.toys import TOY, flags

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def card(monkeypatch):
    def install(capability=(8, 0), *, starts=True):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        answers = {"device_count": 1, "is_available": starts, "get_device_capability": capability}
        for name, answer in (answers | {"get_arch_list": CUDA_13, "get_device_name": "Old Card"}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return install


@pytest.mark.parametrize("name", ["train", "cv"])
def test_an_old_driver_is_refused_with_the_install_line(card, command, toy_data, tmp_path, name):
    card(starts=False)
    result = command(name, "lcnn", "--data", toy_data, "--out", tmp_path, *flags())
    assert result.returncode == 1 and "driver is too old" in result.stderr and "torch-backend=cu126" in result.stderr
    assert not Run(tmp_path).fold(1).log()


@pytest.mark.parametrize(("capability", "usable"), [((6, 0), 0), ((7, 0), 0), ((7, 5), 1), ((8, 9), 1), ((13, 0), 1)])
def test_a_card_needs_kernels_of_its_generation_or_earlier_ptx(card, capability, usable):
    card(capability)
    assert ("no kernels for the Old Card" in hardware.gpu_fault()) != usable
    assert hardware.default_torch_device().type == ("cuda" if usable else "cpu")


def test_a_job_that_was_granted_a_gpu_and_sees_none_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(asc_dist.UserError, match=hardware.USE_CPU):
        hardware.training_gpus()


def test_where_accelerate_is_told_to_use_the_cpu_everything_does(card, monkeypatch, toy_data, tmp_path, capsys):
    card(starts=False)
    monkeypatch.setenv(hardware.USE_CPU, "True")
    assert asc_dist.train_fold("lcnn", data=toy_data, out=tmp_path / "run", overrides=[*TOY, "train.epochs=1"]).finished
    assert "There is a GPU here" in capsys.readouterr().err


def test_any_kind_of_torch_device_has_a_scoring_batch():
    assert hardware.scoring_batch(torch.device("mps"), 128 * 251) >= 1


def test_scoring_shrinks_its_batches_until_they_fit():
    recipe = load("lcnn", TOY)
    classifier = Classifier(recipe.features, recipe.model, list("ab"))
    clips = Spectrograms.of(list(torch.randint(-900, 900, (9, 70, 16)).short()), recipe.features.crop_frames)
    expected = score.score_clips(classifier, clips, range(9))

    def small_card(_, inputs):
        if len(inputs[0]) > recipe.train.batch_size:
            raise torch.OutOfMemoryError

    classifier.register_forward_pre_hook(small_card)
    np.testing.assert_allclose(
        score.score_clips(classifier, clips, range(9)).embeddings, expected.embeddings, atol=1e-5
    )
