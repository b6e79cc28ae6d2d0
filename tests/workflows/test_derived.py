import shutil
from pathlib import Path

import pytest
import torch

import asc_dist
from asc_dist.cluster import local
from asc_dist.data.copy import Copy
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.models import model_file
from asc_dist.recipe.load import load
from asc_dist.runs.folder import MODEL, Run
from asc_dist.workflows.crossval import carry_out
from asc_dist.workflows.derived import plan_curve
from tests.report.made_up import column, document_of
from tests.toys import TOY, flags


@pytest.fixture
def run(toy_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Run(shutil.copytree(toy_run.path, Path("runs/lcnn")))


def weights(fold):
    return model_file.read(fold.path / MODEL)[0]


def test_a_final_model_trains_on_everything_and_carries_the_calibration_and_the_estimate(run, toy_data, command):
    result, final = command("final", run.path), Run(run.path / "final")
    assert result.returncode == 0 and "estimated accuracy" in result.stdout
    model = asc_dist.load(final.path)
    (member,) = model.members
    assert all(map(member.trained_on, Copy(toy_data).clips))
    assert member.calibration == ensemble_folder.read_calibration(run.ensemble)
    assert ensemble_folder.metrics(final.ensemble)["accuracy"] == ensemble_folder.metrics(run.ensemble)["accuracy"]
    label, confidence = model.predict(toy_data.parent / "audio/1-0-a.wav").top(1)[0]
    assert label == "park" and confidence > member.calibration.threshold
    assert "0 of 1 fold(s)" in command("final", run.path).stderr
    assert "asc-dist cv" in command("final", final.path).stderr
    assert command("ensemble", run.path, final.path).returncode == 1


def test_extending_starts_each_fold_from_its_own_weights_and_leaves_the_run_alone(run, toy_data, command):
    longer = command("cv", "lcnn", "--data", toy_data, *flags([*TOY, "train.epochs=11"]))
    assert "asc-dist extend" in longer.stderr
    before, result = weights(run.fold(2)), command("extend", run.path, "--epochs", 1)
    assert result.returncode == 0 and "schedule has ended" in result.stderr
    after, name = weights(Run(Path("runs/lcnn-plus1")).fold(2)), "network.hidden.weight"
    assert torch.equal(before[name], weights(run.fold(2))[name])
    assert 0 < (after[name] - before[name]).norm() < (after[name] - weights(run.fold(1))[name]).norm()
    document = document_of(run, Run(Path("runs/lcnn-plus1")))
    assert column(document, "Settings", "lcnn-plus1")[-1] == "10"
    chart = document.charts[-1]
    epochs = chart.draw().axes[0].lines[0].get_xdata()
    assert "continues lcnn" in chart.note and epochs.min() <= 1 and epochs.max() == 11


def test_a_curve_of_an_ensemble_gets_its_answer(run, toy_data):
    Path("both.toml").write_text('[ensemble]\nmembers = ["lcnn", "ablation/lcnn-plain"]\nkernels = []\n')
    plan = plan_curve("both.toml", toy_data, overrides=[*TOY, "train.epochs=1", "cv.folds=1"], shares=[0.5, 1])
    carry_out(plan)
    assert "Should I record more?" in document_of(*plan.named).sections[0].lines[0]


def test_a_curve_trains_each_share_and_tests_them_on_the_same_clips(run, toy_data, command):
    settings = flags([*TOY, "train.epochs=1", "cv.folds=1", "ensemble.kernels=[]"])
    assert command("curve", "lcnn", "--data", toy_data, "--share", 0.5, "--share", 1, *settings).returncode == 0
    half, whole = (Run(Path("runs/lcnn-curve", name)).fold(1).metrics() for name in ("share50", "share100"))
    assert half["step"] * 2 == whole["step"] and half["clips"] == whole["clips"]


def test_validation_figures_stand_beside_the_test_figures(run, toy_data, command):
    settings = [*flags([*TOY, "train.epochs=1", "data.validation=0.2", "ensemble.kernels=[]"]), "--fold", 1]
    result = command("cv", "lcnn", "--data", toy_data, "--out", "checked", *settings)
    assert "validation accuracy" in result.stdout and "asc-dist report checked" in result.stdout
    assert command("status", "checked").stdout.count("validation accuracy") == 2


def test_a_users_loss_and_muon_train_and_a_loss_without_a_gradient_is_refused(run, toy_data):
    Path("own_losses.py").write_text(
        "def brier(logits, targets): return (logits.softmax(1) - targets).square().sum(1)\n"
        "def number(logits, targets): return 1.0\n"
    )
    fold = asc_dist.train_fold(
        "lcnn", data=toy_data, out="a", overrides=[*TOY, "train.loss=own_losses:brier", "train.optimiser=muon"]
    )
    assert fold.log()[0]["loss"] < 0.9 and fold.metrics()["accuracy"] > 0.6  # cross-entropy would begin at log(3)
    with pytest.raises(asc_dist.UserError, match="must return a tensor"):
        asc_dist.train_fold("lcnn", data=toy_data, out="b", overrides=[*TOY, "train.loss=own_losses:number"])


def test_folds_side_by_side_get_the_weights_of_folds_in_turn(run, toy_data, monkeypatch, capsys):
    monkeypatch.setattr(local, "worker_count", lambda recipes: 2)
    (other,) = asc_dist.cross_validate("lcnn", data=toy_data, out="other", overrides=TOY, folds=[1, 2, 3])
    assert {"[worker 1]", "[worker 2]"} <= {line[:10] for line in capsys.readouterr().err.splitlines()}
    for fold in other.folds():
        torch.testing.assert_close(weights(fold), weights(run.fold(fold.number)), rtol=0, atol=0)


def test_workers_are_for_long_folds_that_fit_in_memory(monkeypatch):
    monkeypatch.setattr(local, "granted_cpus", lambda: 16)
    monkeypatch.setattr(local, "granted_memory", lambda: 8 << 30)
    recipes = [load("fast"), load("lcnn"), load("probe"), load("lcnn", TOY)]
    assert [local.worker_count([recipe] * 4) for recipe in recipes] == [4, 2, 1, 1]
