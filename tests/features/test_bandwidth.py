import numpy as np
import pytest
import soundfile
import soxr

import asc_dist
from asc_dist.features.bandwidth import common_top_hz
from asc_dist.features.crops import Spectrograms
from asc_dist.features.frontend import FrontEnd
from asc_dist.recipe.load import load
from tests.toys import RATE, TOY

FULL = 44100


def noise(seed, rate=FULL, level=0.1, samples=FULL // 4, container=FULL):
    """As 16-bit samples at the container's rate."""
    wave = soxr.resample(
        soxr.resample(np.random.default_rng(seed).normal(0, level, samples), container, rate), rate, container
    )
    return np.round(wave * 32768) / 32768


def top_of(classes, recipe="fast", locations=None):
    front_end, waves = FrontEnd(load(recipe).features), [wave for own in classes for wave in own]
    spectrograms = Spectrograms.of([front_end.spectrogram([wave]) for wave in waves], 4)
    truth = np.eye(len(classes), dtype=bool).repeat([len(own) for own in classes], 0)
    return common_top_hz(front_end, spectrograms, range(len(waves)), truth, locations or range(len(waves)))


def at_rates(*classes, level=0.1):
    return [[noise([k, i], rate, level) for i, rate in enumerate(rates)] for k, rates in enumerate(classes)]


@pytest.mark.parametrize("recipe", ["fast", "lcnn"])
@pytest.mark.parametrize(("rate", "level"), [(8000, 0.1), (16000, 0.1), (16000, 1e-4), (32000, 0.1)])
def test_a_narrow_class_sets_the_limit_just_below_its_own(recipe, rate, level):
    assert 0.38 * rate < top_of(at_rates([rate] * 4, [FULL] * 4, level=level), recipe) < 0.47 * rate


@pytest.mark.parametrize(
    "classes",
    [
        [[16000] * 6 + [FULL] * 14, [FULL] * 20, [FULL] * 20],
        [[16000] * 4, [16000] * 4, [16000] * 4, [FULL] * 4],
        [[16000] * 6, [8000] + [FULL] * 5],
    ],
    ids=["part of a class", "one wide class", "and an odd clip"],
)
def test_other_ways_in_which_bandwidth_gives_a_class_away(classes):
    assert 6000 < top_of(at_rates(*classes)) < 7500


@pytest.mark.parametrize(
    "classes",
    [[[8000] + [FULL] * 5, [FULL] * 6], [[16000] * 6] * 2, [[16000, FULL] * 4] * 2, [[38000] * 4, [FULL] * 4]],
    ids=["an odd clip", "all narrow", "mixed alike", "as high as a codec's"],
)
def test_nothing_is_hidden_where_bandwidth_says_nothing(classes):
    assert top_of(at_rates(*classes)) is None


def test_the_slices_of_one_odd_recording_hide_nothing():
    assert top_of(at_rates([8000] * 6 + [FULL] * 3, [FULL] * 6), locations=[0] * 6 + list(range(1, 10))) is None


def test_tones_and_silence_are_not_narrow_recordings():
    tones = [[0.3 * np.sin(hertz * np.arange(FULL // 4) * 2 * np.pi / FULL)] * 4 for hertz in (300, 2700, 9000)]
    assert top_of([*tones, [np.zeros(FULL // 4)] * 4, *at_rates([FULL] * 4)]) is None


@pytest.fixture
def data(tmp_path):
    """The same noise in both classes, of which one is narrow-band."""
    rows = ["filename,label,location"]
    for number in range(64):
        label, rate = [("bus", 3000), ("park", RATE)][number % 2]
        soundfile.write(tmp_path / f"{number}.wav", noise(number, rate, samples=RATE, container=RATE), RATE)
        rows.append(f"{number}.wav,{label},{number}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    return asc_dist.prepare(tmp_path / "labels.csv", tmp_path / "copy").path


def test_a_tagger_of_ours_keeps_to_the_limit_too(data, toy_data, tmp_path):
    settings = [*TOY, "features.bands=32", "features.window_shape=hann", "train.epochs=1"]
    tagger = asc_dist.train_fold("tagger", data=toy_data, out=tmp_path / "t", overrides=[*settings, "model.width=8"])
    fold = asc_dist.train_fold(
        "tagging", data=data, out=tmp_path / "r", overrides=[*settings, f"model.tagger={tagger.path}"]
    )
    classifier = asc_dist.load(fold.path).members[0].classifier
    assert 1000 < classifier.tagger.front_end.top_hz == classifier.front_end.top_hz < 1500
    assert classifier.tagger.digest != asc_dist.load(tagger.path).members[0].classifier.digest  # nor its cached output


def test_the_model_remembers_the_limit_in_predict_and_in_onnx(data, tmp_path):
    onnxruntime, settings = pytest.importorskip("onnxruntime"), [*TOY, "features.bands=32"]
    settings += ["features.window_shape=hann", "model.name=cp_resnet", "model.width=8"]
    fold = asc_dist.train_fold("lcnn", data=data, out=tmp_path / "run", overrides=settings)
    naive = asc_dist.train_fold(
        "lcnn", data=data, out=tmp_path / "naive", overrides=[*settings, "data.equal_bandwidth=false"]
    )
    assert fold.metrics()["accuracy"] < 0.8 < naive.metrics()["accuracy"]

    waves = np.stack([noise(99, rate, samples=RATE, container=RATE) for rate in (3000, RATE)]).astype(np.float32)
    model = asc_dist.load(fold.path)
    predicted = [list(model.predict(wave, RATE).probabilities.values()) for wave in waves]
    np.testing.assert_allclose(*predicted, atol=0.01)
    asc_dist.export(fold.path, tmp_path / "model.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"waveform": waves})
    np.testing.assert_allclose(exported, predicted, atol=1e-3)
