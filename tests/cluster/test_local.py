"""Real processes on one machine, without SLURM."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from asc_dist.cluster import local
from asc_dist.data.prepare import prepare
from asc_dist.engine import hardware
from asc_dist.errors import Stopped, UserError
from asc_dist.models.classifier import Classifier
from asc_dist.runs.folder import SCORES, Run
from asc_dist.runs.plan import make_plan
from asc_dist.scoring.scores import Scores
from asc_dist.workflows.crossval import cross_validate, train_fold
from tests import plugins
from tests.cluster.tools import (
    STEERED,
    STEPS,
    assert_same_weights,
    attempts,
    listening,
    mark,
    processes_of,
    ranks_of,
    wait_for,
)
from tests.toys import TOY, flags

DISTURBED = [*STEERED, "train.epochs=2", "augment.extra=[tests.plugins:disturb]"]


@pytest.fixture
def start():
    """`asc-dist ARGUMENTS` in the background, in a process group of its own as at a terminal."""
    started = []

    def run(*arguments):
        words = [sys.executable, "-m", "asc_dist", *map(str, arguments)]
        started.append(subprocess.Popen(words, stderr=subprocess.PIPE, text=True, start_new_session=True))
        return started[-1]

    yield run
    for process in started:
        process.terminate()
        process.communicate()


def training(fold, process):
    wait_for(lambda: fold.log() or process.poll() is not None)
    assert process.poll() is None, process.communicate()[1]


def ending(process):
    return process.communicate(timeout=60)[1], process.returncode


def test_two_launches_share_a_machine_and_survive_ctrl_c_and_a_dead_rank(start, toy_data, tmp_path, command):
    rows = (toy_data.parent / "labels.tsv").read_text().splitlines()
    table = [f"{rows[0]}\tfold", *(f"{toy_data.parent}/{row}\t{1 + i // 2 % 2}" for i, row in enumerate(rows[1:]) if i)]
    (tmp_path / "odd.tsv").write_text("\n".join(table))
    settings = ["lcnn", "--data", prepare(tmp_path / "odd.tsv", tmp_path / "odd").path, *flags(STEERED)]
    stopped, broken = folds = [Run(Path(name).absolute()).fold(1) for name in ("stopped", "broken")]
    slow = [mark(fold, "slow") for fold in folds]
    launches = [start("train", *settings, "--processes=2", "--out", fold.run.path) for fold in folds]
    for fold, launch in zip(folds, launches):
        training(fold, launch)
    assert listening(processes_of(stopped)) == {"127.0.0.1"}
    assert "Another process is training" in command("train", *settings, "--out", stopped.run.path).stderr

    os.killpg(launches[0].pid, signal.SIGINT)
    ranks_of(broken)["1"].kill()
    (said, code), (cause, failure) = map(ending, launches)
    assert code == 75 and "is saved at step" in said and "Traceback" not in said
    assert failure == 1 and "Process 1 was killed by signal 9" in cause and "Traceback" not in cause
    assert not processes_of(stopped) and not processes_of(broken)
    assert "killed by signal 9" in command("status", broken.run.path).stdout

    # A checkpoint of two processes continues on one, and two score each of an odd number of clips once.
    for path in slow:
        path.unlink()
    assert command("train", *settings, "--out", stopped.run.path).returncode == 0
    assert [line["world_size"] for line in stopped.log()[:: len(stopped.log()) - 1]] == [2, 1]
    assert len(attempts(stopped)) == 2
    assert command("train", *settings, "--processes=2", "--out", broken.run.path).returncode == 0
    names = [clip.filename for clip in Scores.read(broken.path / SCORES).clips]
    assert len(names) == len(set(names)) == 47 and broken.metrics()["clips"] == 23


@pytest.mark.parametrize(("processes", "message"), [(3, "evenly"), (4, "too few for batch norm")])
def test_a_batch_that_the_processes_cannot_share_is_refused(command, toy, processes, message):
    assert message in command("train", "lcnn", *toy, "--processes", processes).stderr


@pytest.mark.parametrize(("parts", "message"), [(3, "evenly"), (4, "too few for batch norm")])
def test_a_batch_that_cannot_be_accumulated_is_refused_before_anything_is_written(command, toy, run, parts, message):
    assert message in command("cv", "lcnn", *toy, f"--set=train.accumulate={parts}").stderr and not run.path.exists()


def test_killed_while_saving_the_last_checkpoint_is_whole(start, run, toy, command, uninterrupted):
    fold = run.fold(1)
    slow = mark(fold, "slow")
    process = start("train", "lcnn", *toy, "--set=train.checkpoint_seconds=0", "--out", run.path)
    training(fold, process)
    wait_for(fold.checkpoint.exists)
    fatal = mark(fold, "die-saving")
    assert ending(process)[1] == -signal.SIGXFSZ
    assert [path.stat().st_size for path in fold.checkpoint.parent.glob(".*.partial")] == [8000]

    slow.unlink()
    fatal.unlink()
    assert command("train", "lcnn", *toy).returncode == 0
    assert attempts(fold)[-1] > 0 and not list(fold.path.rglob("*.partial"))
    assert_same_weights(fold, uninterrupted(1))


def test_a_full_disk_while_saving_leaves_the_last_checkpoint_whole(run, toy_data, command):
    fold, before = run.fold(1), []

    def fill(crops):
        before.append(fold.checkpoint.read_bytes())
        fold.checkpoint.with_name(f".{fold.checkpoint.name}.{os.getpid()}.partial").symlink_to("/dev/full")
        return crops

    arguments = ["train", "lcnn", "--data", toy_data, *flags([*DISTURBED, "train.checkpoint_seconds=0"])]
    plugins.calls.update(count=-1, at=4, action=fill)
    result = command(*arguments)
    assert result.returncode == 1 and "state.safetensors: No space left on device" in result.stderr
    assert [fold.checkpoint.read_bytes()] == before and "No space left" in command("status").stdout
    assert command(*arguments).returncode == 0 and attempts(fold) == [0, 3]


def test_cancel_stops_a_local_run_and_status_follows_it(start, run, toy, command, status):
    mark(run.fold(1), "slow")
    process = start("cv", "lcnn", *toy, "--out", run.path)
    training(run.fold(1), process)
    assert [row["state"] for row in status(run).values()] == ["running", *["not started"] * 3]
    assert "save and stop" in command("cancel", run.path).stdout
    assert ending(process)[1] == 75
    assert [row["state"] for row in status(run).values()] == ["stopped", *["not started"] * 3]


def test_a_failed_fold_holds_up_only_its_own_ensemble(toy_data, command, status):
    def cv():
        return command("cv", "lcnn", "--data", toy_data, *flags(DISTURBED), "--fold=1", "--fold=2", "--seeds=2")

    plugins.calls.update(count=0, at=3, action=lambda crops: 1 / 0)
    result, run = cv(), Run(Path("runs/lcnn"))
    assert result.returncode == 1 and result.stderr.endswith("runs/lcnn/fold1: ZeroDivisionError: division by zero\n")
    assert run.fold(2).finished and not run.ensemble.exists() and run.seeds()[1].ensemble.exists()
    assert "1 of 4 fold(s) to train" in cv().stderr and run.ensemble.exists()


def test_a_fold_that_an_earlier_command_left_holds_up_only_its_own_ensemble(toy_data, command, run):
    make_plan(["lcnn"], toy_data, overrides=DISTURBED, folds=[2]).write()
    plugins.calls.update(count=0, at=None)
    result = command("cv", "lcnn", "--data", toy_data, *flags(DISTURBED), "--fold=1", "--seeds=2")
    assert result.returncode == 1 and "fold2 is unfinished" in result.stderr and run.seeds()[1].ensemble.exists()


@pytest.mark.parametrize("successor", [False, True])
@pytest.mark.parametrize("step", [2, 8])  # the second is the last, so scoring comes next
def test_a_run_that_is_deleted_or_replaced_stops_and_writes_nothing_more(toy_data, run, successor, step):
    before = {}

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    def replace(crops):
        shutil.rmtree(run.path)
        if successor:
            make_plan(["lcnn"], toy_data, overrides=[*STEERED, "train.seed=3"]).write()
        before.update(contents())
        return crops

    plugins.calls.update(count=-1, at=step, action=replace)
    with pytest.raises(UserError, match="deleted, moved or replaced"):
        cross_validate("lcnn", data=toy_data, overrides=DISTURBED)
    assert contents() == before


def test_a_second_cv_takes_the_free_folds_waits_for_the_rest_and_both_end_with_one_ensemble(start, run, toy):
    slow, arguments = mark(run.fold(1), "slow"), ["cv", "lcnn", *toy, "--fold=1", "--fold=2"]
    first = start(*arguments, "--out", run.path)  # only a command that names the folder is slowed down
    training(run.fold(1), first)
    second = start(*arguments)
    assert any("Waiting for another process" in line for line in second.stderr) and run.fold(2).finished
    slow.unlink()
    said, codes = zip(*map(ending, (first, second)))
    assert codes == (0, 0) and "".join(said).count("Gathering") == 1


def test_a_stop_ends_the_whole_cross_validation(toy_data, run):
    plugins.calls.update(count=0, at=3, action=lambda crops: signal.raise_signal(signal.SIGTERM) or crops)
    with pytest.raises(Stopped):
        cross_validate("lcnn", data=toy_data, overrides=DISTURBED)
    assert run.fold(1).checkpoint.exists() and not run.fold(2).log()


def test_with_several_gpus_each_fold_gets_one(toy_data, run, monkeypatch, capsys):
    """The GPUs are only names here, so the folds train on the CPU."""
    monkeypatch.setattr(hardware, "training_gpus", lambda: 2)
    monkeypatch.setenv(hardware.USE_CPU, "true")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-left,GPU-right")
    mark(run.fold(2), "fail")
    with pytest.raises(UserError, match="fold2: RuntimeError: the tape ran out"):
        cross_validate("lcnn", data=toy_data, overrides=STEERED, folds=[1, 2])
    said = capsys.readouterr().err
    assert "[GPU GPU-left]" in said and "[GPU GPU-right]" in said and run.fold(1).log()[-1]["step"] == STEPS


def test_with_several_gpus_the_parent_runs_no_tagger_and_so_holds_no_gpu(toy_data, monkeypatch):
    tagger = train_fold("tagger", data=toy_data, overrides=[*TOY, "train.epochs=1", "model.width=1"])
    overrides, placed = [*TOY, f"model.tagger={tagger.path}"], []

    def side_by_side(folds, *_):
        raise Stopped(f"{len(folds)} folds")

    monkeypatch.setattr(hardware, "training_gpus", lambda: 2)
    monkeypatch.setattr(Classifier, "place", lambda _, torch_device: placed.append(torch_device))
    monkeypatch.setattr(local, "train_side_by_side", side_by_side)
    with pytest.raises(Stopped, match="2 folds"):
        cross_validate("tagging", data=toy_data, overrides=overrides, folds=[1], seeds=2)
    assert not placed


def test_an_ensembles_recipe_trains_only_its_missing_members(toy_data, command):
    Path("wide.toml").write_text('extends = "lcnn"\n[train]\nseed = 5\n')
    Path("both.toml").write_text('[ensemble]\nmembers = ["lcnn", "wide.toml"]\n')
    quick = [*STEERED, "train.epochs=2"]
    train_fold("lcnn", data=toy_data, overrides=quick)
    arguments = ["cv", "both.toml", "--data", toy_data, *flags(quick), "--fold=1"]
    planned = ["skip (finished) runs/lcnn/fold1", "train runs/wide/fold1", "gather runs/both/ensemble"]
    assert command(*arguments, "--dry-run").stdout.splitlines() == planned
    result = command(*arguments)
    assert "1 of 2 fold(s) to train" in result.stderr and "2 member(s)" in result.stdout


def test_status_finds_runs_in_a_group_and_suggests_a_runs_path(command, toy_run):
    shutil.copytree(toy_run.path, "runs/table3/lcnn")
    assert command("status").stdout.startswith("runs/table3/lcnn")
    assert "Did you mean runs/table3/lcnn?" in command("status", "table3/lcnn").stderr


def test_status_and_a_dry_run_import_nothing_heavy(toy_run, toy_data):
    for arguments in (["status", toy_run.path], ["cv", "lcnn", "--data", toy_data, "--slurm=local", "--dry-run"]):
        words = [sys.executable, "-X", "importtime", "-m", "asc_dist", *arguments]
        lines = subprocess.run(words, capture_output=True, text=True, check=True).stderr.splitlines()
        imported = {line.rpartition("|")[2].strip() for line in lines}
        assert "typer" in imported and not imported & {"torch", "datasets", "sklearn"}


def test_status_and_cancel_take_a_group_in_which_a_fold_was_deleted(toy_run, run, command, status):
    shutil.copytree(toy_run.path, run.path)
    shutil.rmtree(run.fold(1).path)
    assert [row["state"] for row in status(run).values()] == ["not started", "done", "done", "done", "not started"]
    assert "Nothing is queued" in command("cancel", run.path.parent).stdout
