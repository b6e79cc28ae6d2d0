import numpy as np
import pytest
import torch
import torchaudio

from asc_dist import audio
from asc_dist.features.crops import Spectrograms, crop_starts
from asc_dist.features.frontend import FrontEnd
from asc_dist.recipe.load import load
from asc_dist.recipe.schema import Features

PAPER = load("lcnn").features
CPU = torch.device("cpu")


def inputs(wave, settings=PAPER):
    front_end = FrontEnd(settings)
    clip = Spectrograms.of([front_end.spectrogram([wave])], settings.crop_frames)
    return front_end(clip.cut(*clip.test_crops([0]), CPU)[0])


def plain_inputs(wave, starts):
    mel = torchaudio.transforms.MelSpectrogram(44100, 2048, 1764, 882, n_mels=128, window_fn=torch.hamming_window)
    whole = mel(torchaudio.functional.preemphasis(torch.from_numpy(wave), 0.97))
    crops = torch.stack([whole[:, start : start + 251] for start in starts])
    return (crops - crops.mean(2, keepdim=True)) / crops.std(2, keepdim=True).clamp_min(1e-3)


def noise(samples, level=0.1):
    random = np.random.default_rng(samples)
    return (level * random.normal(size=samples) * (1.1 + np.sin(np.arange(samples) / 9000))).astype(np.float32)


@pytest.mark.parametrize("level", [0.3, 1e-3, 1e-6])
def test_equals_plain_torchaudio_however_quiet(level):
    wave = noise(441_000, level)
    expected = plain_inputs(wave, [0, 125, 250])
    assert (inputs(wave) - expected).abs().max() < 2e-3 * expected.abs().max()


def test_equals_plain_torchaudio_on_a_real_scene(real_data):
    wave = audio.read(next((real_data / "tau2020").rglob("*.wav")), 44100)
    torch.testing.assert_close(inputs(wave), plain_inputs(wave, [0, 125, 250]), rtol=2e-3, atol=5e-3)


def test_the_taggers_front_end_equals_plain_torchaudio():
    wave, settings = noise(511 * 347), load("tagger").features
    mel = torchaudio.transforms.MelSpectrogram(44100, 2560, hop_length=347, f_min=20, n_mels=128)
    decibels = torchaudio.transforms.AmplitudeToDB(top_db=80)(mel(torch.from_numpy(wave)))
    assert settings.crop_frames == 512
    torch.testing.assert_close(
        inputs(wave, settings)[0], (decibels - decibels.mean()) / decibels.std(), rtol=0, atol=2e-3
    )


@pytest.mark.parametrize("seed", range(20))
def test_blocks_of_any_size_give_the_whole_clips_spectrogram(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr("asc_dist.features.frontend.JOINED_SAMPLES", 10 ** (seed % 5))
    front_end = FrontEnd(Features(sample_rate=8000, bands=8, fft=64, window=50, hop=int(random.integers(16, 100))))
    wave = noise(int(random.integers(33, 30_000 if seed % 2 else 200)))
    whole = front_end.log_mel(front_end.reflect(front_end.emphasise(torch.from_numpy(wave)[None])))[0]
    blocks = np.split(wave, np.unique(random.integers(1, len(wave), 40)))
    torch.testing.assert_close(front_end.spectrogram(blocks).float(), whole, rtol=0, atol=1)


@pytest.mark.parametrize("scale", ["power", "log", "decibel"])
@pytest.mark.parametrize("normalise", ["band", "crop", "residual", "none"])
def test_silence_and_a_single_sample_give_finite_features(scale, normalise):
    settings = Features(scale=scale, normalise=normalise)
    for wave in (np.zeros(44100, np.float32), np.ones(1, np.float32)):
        crops = inputs(wave, settings)
        assert crops.shape == (1, 128, 251) and crops.isfinite().all()


def test_crops_overlap_by_half_and_end_with_the_clip():
    assert crop_starts(501, 251).tolist() == [0, 125, 250]
    assert crop_starts(500, 251).tolist() == [0, 125, 249]
    assert crop_starts(251, 251).tolist() == crop_starts(40, 251).tolist() == [0]
    for frames in range(20, 200):
        starts = crop_starts(frames, 20).tolist()
        assert starts[-1] == frames - 20 and all(0 < gap <= 10 for gap in np.diff(starts))


def test_a_short_clip_repeats_and_never_runs_into_its_neighbour():
    clips = [torch.arange(3, dtype=torch.int16)[:, None], torch.full((9, 1), 99, dtype=torch.int16)]
    crops, _ = Spectrograms.of(clips, 7).cut(np.array([0]), np.array([0]), CPU)
    assert (crops * 512).flatten().tolist() == [0, 1, 2, 0, 1, 2, 0]


@pytest.mark.parametrize("frames", [5, 10, 11, 23, 25, 38])
def test_a_training_crop_takes_the_tagger_embedding_of_the_nearest_test_crop(frames):
    test_starts = crop_starts(frames, 10).numpy()
    clips = [torch.zeros(length, 1, dtype=torch.int16) for length in (20, frames)]
    tagger_embeddings = torch.tensor([-1, -1, -1, *test_starts])[:, None]
    starts = np.arange(max(frames - 10, 0) + 1)
    _, (taken,) = Spectrograms.of(clips, 10, tagger_embeddings).cut(np.ones_like(starts), starts, CPU)
    assert (abs(taken.numpy()[:, 0] - starts) == abs(test_starts - starts[:, None]).min(1)).all()
