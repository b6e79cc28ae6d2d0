"""Turns an ensemble's vote into probabilities that can be acted on. It never changes which class is the likeliest.

A temperature makes confidence match accuracy. Unfamiliar audio then flattens the probabilities, so that one threshold
on the top probability catches both what is unlike the training data and what is too close to call.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asc_dist.data.clip import Clip, location_hash
from asc_dist.ensemble.combine import Evidence, logits_of, sharpness
from asc_dist.scoring.calibration import claims
from asc_dist.system import tensor_file

FORMAT = 1
TEMPERATURES = np.geomspace(0.05, 20, 121)
PRIOR = 0.5  # pulls the log temperature towards 0, with about the weight of one clip
MOST_SHARPENING, TIE_BREAK = 2.0, 0.02
# In deviations of the held-out clips' novelty: where a recording is half familiar, and how gradually that changes.
UNFAMILIAR, RAMP, LEAST_DEVIATION = 2.0, 0.25, 0.15
LEAST_FAMILIARITY = 0.01  # keeps the classes in their order
UNANSWERED = 0.08  # the share of held-out clips that falls below the threshold
# The threshold's range, as shares of the way from chance to certainty. Easy data has few doubtful clips to leave out.
LEAST_THRESHOLD, MOST_THRESHOLD = 0.05, 0.4


@dataclass(frozen=True)
class Calibration:
    temperature: float
    unfamiliar: float  # the novelty at which probabilities are flattened by half
    ramp: float
    threshold: float | list[float]  # for tags, one for each
    without: dict[str, float]  # for each location that it was fitted on, by its hash, the temperature of the others

    @property
    def multi_label(self) -> bool:
        return isinstance(self.threshold, list)

    def __call__(self, evidence: Evidence, temperatures: Tensor | None = None) -> Tensor:
        """(clips, classes). `temperatures` is (clips, 1)."""
        temperature = self.temperature if temperatures is None else temperatures
        familiarity = ((self.unfamiliar - evidence.novelty) / self.ramp).sigmoid().clamp_min(LEAST_FAMILIARITY)
        if self.multi_label:
            return (logits_of(evidence.probabilities, True) / temperature).sigmoid() * familiarity
        # A mean of members is flatter than they are, though it is right more often. Held-out clips can't show that,
        # since only one fold may vote on each, so the mean is sharpened by how much its members disagree. Their noise
        # shrinks a fitted slope by that ratio's square, and a softmax's by about one power more.
        restored = ((evidence.sharpness + 1e-6) / (sharpness(evidence.logs) + 1e-6)) ** 3
        # On unfamiliar audio their disagreement is no noise.
        logits = evidence.logs * (1 + familiarity * (restored.clamp(1.0, MOST_SHARPENING) - 1)) / temperature
        # No class may pass the vote's own label.
        ceiling = logits.gather(1, evidence.probabilities.argmax(1, keepdim=True))
        sure = (torch.minimum(logits, ceiling) + TIE_BREAK * logits_of(evidence.probabilities)).softmax(1)
        return sure * familiarity + (1 - familiarity) / logits.shape[1]

    def held_out(self, evidence: Evidence, clips: Sequence[Clip]) -> np.ndarray:
        """For a figure: no clip's probabilities depend on the labels of its own location."""
        temperatures = [[self.without.get(location_hash(clip), self.temperature)] for clip in clips]
        return self(evidence, torch.tensor(temperatures)).float().numpy()

    def save(self, path: Path) -> None:
        tensor_file.write(path, {}, asdict(self), FORMAT)

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        about = tensor_file.read(path, FORMAT)[1]
        return cls(about["temperature"], about["unfamiliar"], about["ramp"], about["threshold"], dict(about["without"]))


def fit(evidence: Evidence, clips: Sequence[Clip], truth: np.ndarray, multi_label: bool) -> Calibration:
    """On held-out clips, with their `truth`, (clips, classes)."""
    median, upper = np.quantile(evidence.novelty.numpy(), [0.5, 0.84]).tolist()
    deviation = max(upper - median, LEAST_DEVIATION)
    draft = Calibration(1.0, median + UNFAMILIAR * deviation, RAMP * deviation, [] if multi_label else 0.0, {})
    names, places = np.unique([location_hash(clip) for clip in clips], return_inverse=True)
    losses = np.stack([np.bincount(places, _losses(draft, t, evidence, truth)) for t in TEMPERATURES.tolist()], 1)
    total = losses.sum(0) + PRIOR * np.log(TEMPERATURES) ** 2
    without = dict(zip(names.tolist(), TEMPERATURES[(total - losses).argmin(1)].tolist()))
    fitted = replace(draft, temperature=float(TEMPERATURES[total.argmin()]), without=without)
    probabilities = fitted(evidence).numpy()
    if multi_label:
        return replace(fitted, threshold=[_best_f1(*tag) for tag in zip(probabilities.T, truth.T)])
    least, most = (np.interp(share, [0, 1], [1 / truth.shape[1], 1]) for share in (LEAST_THRESHOLD, MOST_THRESHOLD))
    return replace(fitted, threshold=round(float(np.quantile(probabilities.max(1), UNANSWERED).clip(least, most)), 4))


def _losses(draft: Calibration, temperature: float, evidence: Evidence, truth: np.ndarray) -> np.ndarray:
    """(clips,): the log loss of the claim that the answer is right, which one wrong label can't dominate."""
    confidence, right = claims(replace(draft, temperature=temperature)(evidence).numpy(), truth, draft.multi_label)
    return -np.log(np.where(right, confidence, 1 - confidence).clip(1e-4)).sum(1)


def _best_f1(probabilities: np.ndarray, present: np.ndarray) -> float:
    """Half way between two clips' probabilities. A tag that no clip has gets one half."""
    if not present.any():
        return 0.5
    order = np.argsort(-probabilities)
    ranked = np.append(probabilities[order], 0)
    best = (np.cumsum(present[order]) / (np.arange(1, len(order) + 1) + present.sum())).argmax()
    return float(ranked[best : best + 2].mean())
