import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from asc_dist.data.copy import Copy
from asc_dist.data.prepare import prepare
from asc_dist.engine.score import score_clips
from asc_dist.engine.setup import FoldSetup
from asc_dist.errors import Stopped, UserError
from asc_dist.models import model_file
from asc_dist.runs.folder import MODEL, SCORES, Run
from asc_dist.scoring.scores import Scores
from asc_dist.workflows.crossval import train_fold
from tests import plugins
from tests.toys import TOY, flags, make_toy_data

SHORT = [*TOY, "train.epochs=3", "augment.extra=[tests.plugins:disturb]"]
WATCHED = ["data.validation=0.2", "train.patience=1", "train.average=0.3", "train.epochs=6"]


@pytest.fixture
def train(toy_data, tmp_path):
    def run(*overrides, out="run", at=None, action=None, fold=1, data=toy_data):
        plugins.calls.update(count=-1, at=at, action=action)  # one batch is drawn ahead, to compile with
        return train_fold("lcnn", fold, data=data, out=tmp_path / out, overrides=[*SHORT, *overrides])

    return run


def interrupt(crops):
    signal.raise_signal(signal.SIGINT)
    return crops


def weights(fold):
    return load_file(fold.path / MODEL)


def test_a_finished_fold_has_the_promised_files_and_has_learnt(toy_run, toy_data):
    fold = toy_run.fold(1)
    assert {"recipe.toml", "log.jsonl", MODEL, SCORES, "metrics.json"} <= {path.name for path in fold.path.iterdir()}
    assert not fold.checkpoint.parent.exists()
    assert {"epoch", "step", "loss", "lr", "clips_per_second", "world_size", "resumed_from_step"} <= set(fold.log()[0])
    assert {line["epoch"] for line in fold.log()} == set(range(1, 11))
    assert sorted(c.filename for c in Scores.read(fold.path / SCORES).clips) == sorted(
        clip.filename for clip in Copy(toy_data).clips
    )
    assert np.mean([fold.metrics()["accuracy"] for fold in toy_run.folds()]) > 0.7


def test_a_clips_scores_do_not_depend_on_its_batch_mates(toy_run):
    setup = FoldSetup.of(toy_run.fold(1), torch.device("cpu"))
    classifier, stored = model_file.load(toy_run.fold(1).path / MODEL), Scores.read(toy_run.fold(1).path / SCORES)
    alone = score_clips(classifier, setup.spectrograms, [5]).probabilities.mean(0)
    np.testing.assert_allclose(alone, stored.probabilities[5], atol=1e-5)


@pytest.mark.parametrize("overrides", [["train.optimiser=sgd"], WATCHED, ["train.precision=bfloat16"]])
def test_a_resumed_run_equals_an_uninterrupted_one(train, overrides):
    whole = train(*overrides, out="whole")
    for steps in (2, 3):
        with pytest.raises(Stopped, match="Run the same command"):
            train(*overrides, at=steps, action=interrupt)
    resumed = train(*overrides)
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    steps = [line["step"] for line in resumed.log()]
    assert steps == sorted(set(steps)) and resumed.log()[-1]["resumed_from_step"] == 5


def test_a_crash_repeats_no_step_in_the_log(train, tmp_path):
    with pytest.raises(Stopped):
        train(at=2, action=interrupt)
    with pytest.raises(ZeroDivisionError):
        train(at=8, action=lambda crops: 1 / 0)
    assert "ZeroDivisionError" in (tmp_path / "run/fold1/error.txt").read_text()
    fold = train()
    assert [line["step"] for line in fold.log()] == [2, 4, 8, 12] and not fold.error_file.exists()


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(train, tmp_path):
    with pytest.raises(UserError, match="no longer finite at step 6"):
        train("train.checkpoint_seconds=0", at=6, action=lambda crops: crops * torch.nan)
    fold = Run(tmp_path / "run").fold(1)
    assert not fold.finished and all(tensor.isfinite().all() for tensor in load_file(fold.checkpoint).values())
    assert train().log()[-1]["resumed_from_step"] == 5


def test_the_front_end_stays_float32_under_mixed_precision(train):
    seen = []
    train("train.precision=bfloat16", "train.epochs=1", at=2, action=lambda crops: seen.append(crops.dtype) or crops)
    assert seen == [torch.float32]


def test_early_stopping_keeps_the_best_validation_epoch_and_sees_no_test_clip(train):
    fold = train("data.validation=0.3", "train.patience=2", "train.epochs=200", "train.learning_rate=0.02")
    losses = [line["validation_loss"] for line in fold.log() if "validation_loss" in line]
    assert len(losses) < 200 and np.argmin(losses) == len(losses) - 3
    setup = FoldSetup.of(fold, torch.device("cpu"))
    places = [{setup.copy.clips[i].location for i in side} for side in (setup.split.train, setup.split.validation)]
    assert not places[0] & places[1] and not places[1] & {setup.copy.clips[i].location for i in setup.split.test}
    scores = Scores.read(fold.path / SCORES)
    rows = [(i, scores.classes.index(setup.copy.clips[i].label)) for i in setup.split.validation]
    assert np.mean([-np.log(scores.probabilities[row]) for row in rows]) == pytest.approx(min(losses), rel=1e-4)


def test_other_settings_or_data_are_refused_and_nothing_is_overwritten(train, tmp_path):
    fold = train("train.epochs=1")
    before = {path: path.read_bytes() for path in fold.path.iterdir()}
    with pytest.raises(UserError, match=r"train.epochs = 1 \(now 2\)"):
        train("train.epochs=2", fold=2)
    with pytest.raises(UserError, match="other data"):
        train("train.epochs=1", data=make_toy_data(tmp_path / "other", locations=9))
    assert train("train.epochs=1", "train.checkpoint_seconds=1") == fold
    assert {path: path.read_bytes() for path in fold.path.iterdir()} == before


def test_a_run_that_began_before_its_labels_were_corrected_continues_as_its_refusal_says(train, tmp_path):
    data, table = make_toy_data(tmp_path / "own"), tmp_path / "own/labels.tsv"
    whole = train(out="whole", data=data)
    with pytest.raises(Stopped):
        train(at=3, action=interrupt, data=data)
    table.write_text(table.read_text().replace("\tbus\tplace-0-0", "\tpark\tplace-0-0"))
    prepare(table, data, synthetic=True)
    with pytest.raises(UserError, match="other data") as refusal:
        train(data=data)
    (earlier,) = re.findall(r"--data (\S+)", str(refusal.value))
    torch.testing.assert_close(weights(train(data=earlier)), weights(whole), rtol=0, atol=0)


def test_repeating_the_command_trains_a_fold_whose_model_is_damaged_again(train):
    before = weights(fold := train("train.epochs=1"))
    before = {name: tensor.clone() for name, tensor in before.items()}
    os.truncate(fold.path / MODEL, 1000)
    torch.testing.assert_close(weights(train("train.epochs=1")), before, rtol=0, atol=0)


def test_a_folder_of_the_users_own_files_is_neither_deleted_nor_offered_for_deletion(train, tmp_path):
    (tmp_path / "run/fold1").mkdir(parents=True)
    (tmp_path / "run/fold1/mine.wav").touch()
    with pytest.raises(UserError, match="can't be imported"):
        train("model.name=nowhere:Net")
    assert (train("train.epochs=1").path / "mine.wav").exists()
    with pytest.raises(UserError, match="To start again, delete"):
        train("train.epochs=2")
    (tmp_path / "run/thesis.tex").touch()
    with pytest.raises(UserError, match=r"choose another --out\.$"):
        train("train.epochs=2")


def test_a_mistake_that_trained_nothing_leaves_the_folder_free(train):
    with pytest.raises(UserError, match="can't be imported"):
        train("model.name=nowhere:Net")
    assert train("train.epochs=1").finished


def test_too_few_clips_and_unknown_folds_are_refused(train):
    with pytest.raises(UserError, match="36 training clips, fewer than one batch of 64"):
        train("train.batch_size=64")
    with pytest.raises(UserError, match=r"no fold 9.*1, 2, 3, 4"):
        train(fold=9)


def test_without_a_compiler_training_goes_on_and_says_so(train, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "empty"))
    own = ["model.name=tests.plugins:smooth", "train.epochs=1"]
    with torch._inductor.config.patch({"cpp.cxx": (None, "no-such-compiler")}):
        fold = train(*own, "train.compile=true")
    assert "goes on uncompiled" in capsys.readouterr().err
    torch.testing.assert_close(weights(fold), weights(train(*own, out="plain")), rtol=0, atol=0)


def test_a_compiled_run_resumes_exactly_and_its_checkpoint_loads_into_a_plain_model(train, capsys):
    own = ["model.name=tests.plugins:small", "train.compile=true"]
    whole = train(*own, out="whole")
    for out in ("run", "plain"):
        with pytest.raises(Stopped):
            train(*own, out=out, at=3, action=interrupt)
    torch.testing.assert_close(weights(train(*own)), weights(whole), rtol=0, atol=0)
    assert "uncompiled" not in capsys.readouterr().err
    assert train(*own, "train.compile=false", out="plain").log()[-1]["resumed_from_step"] == 3


def test_two_processes_draw_the_same_batches_and_take_the_same_steps_as_one(toy_data, tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHES", str(tmp_path))
    overrides = [*TOY, "train.optimiser=sgd", "model.name=tests.plugins:smooth", "augment.extra=[tests.plugins:record]"]
    overrides.append("train.precision=float32")  # bfloat16 rounds each process's gradient by itself
    one = train_fold("lcnn", data=toy_data, out=tmp_path / "one", overrides=overrides)
    launcher = [Path(sys.executable).with_name("accelerate"), "launch", "--multi_gpu", "--num_processes", "2"]
    arguments = ["recipes/lcnn.toml", "--data", toy_data, "--out", tmp_path / "two", *flags(overrides)]
    subprocess.run(
        [*launcher, "--main_process_port", str(free_port()), "-m", "asc_dist.train", *arguments],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        check=True,
        timeout=300,
    )
    two = Run(tmp_path / "two").fold(1)
    assert {line["world_size"] for line in two.log()} == {2}
    assert len({(tmp_path / name).read_text() for name in ("rank-alone", "rank0", "rank1")}) == 1
    assert {line["step"]: line["lr"] for line in two.log()}.items() >= {(x["step"], x["lr"]) for x in one.log()[-1:]}
    torch.testing.assert_close(weights(two), weights(one), rtol=1e-4, atol=1e-6)
    assert [clip.filename for clip in Scores.read(two.path / SCORES).clips] == [
        c.filename for c in Copy(toy_data).clips
    ]


def test_accelerate_launch_clears_a_stale_stop_file(toy_data, tmp_path):
    fold = Run(tmp_path / "run").fold(1)
    fold.path.mkdir(parents=True)
    fold.stop_file.touch()
    arguments = ["lcnn", "--data", toy_data, "--out", fold.run.path, *flags([*TOY, "train.epochs=1"])]
    subprocess.run([sys.executable, "-m", "asc_dist.train", *arguments], check=True, timeout=300)
    assert fold.finished


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", ["false", "true"])
def test_a_fold_trains_and_resumes_on_a_gpu_and_its_model_scores_alike_on_a_cpu(train, compiled, capsys):
    with pytest.raises(Stopped):
        train(f"train.compile={compiled}", at=3, action=interrupt)
    fold = train(f"train.compile={compiled}")
    said = capsys.readouterr().err
    assert torch.cuda.get_device_name() in said and ("Compiling" in said) == (compiled == "true")
    assert "slower" not in said  # as every fallback says
    crops = score_clips(model_file.load(fold.path / MODEL), FoldSetup.of(fold, torch.device("cpu")).spectrograms, [0])
    np.testing.assert_allclose(crops.probabilities.mean(0), Scores.read(fold.path / SCORES).probabilities[0], atol=1e-2)
