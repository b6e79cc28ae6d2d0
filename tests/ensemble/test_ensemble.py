import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from asc_dist.data import synth
from asc_dist.data.prepare import prepare
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.ensemble import svm_fit
from asc_dist.ensemble.combine import Vote, combine, svm_probabilities
from asc_dist.ensemble.gather import gather
from asc_dist.errors import UserError
from asc_dist.runs.folder import MODEL, SCORES, Run
from asc_dist.runs.resolve import open_run
from asc_dist.scoring import metrics
from asc_dist.scoring.scores import Scores, mean_per_clip
from asc_dist.workflows.crossval import cross_validate
from tests.toys import CLASSES, TOY, flags, make_toy_data

QUICK = [*TOY, "train.epochs=1"]


@pytest.fixture
def run(toy_run, tmp_path, monkeypatch):
    """runs/lcnn, in the working folder."""
    monkeypatch.chdir(tmp_path)
    return open_run(shutil.copytree(toy_run.path, "runs/lcnn"))


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    """Three runs on data with an official split: the papers', with other folds, and with that test set held out."""
    folder = tmp_path_factory.mktemp("official")
    synth.synthesise(folder / "scenes", 2, 1)
    data = prepare(folder / "scenes", folder / "data", synthetic=True).path
    settings = {
        "plain": ["cv.folds=3", "cv.hold_out_official_test=false"],
        "other": ["cv.folds=4", "train.seed=1", "cv.hold_out_official_test=false"],
        "held": ["cv.folds=3", "cv.hold_out_official_test=true"],
    }
    quick = [*QUICK, "features.crop_seconds=2.0", "features.hop=1024", "ensemble.kernels=[rbf]"]
    return {
        name: cross_validate("lcnn", data=data, out=folder / name, overrides=[*quick, *more], folds=[1, 2])[0]
        for name, more in settings.items()
    }


def scores_of(folder):
    return Scores.read(folder / SCORES)


def rewrite(fold, change):
    change(scores_of(fold.path)).write(fold.path / SCORES)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def by_the_rule(folder):
    """Each clip's SVM and softmax votes, from members whose own record shows that they never met its location."""
    svm, softmax = {}, {}
    for member, about in zip(ensemble_folder.load(folder), ensemble_folder.info(folder)["members"]):
        scores = scores_of(folder / about["source"])
        votes = mean_per_clip(svm_probabilities(member.svms, scores.embeddings), scores.crop_counts)
        for clip, vote, plain in zip(scores.clips, votes, scores.probabilities):
            if not member.trained_on(clip):
                svm.setdefault(clip.filename, []).append(vote)
                softmax.setdefault(clip.filename, []).append(plain)
    return svm, softmax


def test_cv_ends_in_an_ensemble(toy_run):
    figures, scores = ensemble_folder.metrics(toy_run.ensemble), scores_of(toy_run.ensemble)
    assert (figures["clips"], figures["scored_on"], figures["kernels"]) == (48, "held-out clips", ["rbf", "sigmoid"])
    assert figures["accuracy"] == figures["pooled_accuracy"] > 0.9
    assert metrics.summarise(scores).items() <= figures.items()
    for fold in toy_run.folds():
        assert figures["softmax"]["folds"][str(fold.number)]["log_loss"] == pytest.approx(fold.metrics()["log_loss"])
    with (toy_run.ensemble / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["filename", "label", "prediction", *CLASSES]
    assert [(row["filename"], row["label"]) for row in rows] == [(clip.filename, clip.label) for clip in scores.clips]
    assert all(row["prediction"] == max(CLASSES, key=lambda name: float(row[name])) for row in rows)


@pytest.mark.parametrize(
    ("names", "official_votes"), [(["plain"], 1), (["held"], 2), (["plain", "other"], 2), (["other", "held"], 3)]
)
def test_a_clip_is_scored_only_by_members_that_never_trained_on_its_location(official, tmp_path, names, official_votes):
    folder = gather([official[name] for name in names], tmp_path)
    (svm, softmax), scores, figures = by_the_rule(folder), scores_of(folder), ensemble_folder.metrics(folder)
    assert [clip.filename for clip in scores.clips] == sorted(svm)
    assert scores.probabilities.argmax(1).tolist() == [np.mean(svm[name], 0).argmax() for name in sorted(svm)]
    assert {len(svm[clip.filename]) for clip in scores.clips if clip.split == "test"} == {official_votes}
    assert (figures["scored_on"], figures["clips"], figures["folds"]["1"]["clips"]) == ("official test set", 50, 50)
    plain = replace(scores, probabilities=np.array([np.mean(softmax[name], 0) for name in sorted(svm)]))
    expected = metrics.summarise(plain.select(clip.split == "test" for clip in plain.clips))
    assert figures["softmax"]["log_loss"] == pytest.approx(expected["log_loss"])


def test_fold_ones_figure_comes_from_its_members_alone(official):
    held, plain = (ensemble_folder.metrics(official[name].ensemble) for name in ("held", "plain"))
    assert held["folds"]["1"]["accuracy"] == plain["accuracy"]
    held, plain = held["softmax"], plain["softmax"]
    assert held["folds"]["1"]["log_loss"] == pytest.approx(plain["log_loss"]) != held["log_loss"]


def test_without_fold_one_the_headline_is_not_called_official(official, tmp_path):
    run = Run(shutil.copytree(official["plain"].path, tmp_path / "run"))
    edit(run.path / "run.json", folds=[2])
    assert ensemble_folder.metrics(gather([run]))["scored_on"] == "held-out clips"


@pytest.mark.parametrize(
    ("name", "data", "kernels", "kept"),
    [
        ("plain", "dcase2020", [], True),
        ("plain", "dcase2020", ["sigmoid"], False),
        ("plain", None, [], False),
        ("held", "dcase2020", [], False),
    ],
)
def test_the_published_figure_is_kept_only_where_it_compares(official, tmp_path, name, data, kernels, kept):
    run = Run(shutil.copytree(official[name].path, tmp_path / "run"))
    edit(run.path / "run.json", published_accuracy=70.4)
    edit(run.fold(1).path / "origin.json", data_name=data)
    assert ensemble_folder.info(gather([run], None, kernels))["published_accuracy"] == (70.4 if kept else None)


def test_labels_that_only_the_location_predicts_score_near_chance(tmp_path):
    """Each location has its own pitch, and its neighbours in pitch say nothing about its label."""
    pitches = np.random.default_rng(0).permutation(np.linspace(200, 3800, 36)).reshape(3, 12)
    data = make_toy_data(tmp_path, locations=12, pitch=lambda scene, place: pitches[scene, place])
    settings = [*TOY, "features.bands=48", "augment.band_mask=0", "train.epochs=3", "cv.folds=2", "ensemble.c=100.0"]
    (run,) = cross_validate("lcnn", data=data, out=tmp_path / "run", overrides=settings)
    figures = ensemble_folder.metrics(run.ensemble)
    assert figures["accuracy"] < 0.55 and figures["softmax"]["accuracy"] < 0.55
    for member in ensemble_folder.load(run.ensemble):  # a leak would show: the SVMs know their own locations by heart
        known = (scores := scores_of(run.fold(member.fold).path)).select(~scores.is_test)
        decisions = member.svms["rbf"].decisions(torch.from_numpy(known.embeddings))
        truth = np.repeat(metrics.targets(known.clips, CLASSES).argmax(1), known.crop_counts)
        assert ((decisions > 0).sum(1).argmax(0).numpy() == truth).mean() > 0.9


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "fold3 is missing"),
        (lambda path: (path / "metrics.json").unlink(), "fold3 is unfinished"),
        (lambda path: (path / SCORES).unlink(), "fold3 has lost its scores.parquet"),
        (lambda path: (path / SCORES).write_bytes(b"PAR1"), "fold3/scores.parquet is damaged"),
        (lambda path: edit(path / "origin.json", fingerprint="other"), "fold3 trained on other data"),
    ],
)
def test_a_bad_fold_is_named_and_the_earlier_ensemble_stays(run, command, damage, message):
    before = contents(run.ensemble)
    damage(run.fold(3).path)
    result = command("ensemble")
    assert result.returncode == 1 and message in result.stderr
    assert contents(run.ensemble) == before


def test_clips_and_classes_are_joined_by_name(run):
    def reverse(scores):
        return replace(
            scores,
            classes=scores.classes[::-1],
            clips=scores.clips[::-1],
            is_test=scores.is_test[::-1],
            probabilities=scores.probabilities[::-1, ::-1],
            embeddings=scores.embeddings[::-1],
            crop_counts=scores.crop_counts[::-1],
        )

    other = Run(shutil.copytree(run.path, run.path.with_name("other")))
    for fold in other.folds():
        rewrite(fold, reverse)
    both = gather([other, run])
    assert len(ensemble_folder.info(both)["members"]) == 8
    assert scores_of(both).clips == scores_of(run.ensemble).clips
    np.testing.assert_allclose(scores_of(both).probabilities, scores_of(run.ensemble).probabilities, atol=0.01)
    softmax = [ensemble_folder.metrics(folder)["softmax"]["log_loss"] for folder in (both, run.ensemble)]
    assert softmax[0] == pytest.approx(softmax[1])


def test_a_class_absent_from_a_fold_shifts_no_other(run):
    rewrite(run.fold(1), lambda s: s.select(test or c.label != "bus" for c, test in zip(s.clips, s.is_test)))
    scores = scores_of(gather([run])).test_set(1)
    assert (scores.probabilities[:, 0] == scores.probabilities.min(1)).all()
    assert all(CLASSES[p.argmax()] == c.label for c, p in zip(scores.clips, scores.probabilities) if c.label != "bus")


def test_votes_are_averaged_by_class_name_over_the_members_that_vote():
    votes = [Vote(["b", "a"], np.array([[0.8, 0.2], [0.4, 0.6]])), Vote(["c", "b"], np.array([[0.9, 0.1]]), [1])]
    np.testing.assert_allclose(combine(votes, ["a", "b", "c"], 2).probabilities, [[0.2, 0.8, 0], [0.3, 0.25, 0.45]])


def test_test_clips_have_no_part_in_fitting_or_calibration(run):
    def spoil(scores):
        clips = [replace(c, labels=("bus",)) if test else c for c, test in zip(scores.clips, scores.is_test)]
        return replace(scores, clips=clips, embeddings=scores.embeddings + 9 * np.repeat(scores.is_test, 3)[:, None])

    before = contents(run.ensemble / "members")
    rewrite(run.fold(1), spoil)
    assert ensemble_folder.metrics(gather([run]))["folds"]["1"]["per_class"].keys() == {"bus"}
    assert contents(run.ensemble / "members") == before


def test_calibration_holds_out_whole_locations(run, monkeypatch):
    calls, fit = [], svm_fit.fit
    monkeypatch.setattr(svm_fit, "fit", lambda *arguments: calls.append(arguments) or fit(*arguments))
    gather([run], kernels=["rbf"])
    for fold, (_, _, parts, *_) in zip(run.folds(), calls, strict=True):
        train = (scores := scores_of(fold.path)).select(~scores.is_test)
        locations = np.repeat([clip.location for clip in train.clips], train.crop_counts)
        assert len(set(zip(locations, parts, strict=True))) == len(set(locations)) and len(set(parts)) == 3


def test_a_moved_ensemble_predicts_without_its_run_or_scikit_learn(run, tmp_path):
    shutil.move(run.ensemble, "moved")
    shutil.rmtree("runs")
    script = (
        "import sys, pathlib, torch; sys.modules['sklearn'] = None; from asc_dist.ensemble import folder\n"
        "members = folder.load(pathlib.Path('moved'))\n"
        "print(round(sum(svm(torch.ones(1, 80)).sum().item() for m in members for svm in m.svms.values())))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "8\n"


def test_gathering_builds_no_network(run, monkeypatch):
    monkeypatch.delattr("asc_dist.models.build")
    assert (gather([run], kernels=["rbf"]) / "members/1" / MODEL).read_bytes() == (
        run.fold(1).path / MODEL
    ).read_bytes()


def test_repeating_fits_nothing_unless_an_input_changed_or_a_file_is_lost(run, command):
    assert "up to date" in command("ensemble").stderr
    (run.ensemble / "members/2/svm-rbf.safetensors").unlink()
    assert "Gathering" in command("ensemble").stderr
    edit(run.path / "run.json", c=2.0)
    assert "Gathering" in command("ensemble").stderr
    assert "Gathering" in command("ensemble", "--kernel", "rbf").stderr
    assert not list(run.ensemble.rglob("svm-sigmoid*"))


def test_a_stale_ensemble_is_not_read_as_finished(run, tmp_path):
    snapshot = gather([run], tmp_path / "snapshot")
    edit(run.fold(2).path / "metrics.json", log_loss=9.0)
    assert ensemble_folder.finished(snapshot) and not ensemble_folder.finished(run.ensemble)
    with pytest.raises(UserError, match=r"out of date.*fold2.*asc-dist ensemble runs/lcnn"):
        ensemble_folder.load(run.ensemble)
    assert ensemble_folder.finished(gather([run]))


@pytest.mark.parametrize("moves", range(5))
def test_an_ensemble_cut_short_while_moving_in_is_unfinished_and_can_be_redone(run, monkeypatch, moves):
    steps = iter(range(moves, -1, -1))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ensemble_folder, "sync", lambda _: 1 / next(steps))
        gather([run], kernels=["rbf"])
    with pytest.raises(UserError, match="no finished ensemble"):
        ensemble_folder.load(run.ensemble)
    assert ensemble_folder.metrics(gather([run], kernels=["rbf"]))["kernels"] == ["rbf"]


def test_out_never_touches_other_files(run, command, tmp_path):
    before = contents(run.path)
    for place in (run.path, run.fold(1).path, run.path / "run.json"):
        assert "new or empty folder" in command("ensemble", "--out", place).stderr
    assert contents(run.path) == before
    (run.ensemble / "notes.txt").write_text("mine")
    assert command("ensemble", "--kernel", "rbf", "--out", run.ensemble).returncode == 0
    assert (run.ensemble / "notes.txt").read_text() == "mine"


def test_out_replaces_an_ensemble_of_the_same_run_and_no_other(run, command, tmp_path):
    other = open_run(shutil.copytree(run.path, "runs/other"))
    edit(other.path / "run.json", folds=[1])
    edit(other.fold(1).path / "metrics.json", log_loss=9.0)
    kept = gather([other], tmp_path / "kept")
    before = contents(tmp_path)
    assert "another run" in command("ensemble", run.path, "--out", kept).stderr
    assert "own ensemble" in command("ensemble", run.path, "--out", other.ensemble).stderr
    assert "own ensemble" in command("ensemble", run.path, other.path, "--out", run.ensemble).stderr
    assert contents(tmp_path) == before
    assert ensemble_folder.info(gather([other], kept, ["rbf"]))["kernels"] == ["rbf"]


def test_a_gather_that_waited_for_another_takes_the_folds_added_meanwhile(run, monkeypatch):
    edit(run.path / "run.json", folds=[1])
    shutil.rmtree(run.ensemble)
    lock = ensemble_folder.FileLock

    def after_the_other(path):
        monkeypatch.setattr(ensemble_folder, "FileLock", lock)
        edit(run.path / "run.json", folds=[1, 2])
        gather([run])
        return lock(path)

    monkeypatch.setattr(ensemble_folder, "FileLock", after_the_other)
    assert [member["fold"] for member in ensemble_folder.info(gather([run]))["members"]] == [1, 2]


def test_the_command_shows_the_softmax_ensemble_and_says_that_the_data_is_synthetic(run, command):
    printed, figures = command("ensemble", run.path).stdout, ensemble_folder.metrics(run.ensemble)
    expected = [x for f in (figures, figures["softmax"]) for x in (f"{f['accuracy']:.1%}", f"{f['log_loss']:.3f}")]
    assert ["held-out", "clips", "48", *expected] in [line.split() for line in printed.splitlines()]
    assert "fold 4" in printed and "synthetic" in printed


def test_mistakes_on_the_command_line(run, command):
    assert "Did you mean rbf?" in command("ensemble", "--kernel", "rfb").stderr
    assert "part of a run" in command("ensemble", run.fold(1).path).stderr
    assert "no run in runs/tagging" in command("ensemble", "submission2").stderr
    assert "neither a file nor a shipped recipe" in command("ensemble", "mine.toml").stderr
    shutil.copytree(run.path, "runs/second")
    assert "several runs: runs/lcnn, runs/second" in command("ensemble").stderr
    shutil.rmtree("runs")
    assert "no run under runs/" in command("ensemble").stderr


def test_a_recipe_gathers_existing_runs_and_shared_members_count_once(run, command, tmp_path):
    assert command("ensemble", "submission3").returncode == 0
    about = ensemble_folder.info(tmp_path / "runs/submission3/ensemble")
    assert (about["name"], about["kernels"], about["published_accuracy"]) == ("submission3", ["rbf"], None)
    assert [member["source"] for member in about["members"]] == [f"../../lcnn/fold{k}" for k in (1, 2, 3, 4)]
    shutil.copytree(run.path, "runs/copy")
    before = contents(run.path)
    assert command("ensemble", "runs/submission3", "runs/lcnn", "runs/copy").returncode == 0
    assert len(ensemble_folder.load(tmp_path / "runs/submission3+lcnn+copy")) == 4
    assert contents(run.path) == before


def test_each_seed_is_gathered_on_its_own(toy_data, tmp_path, command):
    arguments = ["--data", toy_data, "--out", tmp_path / "run", "--fold", 1, "--seeds", 2, *flags(QUICK)]
    assert command("cv", "lcnn", *arguments).stdout.count("1 member(s)") == 2
    assert command("ensemble", tmp_path / "run", "--out", tmp_path / "out").returncode == 0
    sources = [[m["source"] for m in ensemble_folder.info(tmp_path / name)["members"]] for name in ("out", "out/seed1")]
    assert sources == [["../run/fold1"], ["../../run/seed1/fold1"]]


def test_a_multi_label_run_is_gathered_without_svms_and_gets_a_threshold_for_each_tag(toy_data, tmp_path, command):
    settings = flags([*QUICK, "model.width=4"])
    result = command("cv", "tagger", "--data", toy_data, "--out", tmp_path, "--fold", 1, *settings)
    assert result.returncode == 0 and "lwlrap" in result.stdout
    about = ensemble_folder.info(tmp_path / "ensemble")
    assert about["kernels"] == [] and len(about["threshold"]) == len(CLASSES)
    assert "several labels" in command("ensemble", tmp_path, "--kernel", "rbf").stderr


def test_awkward_labels_stay_text(run):
    names = {"bus": "=1+1", "park": "label", "tram": 'café/"<b>",'}
    for fold in run.folds():
        rewrite(
            fold,
            lambda s: replace(
                s, classes=list(names.values()), clips=[replace(c, labels=(names[c.label],)) for c in s.clips]
            ),
        )
    assert set(ensemble_folder.metrics(gather([run]))["per_class"]) == set(names.values())
    with (run.ensemble / "predictions.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[3:] == ["'=1+1", names["tram"], "label (class)"]
    assert {row["label"] for row in rows} == {"'=1+1", "label", names["tram"]}


def test_another_folds_model_is_noticed_with_and_without_an_ensemble(command, toy_run, tmp_path):
    run = shutil.copytree(toy_run.path, tmp_path / "run")
    shutil.copy(run / "fold2/model.safetensors", run / "fold1")
    assert "has been replaced" in command("ensemble", run).stderr
    shutil.rmtree(run / "ensemble")
    result = command("ensemble", run)
    assert result.returncode == 1 and "fold1/model.safetensors trained on that fold's test clips" in result.stderr
