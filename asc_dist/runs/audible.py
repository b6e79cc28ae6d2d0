"""Refuses data whose sound lies above what a recipe's sample rate keeps, such as bats' calls at 44.1 kHz."""

from collections import defaultdict
from functools import cache

import numpy as np

from asc_dist import audio
from asc_dist.data.copy import Copy
from asc_dist.errors import UserError, listing

RATES = (16_000, 44_100, 96_000, 192_000, 384_000)  # the last is the most that a recipe takes
CLIPS_PER_CLASS, SECONDS = 5, 5
LOST, KEPT = 0.01, 0.9  # shares of a clip's power


def check_audible(copy: Copy, clips: list[int], sample_rate: int) -> None:
    """A class is lost if each of a few of its clips is. Ordinary data costs one clip a class."""

    @cache
    def share(clip: int, rate: int) -> float:
        whole = _power(copy, clip, RATES[-1])
        return _power(copy, clip, rate) / whole if whole else 1

    by_class = defaultdict(list)
    for clip in clips:
        for label in copy.clips[clip].labels:
            by_class[label].append(clip)
    samples = {label: own[:: -(-len(own) // CLIPS_PER_CLASS)] for label, own in sorted(by_class.items())}
    if lost := [label for label, own in samples.items() if all(share(clip, sample_rate) < LOST for clip in own)]:
        enough = next(rate for rate in RATES if all(share(i, rate) > KEPT for label in lost for i in samples[label]))
        raise UserError(
            f"The sound of {listing(lost, 5)} lies above {sample_rate / 2000:g} kHz, which is all that "
            f"features.sample_rate = {sample_rate} keeps. Train with --set features.sample_rate={enough}"
        )


def _power(copy: Copy, clip: int, rate: int) -> float:
    blocks = []
    for block in audio.blocks(copy.audio(clip), rate):
        blocks.append(block)
        if sum(map(len, blocks)) >= SECONDS * rate:
            break
    return float(np.concatenate(blocks)[: SECONDS * rate].var())
