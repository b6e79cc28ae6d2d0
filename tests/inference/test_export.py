import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import asc_dist
from asc_dist import audio
from asc_dist.features.frontend import FrontEnd
from asc_dist.inference import onnx_scorer
from asc_dist.inference.export import export
from asc_dist.inference.onnx_front_end import PortableFrontEnd
from asc_dist.models import model_file
from asc_dist.models.classifier import Classifier
from asc_dist.recipe.schema import Features, Model
from asc_dist.runs.folder import METRICS, SCORES
from asc_dist.scoring.scores import Scores
from tests.toys import CLASSES, RATE, TOY

onnxruntime = pytest.importorskip("onnxruntime")

TOLERANCE = 1e-3  # on any probability; docs/export.md states it
ALONE = """
import json, sys
sys.modules.update(torch=None, asc_dist=None, onnx=None, sklearn=None)
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
print(json.dumps(about | {"rows": session.run(None, {"waveform": numpy.load(sys.argv[2])})[0].tolist()}))
"""


def through(path, waves):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return [session.run(None, {"waveform": np.asarray(batch, np.float32)})[0] for batch in waves]


def predicted(model, waves, rate=RATE):
    return np.array([list(model.predict(wave, rate).probabilities.values()) for wave in waves])


def toy_waves(toy_data, clips):
    return np.stack([audio.read(toy_data.parent / clip.filename, RATE) for clip in clips])


def test_a_fold_agrees_with_its_training_on_onnxruntime_alone(command, toy_run, toy_data, tmp_path):
    fold, file = shutil.copytree(toy_run.path, tmp_path / "run") / "fold1", tmp_path / "model.onnx"
    at_chance = json.loads((fold / METRICS).read_text()) | {"accuracy": 0.4, "accuracy_interval": [0.2, 0.6]}
    (fold / METRICS).write_text(json.dumps(at_chance))
    result = command("export", fold, "--to", file)
    assert result.returncode == 0 and "not clearly above chance (33.3%)" in result.stderr
    scores = Scores.read(fold / SCORES)
    np.save(tmp_path / "waves.npy", toy_waves(toy_data, scores.clips))
    found = json.loads(subprocess.check_output([sys.executable, "-c", ALONE, file, tmp_path / "waves.npy"]))
    assert (found["classes"], found["sample_rate"], found["format"]) == (CLASSES, RATE, 1)
    np.testing.assert_allclose(found["rows"], scores.probabilities, atol=TOLERANCE)
    assert str(Path(asc_dist.__file__).parent).encode() not in file.read_bytes()


def test_an_svm_ensemble_takes_any_batch_size_and_length(toy_data, tmp_path, monkeypatch):
    small = [*TOY, "model.name=examples.small_cnn:SmallCNN", "model.options={width=4, layers=1}", "train.epochs=2"]
    (run,) = asc_dist.cross_validate("lcnn", data=toy_data, out=tmp_path / "run", overrides=small, folds=[1, 2])
    export(run.ensemble, tmp_path / "model.onnx", trust_code=True)
    model = asc_dist.load(run.ensemble, trust_code=True)
    assert model.summary == "2 network(s) with 4 SVM(s)"
    sound = toy_waves(toy_data, Scores.read(run.ensemble / SCORES).clips).ravel()
    shapes = [(1, 1), (2, 129), (5, 3999), (1, 4000), (3, 4097), (17, RATE), (1, 20 * RATE + 1)]
    batches = [np.zeros((2, RATE)), *(sound[: batch * samples].reshape(batch, -1) for batch, samples in shapes)]
    for batch, rows in zip(batches, through(tmp_path / "model.onnx", batches)):
        np.testing.assert_allclose(rows, predicted(model, batch), atol=TOLERANCE)
    exported, file = asc_dist.load(tmp_path / "model.onnx"), toy_data.parent / "audio/0-0-a.wav"
    found, expected = exported.predict(file), model.predict(file)
    assert found.probabilities == pytest.approx(expected.probabilities, abs=TOLERANCE)
    assert (exported.threshold, found.trained_on) == (model.threshold, True)
    monkeypatch.setattr(onnx_scorer, "granted_cpus", lambda: 2)
    files = sorted(file.parent.iterdir())[::8]
    for side_by_side, each in zip(exported.predict_all(files), files, strict=True):
        assert side_by_side.probabilities == pytest.approx(exported.predict(each).probabilities, abs=1e-5)


def test_everything_agrees_on_real_clips_through_the_papers_front_end(real_data, command, tmp_path):
    """Tables list a class at a time, so every tenth row has each class."""
    header, *rows = (real_data / "esc10/labels.tsv").read_text(encoding="utf-8").splitlines()
    (tmp_path / "labels.tsv").write_text("\n".join([header, *rows[::10]]), encoding="utf-8")
    copy = asc_dist.prepare(tmp_path / "labels.tsv", tmp_path / "data", audio_dir=real_data / "esc10")
    short = ["train.epochs=60", "train.batch_size=8", "features.crop_seconds=2.0", "augment.time_mask=20"]
    (run,) = asc_dist.cross_validate("lcnn", data=copy.path, out=tmp_path / "run", overrides=short, folds=[1])
    scores = Scores.read((fold := run.fold(1).path) / SCORES)
    files = [real_data / "esc10" / clip.filename for clip in scores.clips]
    printed = command("predict", fold, *files, "--json").stdout.splitlines()
    waves = [audio.read(file, 44100) for file in files]

    def exported(model):
        export(model, tmp_path / "model.onnx")
        return np.concatenate(through(tmp_path / "model.onnx", [[wave] for wave in waves]))

    assert len(files) >= 10 and np.ptp(scores.probabilities, axis=0).max() > 50 * TOLERANCE
    for rows, tolerance in (
        ([list(json.loads(line)["probabilities"].values()) for line in printed], 1e-4),
        (predicted(asc_dist.load(fold), waves, 44100), 1e-4),
        (exported(fold), TOLERANCE),
    ):
        np.testing.assert_allclose(rows, scores.probabilities, atol=tolerance)

    # An ensemble's stored scores are calibrated without each clip's own location, so only their labels are the same.
    rows, stored = predicted(asc_dist.load(run.path), waves, 44100), Scores.read(run.ensemble / SCORES)
    np.testing.assert_allclose(exported(run.path), rows, atol=TOLERANCE)
    held_out = [files.index(real_data / "esc10" / clip.filename) for clip in stored.clips]
    assert rows[held_out].argmax(1).tolist() == stored.probabilities.argmax(1).tolist()


@pytest.mark.parametrize("fft", [2048, 1200, 441, 250, 251])
def test_the_portable_front_end_gives_the_same_power_at_any_size(fft):
    settings, waves = Features(fft=fft, window=fft, hop=100, bands=16), torch.randn(2, 5000)
    expected = FrontEnd(settings).mel(waves)
    torch.testing.assert_close(PortableFrontEnd(settings).mel(waves), expected, rtol=1e-3, atol=1e-4)


class Branching(torch.nn.Linear):
    def __init__(self, classes, bands, frames):
        super().__init__(bands, classes)

    def forward(self, crops):
        return super().forward(crops.mean((1, 3))) * (2 if crops.sum() > 0 else 1)


def test_a_network_that_cannot_be_traced_is_explained_and_leaves_no_file(command, tmp_path):
    classifier = Classifier(Features(), Model(name="tests.inference.test_export:Branching"), CLASSES)
    model_file.save(classifier, tmp_path / "model.safetensors")
    result = command("export", tmp_path / "model.safetensors", "--to", tmp_path / "model.onnx", "--trust-code")
    assert result.returncode == 1 and "can't be expressed in ONNX" in result.stderr
    assert len(result.stderr.splitlines()) == 2 and not (tmp_path / "model.onnx").exists()


def test_export_overwrites_no_other_kind_of_file(command, toy_run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "is no ONNX file" in command("export", toy_run.path, "--to", tmp_path / "notes.txt").stderr
    assert (tmp_path / "notes.txt").read_text() == "mine"
