import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
from rich.console import Console

import asc_dist
from asc_dist.cli.show import predictions
from asc_dist.inference import recordings
from asc_dist.runs.folder import MODEL, SCORES
from asc_dist.scoring.scores import Scores
from tests.toys import CLASSES, RATE


@pytest.fixture(scope="module")
def sounds(toy_data):
    """A file of each class."""
    return [toy_data.parent / f"audio/{scene}-0-a.wav" for scene in range(3)]


def lines_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def values(prediction):
    return list(prediction.probabilities.values())


def test_the_command_the_api_and_training_agree(command, fold, model, toy_data):
    scores, lines = Scores.read(fold / SCORES), lines_of(command("predict", fold, toy_data, "--json"))
    assert [line["file"] for line in lines] == [clip.filename for clip in scores.clips]
    assert all(list(line) == ["file", "label", "probabilities", "trained_on", "unknown"] for line in lines)
    assert [line["label"] for line in lines] == [CLASSES[k] for k in scores.probabilities.argmax(1)]
    printed = [[line["probabilities"][name] for name in scores.classes] for line in lines]
    np.testing.assert_allclose(printed, scores.probabilities, atol=1e-5)
    first = toy_data.parent / scores.clips[0].filename
    np.testing.assert_allclose(values(model.predict(first)), scores.probabilities[0], atol=1e-5)
    crops = scores.embeddings[: scores.crop_counts[0]]
    np.testing.assert_allclose(model.embed(first, per_crop=True), crops, atol=1e-4)
    np.testing.assert_allclose(model.embed(first), crops.mean(0), atol=1e-4)


def test_a_run_means_its_ensemble_and_every_member_votes(toy_run, sounds, tmp_path):
    whole, run = asc_dist.load(toy_run.path), shutil.copytree(toy_run.path, tmp_path / "run")
    assert whole.summary == "4 network(s) with 8 SVM(s)" and whole.embed(sounds[0]).shape == (4 * 80,)
    assert [whole.predict(sound).label for sound in sounds] == CLASSES
    shutil.rmtree(run / "ensemble")
    each = [values(asc_dist.load(fold.path / MODEL).predict(sounds[0])) for fold in toy_run.folds()]
    np.testing.assert_allclose(values(asc_dist.load(run).predict(sounds[0])), np.mean(each, 0), atol=1e-6)
    (run / "fold3/metrics.json").unlink()
    with pytest.raises(asc_dist.UserError, match=r"unfinished: \S*fold3"):
        asc_dist.load(run)


def test_table_csv_and_top(command, fold, model, sounds):
    best = model.predict(sounds[1]).top(2)
    (row,) = command("predict", fold, sounds[1], "--top", 1).stdout.splitlines()
    assert row.split() == [str(sounds[1]), f"{best[0][1]:.1%}", "park", "(trained", "on)"]
    (row,) = csv.DictReader(io.StringIO(command("predict", fold, sounds[1], "--csv").stdout))
    assert list(row) == ["file", "label", *CLASSES] and float(row["park"]) == pytest.approx(best[0][1])
    (row,) = csv.DictReader(io.StringIO(command("predict", fold, sounds[1], "--csv", "--top", 2).stdout))
    assert list(row) == ["file", "label", "probability", "label_2", "probability_2"] and row["label_2"] == best[1][0]
    (line,) = lines_of(command("predict", fold, sounds[1], "--json", "--top", 2))
    assert list(line["probabilities"]) == [name for name, _ in best]


@pytest.mark.parametrize("length", [20, 35, 70, 120])
def test_the_table_fits_the_terminal(command, fold, sounds, tmp_path, monkeypatch, length):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(predictions, "out", Console(force_terminal=True, width=80, height=25))
    printed = command("predict", fold, shutil.copy(sounds[0], "x" * length + ".wav")).stdout
    assert max(map(len, printed.splitlines())) <= 80 and "x.wav" in printed and "(trained on)" in printed
    assert printed.count("%") == 3


def test_formats_rates_channels_and_arrays_give_the_same_answer(model, sounds, tmp_path):
    samples, expected = soundfile.read(sounds[2])[0], values(model.predict(sounds[2]))
    stereo = np.stack([1.5 * samples, 0.5 * samples], 1)
    for array in (samples, stereo, samples[None], soundfile.read(sounds[2], dtype="int16")[0]):
        np.testing.assert_allclose(values(model.predict(array, RATE)), expected, atol=1e-3)
    for name in ("a.WAV", "b.flac", "c.ogg", "d.mp3"):
        soundfile.write(tmp_path / name, soxr.resample(stereo, RATE, 44100), 44100)
    found = list(model.predict_all(tmp_path))
    assert [each.label for each in found] == ["tram"] * 4
    np.testing.assert_allclose([values(each) for each in found], [expected] * 4, atol=0.05)


@pytest.mark.parametrize("samples", [1, 100, 3 * RATE + 1])
def test_silence_of_any_length_is_unknown_and_has_probabilities(model, samples):
    (step,) = model.timeline(np.zeros(samples), RATE)
    assert sum(values(step)) == pytest.approx(1) and step.end == samples / RATE
    assert step.unknown and model.threshold is None


def test_the_threshold_is_the_ensembles_unless_it_is_moved(command, toy_run, sounds):
    model = asc_dist.load(toy_run.path)
    assert model.threshold == json.loads((toy_run.ensemble / "ensemble.json").read_text())["threshold"]
    found = model.predict(sounds[0])
    sure = found.top(1)[0][1]
    assert not found.unknown and found.tags is None
    assert not asc_dist.load(toy_run.path, min_confidence=sure - 1e-4).predict(sounds[0]).unknown
    doubtful = "predict", toy_run.path, sounds[0], "--min-confidence", 1
    (line,) = lines_of(command(*doubtful, "--json"))
    assert line["unknown"] is True and line["label"] == "bus"
    assert command(*doubtful).stdout.split()[1:4] == ["unknown", f"{sure:.1%}", "bus"]
    result = command(*doubtful, "--csv")
    assert result.stdout.startswith("file,label,bus,park,tram\n") and "1 row(s) are unknown" in result.stderr


@pytest.mark.parametrize(
    ("array", "rate", "message"),
    [
        (np.zeros(800), None, "needs its sample rate"),
        (np.zeros((2, 800)), RATE, "transpose"),
        (np.zeros(800, np.int64), RATE, "holds int64"),
        (np.full(800, np.nan), RATE, "NaN"),
        (np.zeros(0), RATE, "is empty"),
    ],
)
def test_a_bad_array_is_explained(model, array, rate, message):
    with pytest.raises(asc_dist.UserError, match=message):
        model.predict(array, rate)


def test_a_timeline_follows_the_scenes(command, fold, sounds, tmp_path):
    walk = tmp_path / "walk.wav"
    soundfile.write(walk, np.concatenate([soundfile.read(sounds[k])[0] for k in (0, 0, 2, 2, 2, 1)])[:-800], RATE)
    steps = lines_of(command("predict", fold, walk, "--json", "--step", 1))
    assert [step["label"] for step in steps] == ["bus", "bus", "tram", "tram", "tram", "park"]
    assert [(step["start"], step["end"]) for step in steps] == [*((s, s + 1) for s in range(5)), (5, 5.9)]
    _, *rows = (row.split() for row in command("predict", fold, walk, "--step", 1).stdout.splitlines())
    assert len(rows) == 3 and rows[1][:3] == ["0:00:02.0", "to", "0:00:05.0"] and rows[1][4] == "tram"
    assert "0.1 or more" in command("predict", fold, walk, "--step", 0).stderr


def test_unreadable_files_are_reported_and_the_rest_go_on(command, fold, sounds, tmp_path):
    for name in ("a.wav", "c.wav", "._a.wav"):
        shutil.copy(sounds[0], tmp_path / name)
    (tmp_path / "b.wav").write_bytes(sounds[0].read_bytes()[:5000])
    result = command("predict", fold, tmp_path / "gone.wav", tmp_path, "--json")
    assert [line["file"] for line in lines_of(result)] == [str(tmp_path / "a.wav"), str(tmp_path / "c.wav")]
    assert result.returncode == 1 and "2 of 4 file(s)" in result.stderr
    assert "b.wav is truncated" in result.stderr and "gone.wav is missing" in result.stderr


def test_a_recording_too_long_to_embed_is_refused_before_it_is_decoded(model, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "long.wav", np.zeros(recordings.MOST_HOURS * 3600 + 1), 1)
    monkeypatch.delattr(recordings, "decode")
    with pytest.raises(asc_dist.UserError, match=r"long\.wav is longer than the limit of 6 hours"):
        model.embed(tmp_path / "long.wav")


def test_awkward_file_names_stay_text(command, fold, sounds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.wav", "[red]café\x1b[2J\n.wav"]
    for name in names:
        shutil.copy(sounds[0], name)
    assert [line["file"] for line in lines_of(command("predict", fold, *names, "--json"))] == names
    assert command("predict", fold, names[0], "--csv").stdout.splitlines()[1].startswith("'=1+1.wav,")
    assert command("predict", fold, *names).stdout.splitlines()[1].startswith(r"[red]café\x1b[2J\n.wav")


def test_mistakes_on_the_command_line(command, fold, sounds, tmp_path):
    for arguments, message in {
        (tmp_path / "nothing", sounds[0]): "There is no model",
        (sounds[0], fold): "0-0-a.wav is audio, not a model",
        (fold, tmp_path): "no audio file",
        (fold, sounds[0], "--json", "--csv"): "Choose one",
        (fold, sounds[0], "--min-confidence", 80): "from 0 to 1",
    }.items():
        result = command("predict", *arguments)
        assert result.returncode == 1 and message in result.stderr and not result.stdout


def test_the_package_offers_its_api_without_importing_torch():
    assert all(callable(getattr(asc_dist, name)) for name in asc_dist.__all__)
    script = "import sys, asc_dist.cli; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
