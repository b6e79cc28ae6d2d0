"""AdamW and its schedule, smoothing, averaging, balancing, shifting and early stopping."""

import numpy as np
import pytest
import torch

from asc_dist.engine.optim import Schedule
from asc_dist.engine.validation import Validation
from asc_dist.recipe.load import load
from tests.engine.test_step import parts
from tests.toys import TOY

UNMIXED = [*TOY, "augment.mixup=0", "augment.band_mask=0", "augment.time_mask=0"]


def test_the_rate_warms_up_in_a_line_and_then_falls_once_to_the_floor():
    settings = load("fast", ["train.epochs=200", "train.warmup=0.1"]).train
    rates = np.array([Schedule(settings, 5).learning_rate(step) for step in range(1000)])
    np.testing.assert_allclose(rates[:100], np.linspace(0.01, 1, 100) * settings.learning_rate)
    assert (np.diff(rates[100:]) < 0).all() and rates[-1] == pytest.approx(settings.final_learning_rate, rel=0.05)


def test_more_clips_get_fewer_automatic_epochs_but_never_fewer_steps():
    settings = load("fast").train
    schedules = [Schedule(settings, clips // settings.batch_size) for clips in (40, 320, 1000, 4000, 14_000, 140_000)]
    assert (np.diff([schedule.epochs for schedule in schedules]) <= 0).all()
    assert (np.diff([schedule.steps for schedule in schedules]) > 0).all()
    assert schedules[4].epochs >= 40 and schedules[1].epochs > 2 * schedules[4].epochs


def test_adamw_decays_the_kernels_but_no_bias_or_norm():
    learner, _ = parts("fast", [*TOY, "train.weight_decay=10"])
    before = [parameter.detach().clone() for parameter in learner.network.parameters()]
    for parameter in learner.network.parameters():
        parameter.grad = torch.zeros_like(parameter)
    learner.optimiser.step()
    for old, new in zip(before, learner.network.parameters()):
        torch.testing.assert_close(new, old * (1 - 10 * 0.003 if old.ndim > 1 else 1))


def test_smoothing_spreads_its_share_of_the_target_over_all_classes():
    learner, batches = parts(overrides=[*TOY, "model.dropout=0", "train.label_smoothing=0.3"])
    crops, targets = batches.at(0)
    expected = -((0.7 * targets + 0.1) * learner.network(crops).log_softmax(1)).sum(1).mean()
    torch.testing.assert_close(learner.learn(crops, targets), expected)


def test_the_average_is_a_plain_mean_at_first_and_then_forgets_and_takes_in_the_norms_statistics():
    learner, batches = parts("fast", [*TOY, "train.epochs=2", "train.average=0.5"])  # a memory of three steps
    states = []
    for step in range(4):
        learner.learn(*batches.at(step))
        states.append({name: tensor.clone() for name, tensor in learner.network.state_dict().items()})
    assert learner.weights().keys() == states[0].keys()
    for name, kept in learner.weights().items():
        first, second, third, last = (state[name] for state in states)
        expected = (first + second + third) * 2 / 9 + last / 3 if kept.is_floating_point() else last
        torch.testing.assert_close(kept, expected)


def test_balancing_repeats_no_clip_of_balanced_data():
    _, batches = parts(overrides=[*UNMIXED, "data.balance=true"], labels=[0, 1, 2] * 8)
    for epoch in range(5):
        assert sorted(batches._shuffled(epoch)) == list(range(24))


def test_balancing_still_reaches_every_clip_of_a_large_class():
    _, batches = parts(overrides=[*UNMIXED, "data.balance=true"], labels=[0] * 22 + [1, 2])
    assert {row for epoch in range(30) for row in batches._shuffled(epoch)} == set(range(24))


@pytest.mark.parametrize("shift", [False, True])
def test_only_a_shifted_crop_wraps_round_its_clips_end(shift):
    _, batches = parts(overrides=[*UNMIXED, "features.normalise=none", f"augment.shift={shift}"])
    log_mel, frames = batches.spectrograms.log_mel, int(batches.spectrograms.lengths[0])
    log_mel.copy_((torch.arange(len(log_mel)) % frames)[:, None])
    crops = torch.cat([batches.at(step)[0] for step in range(3)])
    assert (crops.diff(dim=3) < 0).any() == shift


def test_patience_counts_epochs_since_the_best_and_keeps_a_copy_of_its_weights():
    losses, weights = iter([3.0, 4.0, 2.0, 2.0, 2.5]), {"epoch": torch.zeros(())}
    validation, exhausted = Validation(lambda _: {"accuracy": 0.5, "log_loss": next(losses)}, patience=2), []
    for _ in range(5):
        weights["epoch"] += 1
        validation.end_epoch(1, lambda: weights)
        exhausted.append(validation.ends_training(1))
    assert exhausted == [False] * 4 + [True] and validation.best_weights["epoch"] == 3


def test_without_patience_validation_only_draws_curves():
    validation = Validation(lambda _: {"accuracy": 0.5, "log_loss": 1.0})
    for _ in range(3):
        assert validation.end_epoch(1, dict) == {"validation_accuracy": 0.5, "validation_loss": 1.0}
    assert not validation.ends_training(1) and not validation.best_weights
