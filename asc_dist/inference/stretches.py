"""Joins the neighbouring steps of a timeline that have the same answer."""

from dataclasses import replace

import numpy as np

from asc_dist.inference.predictor import Prediction


def answer(prediction: Prediction) -> tuple[str, ...]:
    """Its class or its tags, and nothing if it is unknown."""
    if prediction.unknown:
        return ()
    return (prediction.label,) if prediction.tags is None else prediction.tags


class Stretches:
    """Of one recording. A stretch is a prediction whose probabilities are the mean of its steps'."""

    def __init__(self) -> None:
        self._first: Prediction | None = None
        self._end, self._total = 0.0, np.zeros(0)

    def add(self, steps: list[Prediction], last: bool) -> list[Prediction]:
        """Returns the stretches that have ended."""
        ended = []
        for step in steps:
            if self._first and set(answer(step)) != set(answer(self._first)):
                ended += self.finish()
            weighted = np.array(list(step.probabilities.values())) * (step.end - step.start)
            self._total = self._total + weighted if self._first else weighted
            self._first, self._end = self._first or step, step.end
        return ended + (self.finish() if last else [])

    def finish(self) -> list[Prediction]:
        first, self._first = self._first, None
        if first is None:
            return []
        mean = self._total / (self._end - first.start)
        return [replace(first, probabilities=dict(zip(first.probabilities, mean.tolist())), end=self._end)]
