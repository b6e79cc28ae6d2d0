"""Long recordings, pipes, clock times and the files that `predict --to` saves."""

import base64
import csv
import json
import os
import shutil
import subprocess
import sys
import threading
import tracemalloc
from datetime import datetime

import numpy as np
import pytest
import soundfile
import soxr
from rich.cells import cell_len

import asc_dist
from asc_dist.audio.clock import start_time
from asc_dist.data.copy import Copy
from asc_dist.ensemble.folder import Member
from asc_dist.inference import recordings, torch_scorer
from asc_dist.inference.predictor import Predictor
from asc_dist.models import model_file
from asc_dist.models.classifier import Classifier
from tests.toys import RATE

SCENES = [0, 0, 0, 2, 2, None, None, 1, 1, 1]  # a second each


@pytest.fixture(scope="module")
def walk(toy_data):
    clips = {scene: soundfile.read(toy_data.parent / f"audio/{scene}-0-a.wav")[0] for scene in range(3)}
    return np.concatenate([clips.get(scene, np.zeros(RATE)) for scene in SCENES])


@pytest.fixture
def in_parts(monkeypatch):
    def start():
        monkeypatch.setattr(recordings, "LONG_SECONDS", 0)
        monkeypatch.setattr(torch_scorer, "PART_SECONDS", 1)
        monkeypatch.setattr(sys.modules["asc_dist.audio.decode"], "BLOCK_FRAMES", 1000)

    return start


def numbers(predictions):
    return np.array([[p.start, p.end, p.unknown, *p.probabilities.values()] for p in predictions])


def piped(path, content, wait=lambda: None, rest=b""):
    def write():
        with path.open("wb", buffering=0) as pipe:
            pipe.write(content)
            wait()
            pipe.write(rest)

    os.mkfifo(path)
    threading.Thread(target=write, daemon=True).start()
    return path


@pytest.mark.parametrize("rate", [RATE, 44100])
def test_parts_give_what_the_whole_recording_does(toy_run, model, walk, rate, in_parts, tmp_path):
    soundfile.write(path := tmp_path / "walk.flac", soxr.resample(walk[:-777], RATE, rate), rate)
    first = model.members[0]
    features = first.classifier.features.model_copy(update={"crop_seconds": 0.8})
    other = Classifier(features, first.classifier.model, model.classes)
    models = asc_dist.load(toy_run.path), Predictor([first, Member("other", 1, other, {})])

    def results():
        timelines = [each.timeline(path, step=step) for each in models for step in (0.3, 4)]
        return [*map(numbers, timelines), *(numbers([each.predict(path)]) for each in models)]

    whole = results()
    in_parts()
    for found, expected in zip(results(), whole, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_long_recording_is_not_held(model, in_parts, monkeypatch, tmp_path):
    soundfile.write(path := tmp_path / "long.flac", np.random.default_rng(0).normal(0, 0.1, 120 * RATE), RATE)
    in_parts()
    monkeypatch.setattr(torch_scorer, "PART_SECONDS", 5)
    monkeypatch.setattr("asc_dist.audio.buffer.BLOCKS_AHEAD", 2)
    monkeypatch.setattr(recordings, "MOST_HOURS", 0.01)
    tracemalloc.start()
    steps = sum(1 for _ in model.predict_all(path, step=2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert steps == 60 and peak < 120 * RATE * 4 / 2


def test_steps_before_a_fault_are_kept(command, fold, walk, in_parts, tmp_path):
    soundfile.write(path := tmp_path / "cut.wav", walk, RATE)
    path.write_bytes(path.read_bytes()[: 2 * RATE * 4])
    in_parts()
    result = command("predict", fold, path, "--step", 1, "--json", "--to", tmp_path / "out")
    assert [json.loads(line)["label"] for line in result.stdout.splitlines()] == ["bus", "bus", "bus", "tram"]
    assert result.returncode == 1 and "cut.wav is truncated" in result.stderr
    assert len((tmp_path / "out/cut.txt").read_text().splitlines()) == 2
    assert not command("predict", fold, path).stdout


def test_ctrl_c_keeps_the_table_and_the_files(command, fold, walk, in_parts, tmp_path, monkeypatch):
    soundfile.write(path := tmp_path / "walk.flac", walk, RATE)
    in_parts()
    score, allowed = torch_scorer.TorchScorer._votes, iter([True, False])

    def interrupted(*arguments):
        if not next(allowed):
            raise KeyboardInterrupt
        return score(*arguments)

    monkeypatch.setattr(torch_scorer.TorchScorer, "_votes", interrupted)
    result = command("predict", fold, path, "--step", 0.5, "--to", tmp_path / "out")
    assert result.returncode and "bus" in result.stdout
    assert (tmp_path / "out/walk.txt").read_text().endswith("\tbus\n") and (tmp_path / "out/timeline.html").exists()


@pytest.mark.parametrize("stated", [0, 0x80000000, 0xFFFFFFFF])
def test_a_pipe_is_classified_as_it_arrives(model, walk, stated, tmp_path):
    soundfile.write(path := tmp_path / "walk.wav", walk, RATE)
    content, answered, in_time = path.read_bytes(), threading.Event(), []
    content = content[:40] + stated.to_bytes(4, "little") + content[44:]
    half = len(content) // 2
    pipe = piped(tmp_path / "pipe", content[:half], lambda: in_time.append(answered.wait(60)), content[half:])
    steps = []
    for step in model.predict_all(pipe, step=1):
        answered.set()
        steps.append(step)
    assert in_time == [True]
    np.testing.assert_allclose(numbers(steps), numbers(model.timeline(path, step=1)), atol=1e-4)


@pytest.mark.parametrize("suffix", ["flac", "mp3", "aiff"])
def test_other_formats_through_a_pipe(model, walk, suffix, tmp_path):
    soundfile.write(path := tmp_path / f"walk.{suffix}", walk, RATE)
    steps = model.timeline(piped(tmp_path / "pipe", path.read_bytes()), step=1)
    assert [step.label for step in steps] == [step.label for step in model.timeline(path, step=1)]


def test_a_pipe_that_is_empty_or_cut_short_is_an_error(model, walk, toy_data, tmp_path):
    soundfile.write(path := tmp_path / "walk.wav", walk, RATE)
    for message, content in {
        "is empty": b"",
        "is truncated": path.read_bytes()[:50_000],
        "not audio": b"x" * 9999,
    }.items():
        with pytest.raises(asc_dist.UserError, match=message):
            model.timeline(piped(tmp_path / f"{len(content)}", content))
    assert model.predict(piped(tmp_path / "seen", (toy_data.parent / "audio/1-0-a.wav").read_bytes())).trained_on


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("20240131_235900.WAV", "2024-01-31T23:59:00"),
        ("24F319055FDF2F5B_20240131_235900T.WAV", "2024-01-31T23:59:00"),
        ("S4A01234__0__20240131$235900_250.wav", "2024-01-31T23:59:00"),
        ("20240131_235900-0100.wav", "2024-01-31T23:59:00"),
        ("20240131235900250.wav", "2024-01-31T23:59:00.250"),
        ("pond 2024-01-31T23-59-00Z.flac", "2024-01-31T23:59:00+00:00"),
        ("20240131T235900+1000_pond.wav", "2024-01-31T23:59:00+10:00"),
        ("2024-01-31 at 11.59.00 PM.m4a", "2024-01-31T23:59:00"),
        ("2024-01-31 at 5.30.00\u202fPM.m4a", "2024-01-31T17:30:00"),
        ("2024-01-31_9-05-00.wav", "2024-01-31T09:05:00"),
        ("2024_01_31_23h59m00s_Zoo.wav", "2024-01-31T23:59:00"),
        *(
            (name, None)
            for name in ("01-02-2024 10.00.00.wav", "240131_2359.wav", "20240131_0001.wav", "1706745540.wav")
        ),
        *((name, None) for name in ("20240231_120000.wav", "20240131_250000.wav", "920240131_235900.wav")),
    ],
)
def test_clock_times_in_names(name, time):
    assert start_time(name) == (time and datetime.fromisoformat(time))


def test_the_table_fits_80_columns_and_has_clock_times(command, fold, walk, tmp_path):
    classifier = model_file.load(fold / "model.safetensors")
    classifier.classes = ["bus " * 30, "公園" * 20, "tram"]
    model_file.save(classifier, tmp_path / "model.safetensors")
    soundfile.write(path := tmp_path / f"{'long' * 30}_20240131_235957.wav", walk, RATE)
    for options in ([], ["--top", 3]):
        lines = command("predict", tmp_path / "model.safetensors", path, "--step", 1, *options).stdout.splitlines()
        assert max(map(cell_len, lines)) <= 80 and lines[0].endswith("20240131_235957.wav")
        assert lines[1] == "  2024-01-31" and "  2024-02-01" in lines
        assert any(line.startswith("  00:00:02.0 to 00:00:04.0  unknown") for line in lines)
    steps = [json.loads(line) for line in command("predict", fold, path, "--step", 1, "--json").stdout.splitlines()]
    assert steps[3]["time"] == "2024-02-01T00:00:00"
    assert [step["unknown"] for step in steps] == [scene is None for scene in SCENES]


def test_saved_labels_are_read_back_and_never_replaced(command, fold, walk, tmp_path):
    names = ["a/walk_20240131_095957.wav", "b/<i>walk.wav", "b/<i>walk.flac"]
    for number, name in enumerate(names):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / "in" / name, walk * (1 - number / 10), RATE)
    arguments = "predict", fold, tmp_path / "in", "--step", 1, "--to", (out := tmp_path / "out")
    assert command(*arguments).returncode == 0
    expected = "0.000000\t3.000000\tbus\n3.000000\t5.000000\ttram\n7.000000\t10.000000\tpark\n"
    assert (out / "b/<i>walk.flac.txt").read_text() == (out / "a/walk_20240131_095957.txt").read_text() == expected
    with (out / "timeline.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 30 and (rows[5]["time"], rows[5]["unknown"]) == ("2024-01-31T10:00:02", "true")
    page = (out / "timeline.html").read_text()
    assert "bus: 100.0% from 09:00" in page and "park: 42.9% from 10:00" in page and "&lt;i&gt;walk" in page
    for ending in (".txt", ".Table.1.selections.txt"):
        source = shutil.copytree(tmp_path / "in/a", tmp_path / f"source{ending}")
        shutil.copy(out / f"a/walk_20240131_095957{ending}", source)
        command("prepare", source, "--to", tmp_path / f"copy{ending}", "--clip-seconds", 1)
        labels = [clip.labels for clip in Copy(tmp_path / f"copy{ending}").clips]
        assert [labels.count((name,)) for name in ("bus", "tram", "park")] == [3, 2, 3]
    (out / "timeline.csv").unlink(), (out / "timeline.html").unlink()
    result = command(*arguments)
    assert result.returncode == 1 and "already holds a/walk" in result.stderr and not (out / "timeline.csv").exists()


@pytest.fixture
def loudness(tmp_path):
    """An ONNX file whose probabilities are its input's mean magnitude, and 1 minus that."""
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 9, opset_import: ["": 18]>
    loudness (float[batch, samples] waveform) => (float[batch, 2] probabilities)
    <int64[1] axes = {1}, float one = {1}> {
        size = Abs(waveform)
        loud = ReduceMean(size, axes)
        quiet = Sub(one, loud)
        probabilities = Concat<axis = 1>(loud, quiet)
    }"""

    def save(**about):
        graph = onnx.parser.parse_model(text)
        about = {"format": 1, "classes": ["loud", "quiet"], "sample_rate": RATE, "multi_label": False} | about
        onnx.helper.set_model_props(
            graph, {key: json.dumps(value) for key, value in about.items() if value is not None}
        )
        onnx.save(graph, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


@pytest.mark.parametrize(("step", "seconds"), [(0.5, 3.2), (10, 44), (10, 46), (100, 251), (100, 749)])
def test_an_onnx_file_hears_each_step(loudness, step, seconds):
    model, ramp = asc_dist.load(loudness(crop_seconds=0.25)), np.linspace(0.1, 0.9, round(seconds * RATE))
    steps = model.timeline(ramp, RATE, step=step)
    edges = [*np.arange(round(seconds / step)) * step, seconds]
    assert [each.start for each in steps] + [steps[-1].end] == edges
    middles = np.array([(each.start + each.end) / 2 for each in steps])
    np.testing.assert_allclose([each.probabilities["loud"] for each in steps], 0.1 + 0.8 * middles / seconds, atol=2e-3)
    assert model.predict(ramp, RATE).probabilities["loud"] == pytest.approx(0.5, abs=2e-3)


def test_a_taggers_thresholds_and_overlapping_labels(command, loudness, tmp_path):
    model = loudness(multi_label=True, threshold=[0.4, 0.3], crop_seconds=1)
    soundfile.write(path := tmp_path / "a.wav", np.repeat([0.2, 0.6, 0.9, 0], RATE), RATE)
    result = command("predict", model, path, "--json", "--step", 1, "--to", tmp_path / "out")
    steps = [(line["tags"], line["unknown"]) for line in map(json.loads, result.stdout.splitlines())]
    assert steps == [(["quiet"], False), (["loud", "quiet"], False), (["loud"], False), ([], True)]
    assert (tmp_path / "out/a.txt").read_text() == "0.000000\t2.000000\tquiet\n1.000000\t3.000000\tloud\n"
    assert asc_dist.load(model, min_confidence=0.7).timeline(path, step=1)[1].unknown


def test_an_onnx_file_needs_no_torch_and_knows_what_it_trained_on(loudness, model, toy_data):
    seen = np.sort(np.array([each & 0xFFFFFFFF for each in model.members[0].classifier.seen_hashes], "<u4"))
    path, files = loudness(seen=base64.b64encode(seen).decode()), sorted((toy_data.parent / "audio").glob("0-*-a.wav"))
    program = [sys.executable, "-X", "importtime", "-m", "asc_dist", "predict", path, *files, "--json"]
    result = subprocess.run(program, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "onnxruntime" in imported and not imported & {"torch", "scipy", "pyarrow", "matplotlib"}
    marks = [json.loads(line)["trained_on"] for line in result.stdout.splitlines()]
    assert marks == [model.predict(file).trained_on for file in files] and len(set(marks)) == 2


def test_mistakes_with_an_onnx_file(command, loudness, toy_data, tmp_path):
    (tmp_path / "text.onnx").write_text("hello")
    for model, message in (
        (lambda: tmp_path / "gone.onnx", "There is no model"),
        (lambda: tmp_path / "text.onnx", "is no ONNX file"),
        (lambda: loudness(classes=None), "lacks the metadata"),
        (lambda: loudness(format=99), "Upgrade asc-dist"),
    ):
        result = command("predict", model(), toy_data)
        assert result.returncode == 1 and message in result.stderr
    with pytest.raises(asc_dist.UserError, match="can only predict"):
        asc_dist.load(loudness()).embed(np.ones(9), RATE)
