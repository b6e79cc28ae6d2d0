import csv
import json
import shutil
from pathlib import Path

import pytest

import asc_dist
from asc_dist.data.clip import location_hash
from asc_dist.data.prepare import prepare
from asc_dist.recipe.load import load
from asc_dist.runs.folder import SCORES
from asc_dist.runs.study import Study
from asc_dist.scoring.scores import read_clips
from asc_dist.workflows.tune import local
from tests import plugins
from tests.toys import CLASSES, TOY, flags

SMALL = [*TOY, "model.name=tests.plugins:small", "train.compile=false"]
POOR = [*SMALL, "train.epochs=5", "train.learning_rate=1e-7", "augment.extra=[tests.plugins:disturb]"]
RATES = ["train.learning_rate=1e-7:1e-2"]


def rows(study):
    with study.table_file.open(newline="") as file:
        return list(csv.DictReader(file))


def tune(data, out, trials=8, space=RATES, overrides=POOR, recipe="lcnn"):
    return asc_dist.tune(recipe, space, trials=trials, data=data, out=out, overrides=overrides)


@pytest.fixture(scope="module")
def finished(toy_data, tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("study"))
    return study, tune(toy_data, study.path)


@pytest.fixture(autouse=True)
def _one_plot_is_enough(finished, monkeypatch):
    monkeypatch.setattr("asc_dist.workflows.tune.summary.save_plot", lambda *_: None)


def test_a_study_finds_a_better_rate_and_stops_poor_trials(finished):
    study, summary = finished
    table = rows(study)
    (winner,) = (row for row in table if row["rank"] == "1")
    assert len(table) == 8 and table[0]["train.learning_rate"] == "1e-07"
    assert float(winner["validation_accuracy"]) == summary.validation_accuracy > float(table[0]["validation_accuracy"])
    assert load(summary.best).train.learning_rate == float(winner["train.learning_rate"]) > 1e-5
    steps = {(trial.state, trial.run.fold(1).metrics()["step"]) for trial in study.trials()}
    whole = max(step for _, step in steps)
    assert {(state, step == whole) for state, step in steps} == {("done", True), ("pruned", False)}
    assert "the recipe's own settings (trial 1" in summary.text and "optimistic" in summary.text
    assert load(summary.best).ensemble.kernels and not study.trial(1).metrics()["kernels"]
    assert [path.read_bytes()[:4] for path in study.plot_files] == [b"%PDF", b"\x89PNG"]


def test_the_winner_is_tested_on_no_location_that_chose_it(finished, toy_data, tmp_path):
    study, summary = finished
    chose = read_clips(study.trial(1).run.ensemble / SCORES)
    assert load(summary.best).cv.tuned_on == sorted(set(map(location_hash, chose)))
    (run,) = asc_dist.cross_validate(summary.best, data=toy_data, out=tmp_path, overrides=["train.epochs=1"])
    tested = {clip.location for clip in read_clips(run.ensemble / SCORES)}
    assert tested and tested.isdisjoint(clip.location for clip in chose)


def test_stopped_continued_and_extended_it_ends_the_same(finished, toy_data, tmp_path, monkeypatch, command):
    study = Study(tmp_path)
    tune(toy_data, tmp_path, 5)
    study.best_file.write_text("# mine\n")

    def cancel(crops):
        study.trial(6).run.fold(1).stop_file.touch()
        return crops

    monkeypatch.setattr("asc_dist.engine.stop.LOOK_SECONDS", 0)
    monkeypatch.setattr(plugins, "calls", {"count": 0, "at": 2, "action": cancel})
    with pytest.raises(asc_dist.Stopped):
        tune(toy_data, tmp_path)
    states = [json.loads(line)["state"] for line in command("status", "--json", tmp_path).stdout.splitlines()]
    assert states[0] == "done" and states[5:8] == ["stopped", "not started", "not started"]
    best = tune(toy_data, tmp_path, None).best
    assert rows(study) == rows(finished[0])
    assert study.best_file.read_text() == "# mine\n" and best.read_text() == finished[1].best.read_text()


def test_test_labels_change_no_score_and_no_choice(toy_data, tmp_path):
    header, *lines = (line.split("\t") for line in (toy_data.parent / "labels.tsv").read_text().splitlines())
    studies = []
    for shift in (0, 1):
        table = [[*header, "split"]]
        for name, label, place, device in lines:
            tested = place[-1] in "67"
            label = CLASSES[(CLASSES.index(label) + shift * tested * int(place[-1])) % 3]
            table.append([str(toy_data.parent / name), label, place, device, "test" if tested else "train"])
        (tmp_path / "labels.tsv").write_text("\n".join(map("\t".join, table)))
        studies.append(Study(tmp_path / f"study{shift}"))
        tune(prepare(tmp_path / "labels.tsv", tmp_path / f"copy{shift}").path, studies[-1].path, 6)
    assert rows(studies[0]) == rows(studies[1])
    assert studies[0].best_file.read_text() == studies[1].best_file.read_text()
    assert not load(studies[0].best_file).cv.tuned_on
    assert {clip.split for clip in read_clips(studies[0].trial(1).run.fold(1).path / SCORES)} == {"train"}


def test_a_grid_is_tried_once_and_only_a_failure_again(toy_data, tmp_path, monkeypatch, command):
    def fail(_):
        raise RuntimeError("the tape ran out")

    monkeypatch.setattr(plugins, "calls", {"count": 0, "at": 1, "action": fail})
    tries = ["--try", "train.learning_rate=1e-7,0.003,1e30"]
    arguments = ["tune", "lcnn", "--data", toy_data, "--out", tmp_path, *flags(POOR), *tries]
    assert "the tape ran out" in command(*arguments).stdout
    states = {row["train.learning_rate"]: row["state"] for row in rows(Study(tmp_path))}
    assert states == {"1e-07": "failed", "0.003": "done", "1e+30": "diverged"}
    assert "1 of 3 trial(s) to train" in command(*arguments).stderr
    assert rows(Study(tmp_path))[0]["state"] == "done" and load(tmp_path / "best.toml").train.learning_rate == 0.003


def test_an_ensembles_recipe_is_tuned_and_its_winner_finds_its_members(toy_data, tmp_path):
    for seed in (1, 2):
        (tmp_path / f"m{seed}.toml").write_text(f'extends = "lcnn"\n[train]\nseed = {seed}\n')
    (tmp_path / "both.toml").write_text('[ensemble]\nmembers = ["m1.toml", "m2.toml"]\n')
    space, overrides = ["ensemble.combine=mean,product"], [*SMALL, "train.epochs=1"]
    summary = tune(toy_data, tmp_path / "study", None, space, overrides, tmp_path / "both.toml")
    assert [row["state"] for row in rows(Study(tmp_path / "study"))] == ["done", "done"]
    assert load(summary.best).ensemble.members == [str(tmp_path / f"m{seed}.toml") for seed in (1, 2)]


def test_with_two_workers_a_trial_knows_all_but_the_two_before_it(toy_data, tmp_path):
    request = local.request_study("lcnn", RATES, 5, toy_data, tmp_path, [*SMALL, "train.epochs=1"], prune=True)
    request.write()
    local._run_trials(request.study, request.study.trials(), 3, local._train_here)
    assert [trial.proposal().knows for trial in request.study.trials()] == [[], [], [], [1], [1, 2]]


@pytest.mark.parametrize(
    ("space", "overrides", "message"),
    [
        (["train.learning_rate=1e-7:1e-1"], POOR, "started with --try train.learning_rate=1e-7:1e-2"),
        (RATES, [*POOR, "train.epochs=11"], r"train.epochs = 5 \(now 11\)"),
    ],
)
def test_another_space_or_recipe_is_refused(space, overrides, message, finished, toy_data):
    with pytest.raises(asc_dist.UserError, match=message):
        tune(toy_data, finished[0].path, 8, space, overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train.learning_rat=1,2", "Did you mean train.learning_rate"),
        ("train.optimiser=sgd,adam", "train.optimiser is 'adam'"),
        ("train.momentum=0:1", "less than 1"),
        ("train.batch_size=8,512", "fewer than one batch"),
    ],
)
def test_a_bad_value_is_refused_before_anything_is_written(text, message, toy_data, tmp_path):
    with pytest.raises(asc_dist.UserError, match=message):
        tune(toy_data, tmp_path / "study", space=[*RATES, text])
    assert not any(tmp_path.iterdir())


def test_a_folder_with_other_files_is_left_alone(toy_data, tmp_path):
    shutil.copy(Path(__file__), tmp_path / "best.toml")
    with pytest.raises(asc_dist.UserError, match="something other than a study"):
        tune(toy_data, tmp_path)


def test_a_teacher_that_met_the_validation_clips_is_refused_with_a_way_out_that_works(toy_run, toy_data, tmp_path):
    def study(teacher):
        overrides = [*TOY, "train.epochs=1", "train.compile=false", f"train.teacher={teacher.path}"]
        return tune(toy_data, tmp_path / "study", 1, ["train.teacher_weight=0.5:1"], overrides)

    with pytest.raises(asc_dist.UserError, match=r"--set cv\.purpose=trial"):
        study(toy_run)
    as_trial = [*TOY, "train.epochs=1", "cv.purpose=trial"]
    (teacher,) = asc_dist.cross_validate("lcnn", data=toy_data, out=tmp_path / "teacher", overrides=as_trial)
    assert load(study(teacher).best).train.teacher == str(teacher.path)
