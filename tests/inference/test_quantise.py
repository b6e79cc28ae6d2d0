import base64
import json

import numpy as np
import pytest
import torch

import asc_dist
from asc_dist.inference.export import export_int8
from asc_dist.models import model_file
from asc_dist.runs.folder import MODEL, SCORES
from asc_dist.scoring.scores import Scores
from tests.inference.test_export import predicted, through, toy_waves
from tests.toys import TOY

onnx = pytest.importorskip("onnx")
FRONT_END = ["features.fft=2048", "features.window=512"]  # its matrices would take 800 kB


@pytest.fixture(scope="module")
def run(toy_data, tmp_path_factory):
    overrides = [*TOY, *FRONT_END, "model.width=8", "augment.mixup=0.0", "train.epochs=30"]
    return asc_dist.cross_validate(
        "tiny", data=toy_data, out=tmp_path_factory.mktemp("tiny"), overrides=overrides, folds=[1]
    )[0]


def test_int8_is_small_and_keeps_the_accuracy_and_the_interface(run, toy_data, tmp_path):
    accuracy = export_int8(run.path, file := tmp_path / "model.onnx")
    assert accuracy.before == accuracy.after == run.fold(1).metrics()["accuracy"] > 0.5
    assert accuracy.clips == 12 and file.stat().st_size < 70_000
    graph, model = onnx.load(file), asc_dist.load(run.path)
    assert [each.name for each in (*graph.graph.input, *graph.graph.output)] == ["waveform", "probabilities"]
    weights = {tensor.data_type for tensor in graph.graph.initializer if len(tensor.dims) == 4}
    assert weights == {onnx.TensorProto.INT8}
    waves = toy_waves(toy_data, Scores.read(run.ensemble / SCORES).clips)
    (found,), expected = through(file, [waves]), predicted(model, waves)
    assert (found.argmax(1) == expected.argmax(1)).all() and abs(found - expected).mean() < 0.1
    about, (member,) = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}, model.members
    assert (about["threshold"], about["crop_seconds"]) == (member.calibration and member.calibration.threshold, 0.5)
    seen = np.frombuffer(base64.b64decode(about["seen"]), "<u4")
    assert seen.tolist() == sorted(each % 2**32 for each in member.classifier.seen_hashes)


def test_a_file_that_loses_much_is_refused(toy_data, tmp_path):
    small = [*TOY, "model.name=examples.small_cnn:SmallCNN", "model.options={width=4, layers=1}"]
    fold = asc_dist.train_fold("lcnn", data=toy_data, out=tmp_path / "run", overrides=small)
    classifier, file = model_file.load(fold.path / MODEL, trust_code=True), tmp_path / "model.onnx"
    with torch.no_grad():  # a huge unit that nothing reads leaves no levels for the others
        classifier.network.hidden.bias[0], classifier.network.head.weight[:, 0] = 1e5, 0
    model_file.save(classifier, moved := tmp_path / MODEL)
    with pytest.raises(asc_dist.UserError, match="Name a labelled data copy with --data"):
        export_int8(moved, file, trust_code=True)
    with pytest.raises(asc_dist.UserError, match=r"100.0% in float32, 33.3% in int8. That is too much"):
        export_int8(moved, file, data=toy_data, trust_code=True)
    assert not file.exists()
