"""Finds out whether bandwidth alone would give a class away, as when one class was recorded by phone at 16 kHz.

It is measured from the spectrograms, so it makes no difference what rate a file states.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc

from asc_dist.features.crops import Spectrograms
from asc_dist.features.frontend import DECIBELS, POWER_FLOOR, STEPS_PER_UNIT, FrontEnd

FRAMES = 32  # of each clip
# At a filter's edge, all of the octave below is so many decibels above all that lies beyond a gap (a ratio of hertz).
# Sounds and microphones fade more gently.
EDGE_DB, GAP = 30.0, 1.2
# A quiet clip can't fall that far before it meets the noise of 16-bit samples: -101 dB, or -96 with dither.
QUIET_EDGE_DB, QUIET_GAP, SAMPLE_NOISE_DB = 8.0, 1.12, (-104, -94)
SAME_EDGE = 1.1  # one filter is met a band or two apart, and a codec's moves with the sound
LOWEST_EDGE = 1 / 12  # of the front end's range
HIGHEST_LIMIT = 0.64  # takes in 32 kHz audio at 44.1 kHz. Higher up, a codec's edge follows the sound itself.
# A class stands out if its share of narrow recordings, or of wide ones, is far above the other classes'.
LEAST_EXCESS, LEAST_RATIO, CHANCE = 0.1, 3, 0.01
PLAIN_EXCESS = 0.5  # needs no test against chance, which a small data set couldn't pass


def common_top_hz(
    front_end: FrontEnd, spectrograms: Spectrograms, clips: Sequence[int], truth: np.ndarray, locations: Sequence[str]
) -> float | None:
    """The frequency up to which bandwidth says nothing about the class, or None if it never does.

    `truth` is (len(clips), classes), bool.
    """
    edges = bandwidths(front_end, spectrograms, clips)
    # The slices of one recording share one vote.
    groups = np.unique([f"{place} {row.nonzero()}" for place, row in zip(locations, truth)], return_inverse=True)[1]
    known = ~np.isnan(edges)
    edges, votes = edges[known], 1 / np.bincount(groups[known])[groups[known]]
    truth = truth[known]
    for top in np.unique(edges[edges <= HIGHEST_LIMIT * front_end.band_tops()[-1]]):
        narrow, wide = edges <= top, edges > top * SAME_EDGE
        if _stands_out(narrow, ~wide, truth, votes) or _stands_out(wide, ~narrow, truth, votes):
            return float(top)
    return None


def bandwidths(front_end: FrontEnd, spectrograms: Spectrograms, clips: Sequence[int]) -> np.ndarray:
    """(clips,): the hertz up to which each is untouched by a low-pass filter.

    Infinite where there is no filter, and NaN where a clip is too quiet to tell.
    """
    hertz, levels = front_end.band_tops(), _levels(front_end, spectrograms, clips)
    is_noise = (levels > SAMPLE_NOISE_DB[0]) & (levels < SAMPLE_NOISE_DB[1])
    edges = np.where(np.isnan(levels).all(1) | is_noise[:, hertz > hertz[-1] / 2].all(1), np.nan, np.inf)
    for top in hertz[(hertz >= hertz[-1] * LOWEST_EDGE) & (hertz * GAP < hertz[-1])][::-1]:
        below = levels[:, (hertz > top / 2) & (hertz <= top)].min(1)
        far, near = hertz > top * GAP, hertz > top * QUIET_GAP
        quiet = is_noise[:, near].all(1) & (below - levels[:, near].max(1) >= QUIET_EDGE_DB)
        edges[quiet | (below - levels[:, far].max(1) >= EDGE_DB)] = top
    return edges


def _levels(front_end: FrontEnd, spectrograms: Spectrograms, clips: Sequence[int]) -> np.ndarray:
    """(clips, bands): decibels from full-scale white noise, as a mean over frames that aren't digital silence."""
    settings, filters = front_end.settings, front_end.filters.cpu().numpy()
    emphasis = abs(1 - settings.pre_emphasis * np.exp(-1j * np.linspace(0, np.pi, len(filters)))) ** 2
    white = np.log(emphasis @ filters * float(front_end.window.square().sum()) + POWER_FLOOR)
    firsts, levels = np.cumsum(spectrograms.lengths) - spectrograms.lengths, np.full((len(clips), len(white)), np.nan)
    log_mel, places = spectrograms.log_mel.numpy(), np.linspace(0.05, 0.95, FRAMES)  # a clip's ends click
    for row, clip in enumerate(clips):
        frames = log_mel[firsts[clip] + (places * spectrograms.lengths[clip]).astype(int)] / STEPS_PER_UNIT
        if len(frames := frames[frames.max(1) > np.log(POWER_FLOOR) + 1]):
            levels[row] = (frames.mean(0) - white) * DECIBELS
    return levels


def _stands_out(surely: np.ndarray, maybe: np.ndarray, truth: np.ndarray, votes: np.ndarray) -> bool:
    """Whether more of some class is `surely` of one kind than `maybe` is in the other classes. Each is (clips,)."""
    found, sizes, total = (votes * surely) @ truth, votes @ truth, votes.sum()
    elsewhere = (votes * maybe) @ ~truth
    own, others = found / sizes.clip(1), elsewhere / (total - sizes).clip(1)
    count, draws = found.round().astype(int), (found + elsewhere).round().astype(int)
    unlikely = bdtrc(count - 1, draws, (sizes / total).clip(max=1)) * truth.shape[1] < CHANCE
    clear = (own - others >= PLAIN_EXCESS) | ((own - others >= LEAST_EXCESS) & (own >= LEAST_RATIO * others) & unlikely)
    return bool((clear & (count > 1) & ~truth.all(0)).any())
