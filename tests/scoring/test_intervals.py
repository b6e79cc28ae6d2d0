"""Intervals and tests are checked by simulation, where the truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from asc_dist.scoring.intervals import Outcomes, difference, estimate, holm

TRIALS = 300


def draw(random, *, classes=10, locations=6, clips=8, seeds=1, luck=0.0, systems=1):
    """Systems on the same clips, each with a true accuracy of 0.7. A location is easy or hard for all its clips."""
    ease = random.beta(2.1, 0.9, classes * locations).repeat(clips)
    where = np.arange(classes * locations).repeat(clips)

    def system():
        # A lucky seed turns some of the mistakes right, and an unlucky one the reverse.
        shift = random.normal(0, luck, (seeds, 1))
        chance = ease + shift * np.where(shift > 0, (1 - ease) / 0.3, ease / 0.7)
        return Outcomes((random.random(chance.shape) < chance).astype(float), where // locations, where)

    return [system() for _ in range(systems)]


def coverage(samples):
    return np.mean([low <= 0.7 <= high for _, low, high in map(estimate, samples)])


@pytest.mark.parametrize(("classes", "locations"), [(10, 12), (10, 2), (3, 4), (50, 1)])
def test_intervals_cover_the_truth(classes, locations):
    random = np.random.default_rng(0)
    samples = [draw(random, classes=classes, locations=locations)[0] for _ in range(TRIALS)]
    assert 0.92 <= coverage(samples) <= (0.98 if locations > 10 else 1)


def test_taking_clips_as_independent_would_not():
    random = np.random.default_rng(0)
    samples = [draw(random, clips=20)[0] for _ in range(50)]
    assert coverage(replace(each, locations=np.arange(len(each.classes))) for each in samples) < 0.75


def test_with_several_seeds_intervals_cover_them_too():
    random = np.random.default_rng(0)
    samples = [draw(random, seeds=4, luck=0.08)[0] for _ in range(TRIALS)]
    assert coverage(samples) >= 0.92
    assert coverage(replace(each, values=each.values[:1]) for each in samples) < 0.8


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_perfect_score_on_a_few_locations_is_still_uncertain(value):
    found, low, high = estimate(Outcomes(np.full((1, 100), value), np.zeros(100), np.arange(100) // 20))
    assert found == value and 0 <= low <= value <= high <= 1 and high - low > 0.5


@pytest.mark.parametrize("more", [{}, {"seeds": 3, "luck": 0.05}], ids=["one seed", "lucky seeds"])
def test_equal_systems_are_rarely_told_apart(more):
    random = np.random.default_rng(0)
    gaps = [difference(*draw(random, systems=2, **more)) for _ in range(TRIALS)]
    assert np.mean([gap.p < 0.05 for gap in gaps]) <= 0.07
    assert all((gap.p < 0.05) == (gap.low * gap.high > 0) for gap in gaps if abs(gap.p - 0.05) > 0.002)


def test_pairing_finds_a_gap_that_overlapping_intervals_hide():
    random = np.random.default_rng(0)
    (baseline,) = draw(random)
    better = replace(baseline, values=np.maximum(baseline.values, random.random(baseline.values.shape) < 0.12))
    gap = difference(better, baseline)
    assert estimate(better).low < estimate(baseline).value and gap.p < 0.001 and gap.low > 0
    assert gap.value == pytest.approx(estimate(better).value - estimate(baseline).value)
    assert difference(baseline, better) == pytest.approx((-gap.value, -gap.high, -gap.low, gap.p))
    assert difference(baseline, baseline).p == 1


def test_three_locations_prove_nothing_however_many_clips_agree():
    right = Outcomes(np.ones((1, 300)), np.zeros(300), np.arange(300) // 100)
    gap = difference(right, replace(right, values=0 * right.values))
    assert gap.p == 0.25 and gap.low <= 0


def test_holms_correction():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1] and holm([]) == []
