"""Chooses a trial's values. Optuna's study is rebuilt in memory each time, so it needs no database."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from asc_dist.recipe.load import parse_value
from asc_dist.recipe.space import Choice, Range, Space, Values
from asc_dist.runs.study import Score, Trial

RANDOM_TRIALS = 5  # before there is enough to learn from
GUIDED_DRAWS, RANDOM_DRAWS = 10, 100
LOSS_WEIGHT = 1e-6  # enough to break a tie


def choose(
    space: Space, known: Sequence[Trial], pending: Sequence[Trial], seed: Sequence[int], fits: Callable[[Values], bool]
) -> Values:
    """New values that `fit` together, unless none are left. Of `pending` trials, only the values are read."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    state = int(np.random.SeedSequence(seed).generate_state(1)[0])
    guided = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=state, constant_liar=True)
    taken = [trial.proposal().values for trial in (*known, *pending)]
    history = [*(_ended(space, trial) for trial in known), *(_trial(space, t, TrialState.RUNNING) for t in pending)]
    candidates = chain(
        islice(_draws(space, history, guided), GUIDED_DRAWS),
        islice(_draws(space, [], optuna.samplers.RandomSampler(state)), RANDOM_DRAWS),
        space.grid() if space.size <= len(taken) + RANDOM_DRAWS else [],
    )
    unfit = None
    for values in candidates:
        if values not in taken:
            if fits(values):
                return values
            unfit = unfit or values
    return unfit or values


def _draws(space: Space, history: list[FrozenTrial], sampler: optuna.samplers.BaseSampler) -> Iterator[Values]:
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(history)
    while True:
        drawn = study.ask(_distributions(space)).params
        yield {key: own.text(drawn[key]) if isinstance(own, Range) else drawn[key] for key, own in space.keys.items()}


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    return {key: _distribution(own) for key, own in space.keys.items()}


def _distribution(own: Choice | Range) -> BaseDistribution:
    if isinstance(own, Choice):
        return CategoricalDistribution(own.texts)
    if own.whole:
        return IntDistribution(int(own.low), int(own.high), log=own.log)
    return FloatDistribution(own.low, own.high, log=own.log)


def _ended(space: Space, trial: Trial) -> FrozenTrial:
    """A failure is given as pruned before any check, which ranks last. Optuna would ignore a failed trial."""
    if (state := trial.state) == "done":
        return _trial(space, trial, TrialState.COMPLETE, value=_number(Score.of(trial.metrics())))
    checks = dict(enumerate(map(_number, trial.checks().scores))) if state == "pruned" else {}
    return _trial(space, trial, TrialState.PRUNED, intermediate_values=checks)


def _trial(space: Space, trial: Trial, state: TrialState, **results: Any) -> FrozenTrial:
    values = trial.proposal().values
    params = {key: parse_value(text) if isinstance(space.keys[key], Range) else text for key, text in values.items()}
    return create_trial(state=state, params=params, distributions=_distributions(space), **results)


def _number(score: Score) -> float:
    return score.figure + LOSS_WEIGHT * score.minus_loss
