import json
import shutil

import numpy as np
import pytest
import soundfile

import asc_dist
from asc_dist.data.copy import Copy
from asc_dist.ensemble.combine import svm_probabilities
from asc_dist.inference.evaluate import evaluate
from asc_dist.runs.folder import SCORES
from asc_dist.scoring.scores import Scores, mean_per_clip
from tests.toys import TOY, flags


@pytest.fixture
def remake(toy_data, tmp_path):
    """A copy of the toy clips. `describe` gives a clip's label and location, and `gain` makes its bytes new."""

    def make(describe, gain=0.9):
        rows = ["filename,label,location"]
        for number, clip in enumerate(Copy(toy_data).clips):
            samples, rate = soundfile.read(shutil.copy(toy_data.parent / clip.filename, tmp_path / f"{number}.wav"))
            if gain:
                soundfile.write(tmp_path / f"{number}.wav", gain * samples, rate)
            rows.append(",".join([f"{number}.wav", *describe(clip)]))
        (tmp_path / "labels.csv").write_text("\n".join(rows))
        return asc_dist.prepare(tmp_path / "labels.csv", tmp_path / "copy").path

    return make


def assert_same(figures, stored):
    assert figures["clips"] == stored["clips"] and figures["accuracy"] == stored["accuracy"]
    assert figures["log_loss"] == pytest.approx(stored["log_loss"], abs=1e-5)


def test_on_its_own_data_a_fold_gets_the_figures_of_its_training(toy_run, toy_data, command):
    fold = toy_run.fold(2)
    figures = json.loads(command("evaluate", fold.path, "--data", toy_data, "--json").stdout)
    assert_same(figures, fold.metrics())
    assert figures["left_out"]["trained_on"] == 36
    shown = command("evaluate", fold.path, "--data", toy_data).stdout
    assert "Left out: 36 clip(s) whose location" in shown and "synthetic" in shown and "device b" in shown


def test_in_an_ensemble_only_members_that_never_met_a_location_score_it(toy_run, toy_data):
    figures = evaluate(toy_run.ensemble, toy_data)
    assert figures["voters"] == [1, 1] and figures["members"] == 4
    assert_same(figures, json.loads((toy_run.ensemble / "metrics.json").read_text()))


def test_an_ensembles_prediction_is_the_mean_of_its_members_svms_until_it_is_calibrated(toy_run, toy_data):
    model, stored = asc_dist.load(toy_run.ensemble), [Scores.read(fold.path / SCORES) for fold in toy_run.folds()]
    each = [
        mean_per_clip(svm_probabilities(m.svms, s.embeddings), s.crop_counts) for m, s in zip(model.members, stored)
    ]
    plain = asc_dist.Predictor([member._replace(calibration=None) for member in model.members])
    found = [list(prediction.probabilities.values()) for prediction in plain.predict_all(toy_data)]
    np.testing.assert_allclose(found, np.mean(each, 0), atol=1e-5)
    assert [each.label for each in model.predict_all(toy_data)] == [model.classes[k] for k in np.argmax(found, 1)]


@pytest.mark.parametrize(("prefix", "gain", "scored"), [("", 0.9, 12), ("new ", None, 12), ("new ", 0.9, 48)])
def test_a_clip_is_new_only_if_its_location_and_its_audio_are(toy_run, remake, prefix, gain, scored):
    figures = evaluate(toy_run.fold(1).path, remake(lambda clip: (clip.label, prefix + clip.location), gain))
    assert figures["clips"] == scored and figures["left_out"]["trained_on"] == 48 - scored


def test_data_that_the_model_wholly_trained_on_is_refused(toy_run, remake):
    fold = toy_run.fold(1).path
    scores = Scores.read(fold / SCORES)
    met = scores.select(~scores.is_test).clips[0].location
    with pytest.raises(asc_dist.UserError, match="every member trained on the location or audio of 48"):
        evaluate(fold, remake(lambda clip: (clip.label, met)))


def test_classes_that_the_model_lacks_are_named_and_counted(toy_run, remake):
    data = remake(lambda clip: (clip.label.replace("bus", "zoo"), f"new {clip.location}"))
    figures = evaluate(toy_run.fold(1).path, data)
    assert list(figures["per_class"]) == ["park", "tram"] and figures["unknown_classes"] == ["zoo"]
    assert figures["accuracy_with_unknown_classes"] == pytest.approx(figures["accuracy"] * 2 / 3)


def test_data_with_other_names_for_every_class_is_refused(toy_run, remake):
    with pytest.raises(asc_dist.UserError, match="share no name"):
        evaluate(toy_run.fold(1).path, remake(lambda clip: (clip.label.upper(), clip.location)))


def test_predict_marks_audio_that_a_member_trained_on_in_any_lossless_container(toy_run, toy_data, tmp_path, command):
    fold = toy_run.fold(1).path
    scores = Scores.read(fold / SCORES)
    met, new = (toy_data.parent / scores.select(scores.is_test == side).clips[0].filename for side in (False, True))
    soundfile.write(tmp_path / "again.flac", *soundfile.read(met, dtype="int16"))
    files = [met, tmp_path / "again.flac", new]
    lines = command("predict", fold, *files, "--json").stdout.splitlines()
    assert [json.loads(line)["trained_on"] for line in lines] == [True, True, False]
    lines = command("predict", fold, *files, "--timeline").stdout.splitlines()
    assert [line.endswith("(trained on)") for line in lines[::2]] == [True, True, False]
    assert command("predict", fold, *files, "--csv").stderr.count("trained on this audio") == 2
    assert asc_dist.load(toy_run.path).predict(new).trained_on


def test_without_locations_every_headline_says_so_and_evaluate_names_what_it_could_not_check(
    toy_run, toy_data, tmp_path, command
):
    for number, clip in enumerate(Copy(toy_data).clips):
        (folder := tmp_path / "set" / clip.label).mkdir(parents=True, exist_ok=True)
        shutil.copy(toy_data.parent / clip.filename, folder / f"{clip.label}_{number:03}.wav")
    data, run = asc_dist.prepare(tmp_path / "set", tmp_path / "copy").path, tmp_path / "run"
    training = ["lcnn", "--data", data, "--out", run, "--fold", 1, *flags([*TOY, "train.epochs=1"])]
    for arguments in (["train", *training], ["cv", *training], ["status", run], ["report", run]):
        assert "folds by file" in command(*arguments).stdout, arguments[0]
    shown = command("evaluate", run, "--data", data).stdout
    assert "by SVM, folds by file" in shown.splitlines()[0] and "Not checked: whether 12 clip(s) without a" in shown
    assert any("its data had no locations" in text for text in evaluate(run, toy_data)["unchecked"])
    assert len(evaluate(toy_run.path, toy_data)["unchecked"]) == 1
    assert "by file" not in command("status", toy_run.path).stdout
