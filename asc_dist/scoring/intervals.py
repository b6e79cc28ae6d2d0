"""95% intervals and paired tests, from a bootstrap over locations. docs/report.md explains the method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

ALPHA = 0.05
RESAMPLES = 1000
WEIGHTS_AT_ONCE = 2_000_000
SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Outcomes:
    """How well each item was scored. Their figure is the mean over classes of each class's mean, over seeds."""

    values: np.ndarray  # (seeds, items), from 0 to 1
    classes: np.ndarray  # (items,)
    locations: np.ndarray  # (items,)

    def select(self, keep: np.ndarray) -> "Outcomes":
        return Outcomes(self.values[:, keep], self.classes[keep], self.locations[keep])

    def per_seed(self) -> np.ndarray:
        _, classes, sizes = np.unique(self.classes, return_inverse=True, return_counts=True)
        return np.array([np.mean(np.bincount(classes, values) / sizes) for values in self.values])


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Difference(NamedTuple):
    value: float
    low: float
    high: float
    p: float


class _Noise(NamedTuple):
    variance: float
    freedom: float


def estimate(outcomes: Outcomes) -> Estimate:
    """The figure and its interval, which covers other locations and, given several seeds, other seeds."""
    value = float(outcomes.per_seed().mean())
    noise, locations = _bootstrap(outcomes)
    # Wilson's form, which stays within 0 and 1 and leans away from the nearer one.
    ratio = _margin([noise, *_seed_noise(outcomes)], ALPHA) ** 2 / max(value * (1 - value), 1e-12)
    centre, half = value + ratio / 2, np.sqrt(ratio * value * (1 - value) + ratio**2 / 4)
    # No resample holds a kind of location that the sample lacks, so at 100% they would all agree.
    met = _share_met(locations)
    low, high = (
        min((centre - half) / (1 + ratio), value * met),
        max((centre + half) / (1 + ratio), 1 - (1 - value) * met),
    )
    return Estimate(value, max(float(low), 0.0), min(float(high), 1.0))


def difference(outcomes: Outcomes, baseline: Outcomes) -> Difference:
    """How far `outcomes` is above `baseline` on the same items, with a two-sided p-value."""
    gaps = replace(outcomes, values=(outcomes.values.mean(0) - baseline.values.mean(0))[None])
    value = float(gaps.per_seed()[0])
    noise, locations = _bootstrap(gaps)
    noises = [noise, *_seed_noise(outcomes), *_seed_noise(baseline)]
    levels = np.geomspace(1, SMALLEST_P, 1000)
    margins = _margin(noises, levels)
    p = float(np.exp(np.interp(abs(value), margins, np.log(levels)))) if abs(value) > SMALLEST_P else 1.0
    half = float(_margin(noises, ALPHA))
    # However alike their gaps, a few locations all fall one way by chance this often.
    chance = min(1.0, 2.0 ** (1 - len(np.unique(gaps.locations[np.abs(gaps.values[0]) > SMALLEST_P]))))
    if chance > ALPHA or half < SMALLEST_P:
        half = max(half, 1 - _share_met(locations), abs(value) * (chance > ALPHA))
    return Difference(value, max(value - half, -1.0), min(value + half, 1.0), max(p, chance))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays at the level chosen."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted.tolist()


def _bootstrap(outcomes: Outcomes) -> tuple[_Noise, float]:
    """The figure's variance over resampled locations, and how many equal locations they are worth.

    Locations get exponential weights (Rubin's Bayesian bootstrap), so that no resample loses a class.
    """
    place = tuple(np.unique(names, return_inverse=True)[1] for names in (outcomes.classes, outcomes.locations))
    weights = 1 / np.bincount(place[0])[place[0]]
    shares, sums = (csr_array((weights * values, place)) for values in (1, outcomes.values.mean(0)))
    means, effective = sums.sum(1), 1 / shares.power(2).sum(1)
    alone = np.diff(shares.indptr) == 1
    # Resampling n locations finds (n - 1) / (n + 1) of the true variance, which matters when a class has few.
    stretch = np.sqrt((effective + 1) / np.where(alone, 1, effective - 1))
    random, shifts = np.random.default_rng(0), []
    batch = max(1, WEIGHTS_AT_ONCE // shares.shape[1])
    for first in range(0, RESAMPLES, batch):
        drawn = random.standard_exponential((shares.shape[1], min(batch, RESAMPLES - first)))
        totals = (shares @ drawn).T
        moved = ((sums @ drawn).T / totals - means) * stretch
        # A class with one location shows no spread of its own. Its distance from the other classes stands in.
        shifts.append(np.where(alone, (totals - 1) * (means - means.mean()), moved).mean(1))
    locations = float(1 / np.sum((shares.sum(0) / len(means)) ** 2))
    freedom = max(1.0, locations * np.maximum(1 - 1 / effective, 0.5).mean())
    return _Noise(float(np.mean(np.concatenate(shifts) ** 2)), freedom), locations


def _seed_noise(outcomes: Outcomes) -> list[_Noise]:
    seeds = len(outcomes.values)
    return [_Noise(outcomes.per_seed().var(ddof=1) / seeds, seeds - 1)] if seeds > 1 else []


def _margin(noises: list[_Noise], alpha: float | np.ndarray) -> np.ndarray:
    """Each source gets Student's factor for its own sample size, so two seeds that happen to agree count for little."""
    return np.sqrt(sum(stdtrit(freedom, alpha / 2) ** 2 * variance for variance, freedom in noises))


def _share_met(locations: float) -> float:
    """At least this share of all locations is like those in the sample, by Clopper and Pearson's bound."""
    return (ALPHA / 2) ** (1 / locations)
