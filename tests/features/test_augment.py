import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import butter, lfilter

from asc_dist.errors import UserError
from asc_dist.features import microphones
from asc_dist.features.augment import Augmenter
from asc_dist.features.frontend import DECIBELS, STEPS_PER_UNIT, FrontEnd
from asc_dist.recipe.schema import Augment, Features

FEATURES = Features(scale="log", normalise="none")


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def batch_of(crops, companions, features=FEATURES, seed=0, **settings):
    augmenter, random = Augmenter(Augment(**settings), FrontEnd(features)), np.random.default_rng(seed)
    draws = augmenter.draw_recording(len(crops), random) | augmenter.draw_masks_and_mixup(len(crops), random)
    draws = {name: torch.from_numpy(array) for name, array in draws.items()}
    return augmenter.mask_and_mix(augmenter.vary_recording(crops, draws), companions, draws)


def augmented(crops, features=FEATURES, **settings):
    return batch_of(crops, [], features, **settings)[0]


@pytest.mark.parametrize("normalise", ["band", "crop", "residual", "none"])
def test_without_augmentation_training_sees_what_prediction_sees(normalise):
    crops, features = noise(3, 128, 20), Features(scale="log", normalise=normalise)
    assert torch.equal(augmented(crops, features), FrontEnd(features)(crops))


def test_each_crop_loses_one_stretch_of_bands_and_one_of_frames_of_every_allowed_width():
    features = FEATURES.model_copy(update={"bands": 12, "crop_seconds": 0.38})
    hidden = augmented(torch.ones(500, 12, 20), features, band_mask=3, time_mask=7) == 0
    bands, frames = hidden.all(2), hidden.all(1)
    assert torch.equal(hidden, bands[:, :, None] | frames[:, None])
    for stretch, most in ((bands, 3), (frames, 7)):
        assert set(stretch.sum(1).tolist()) == set(range(most + 1))
        assert (np.diff(stretch.int(), prepend=0) == 1).sum(1).max() == 1
        assert stretch.any(0).all()


def test_mixup_blends_crops_and_targets_with_the_same_partners():
    crops = noise(6, 4, 5)
    mixed, targets = batch_of(crops, [torch.eye(6)], mixup=5.0)
    assert (targets % 1).any()
    torch.testing.assert_close(targets.sum(1), torch.ones(6))
    torch.testing.assert_close(mixed, torch.einsum("ij,jbf->ibf", targets, crops))


def test_mixstyle_blends_each_bands_statistics_and_keeps_its_pattern():
    crops = noise(2, 6, 50) * torch.tensor([1.0, 3.0])[:, None, None] + 5 * noise(2, 6, 1)
    crops = crops.clamp_min(-16)  # the floor of the logarithm
    mixed = max((augmented(crops, seed=seed, mixstyle=1.0, mixstyle_alpha=2.0) for seed in range(8)), key=crops.dist)
    standard = FrontEnd(Features(normalise="band")).normalise
    torch.testing.assert_close(standard(mixed), standard(crops), atol=1e-4, rtol=0)
    before, after = (torch.cat([each.mean(2), each.std(2)], 1) for each in (crops, mixed))
    weights = (after[0] - before[1]) / (before[0] - before[1])
    assert 0 < weights[0] < 0.99
    torch.testing.assert_close(weights, weights[0].expand(12), atol=1e-3, rtol=0)


def test_gain_moves_a_whole_crop_by_at_most_the_decibels_asked_for():
    decibels = augmented(torch.zeros(300, 128, 4), gain_db=6.0).flatten(1) * DECIBELS
    assert torch.equal(decibels.amin(1), decibels.amax(1))
    assert -6 <= decibels.min() < -5.5 and 5.5 < decibels.max() <= 6


def test_the_asked_share_of_crops_get_a_microphone_that_is_steady_in_time():
    gains = augmented(torch.zeros(1000, 128, 4), microphone=0.3)
    assert torch.equal(gains.amin(2), gains.amax(2))
    assert gains.flatten(1).any(1).float().mean() == pytest.approx(0.3, abs=0.05)


def test_a_measured_microphone_does_to_the_bands_what_convolution_does_to_the_wave(tmp_path):
    response = lfilter(*butter(1, [300, 6000], "bandpass", fs=44100), np.eye(1, 5000)[0])
    soundfile.write(tmp_path / "narrow.wav", response, 44100, "FLOAT")
    wave = 0.1 * noise(44100 * 3).numpy()
    clean, coloured = (
        FrontEnd(FEATURES).spectrogram([each]) / STEPS_PER_UNIT for each in (wave, np.convolve(wave, response)[:-4999])
    )
    expected = (coloured - clean).mean(0)
    gains = augmented(torch.zeros(1, 128, 4), microphone=1.0, microphone_folder=str(tmp_path))[0, :, 0]
    assert (gains.max() - gains.min()) * DECIBELS > 20
    torch.testing.assert_close(gains[2:-1], (expected - expected.median())[2:-1], atol=1 / DECIBELS, rtol=0)


@pytest.mark.parametrize("features", [FEATURES, Features(sample_rate=8000, fft=256, window=256, bands=16)])
def test_invented_microphones_differ_keep_the_level_and_are_the_same_in_every_run(features):
    gains = microphones.invented(features) * DECIBELS
    assert np.array_equal(gains, microphones.invented(features) * DECIBELS)
    assert np.abs(gains).max() < 70 and gains.std(0).min() > 1
    np.testing.assert_allclose(np.median(gains, 1), 0, atol=1e-4)


@pytest.mark.parametrize(
    ("samples", "message"),
    [(None, "holds no audio files"), (np.zeros(100), "no impulse response"), (np.ones(88_000) / 2, "over 10 s")],
)
def test_a_folder_without_impulse_responses_is_refused(tmp_path, samples, message):
    if samples is not None:
        soundfile.write(tmp_path / "wrong.wav", samples, 8000)
    with pytest.raises(UserError, match=message):
        microphones.measured(tmp_path, FEATURES)
