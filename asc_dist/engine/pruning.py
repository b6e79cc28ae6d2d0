"""Stops a study's poor trials early, by successive halving: at each check, only the best go on."""

import math
from collections.abc import Sequence
from typing import Any

from asc_dist.runs.study import Score, Trial

CHECKS = (0.15, 0.4)  # shares of a trial's epochs
KEPT = (1 / 3, 1 / 6)  # the shares of all trials that go on after each
FEWEST_RIVALS = 3
FEWEST_EPOCHS = 5


def bars(rivals: Sequence[Trial]) -> list[Score | None]:
    """For each check, the score that puts one more trial among the best. None lets any trial pass."""
    records = [scores for trial in rivals if (scores := trial.checks().scores)]
    found: list[Score | None] = []
    for check, kept in enumerate(KEPT):
        ranked = sorted((scores[check] for scores in records if len(scores) > check), reverse=True)
        places = max(1, round(kept * (len(records) + 1)))
        found.append(ranked[places - 1] if len(records) >= FEWEST_RIVALS and len(ranked) >= places else None)
    return found


class Pruner:
    """One trial's checks. They are stored, so that a trial that is interrupted ends as it would have."""

    def __init__(self, trial: Trial, epochs: int, per_epoch: int) -> None:
        self.trial, self.checks, self.bars = trial, trial.checks(), trial.proposal().bars
        checked = self.bars and epochs >= FEWEST_EPOCHS
        self.steps = [math.ceil(share * epochs) * per_epoch for share in CHECKS] if checked else []

    def has_pruned(self, step: int) -> bool:
        return self.checks.pruned_at is not None and step >= self.checks.pruned_at

    def judge(self, step: int, metrics: dict[str, Any]) -> None:
        """At one of its `steps`."""
        check, score = self.steps.index(step), Score.of(metrics)
        bar = self.bars[check]
        self.checks.scores[check:] = [score]
        self.checks.pruned_at = step if bar and score < bar else None
        self.trial.record(self.checks)
