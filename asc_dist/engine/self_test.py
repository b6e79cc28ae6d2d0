"""Tries the papers' LCNN on one torch device, against the CPU, by the code that training runs."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asc_dist.engine import checkpoint, hardware
from asc_dist.engine.acceleration import Acceleration
from asc_dist.engine.batches import Batches
from asc_dist.engine.optim import Schedule
from asc_dist.engine.score import score_clips
from asc_dist.engine.step import Learner
from asc_dist.engine.stepper import stepper
from asc_dist.engine.validation import Validation
from asc_dist.errors import UserError
from asc_dist.features.augment import Augmenter
from asc_dist.features.crops import Spectrograms
from asc_dist.models.classifier import Classifier
from asc_dist.recipe.load import load

CLIPS, CLASSES, STEPS = 48, 10, 3  # the third step is the first that a GPU replays
DCASE_CLIPS = 13_962  # in the official training list
TIMED_SECONDS = 2
# In bfloat16, rounding changes which of a maximum's candidates wins, so even a right update differs somewhat.
LEAST_AGREEMENT, SCORE_TOLERANCE = 0.8, 1e-4
WAY_OUT = "Try --set train.compile=false or --set train.precision=float32, and report this output as a bug."


class SelfTest:
    """Each check returns what it found, or raises. They build on each other, in the order written."""

    def __init__(self, torch_device: torch.device) -> None:
        # Dropout draws other numbers on a GPU. On a CPU, compiling would take most of the time that this may.
        self.recipe = recipe = load("lcnn", ["model.dropout=0.0"])
        self.torch_device, features = torch_device, recipe.features
        torch.default_generator.manual_seed(0)
        clips = torch.randint(-1000, 1000, (CLIPS, 2 * features.crop_frames, features.bands), dtype=torch.int16)
        self.spectrograms = Spectrograms.of(list(clips), features.crop_frames)
        self.classifier = Classifier(features, recipe.model, [str(number) for number in range(CLASSES)])
        self.schedule = Schedule(recipe.train, DCASE_CLIPS // recipe.train.batch_size)
        chosen = Acceleration.choose(recipe, torch_device, 1, self.schedule.steps)
        self.acceleration = chosen if hardware.is_gpu(torch_device) else replace(chosen, compile=False)

    def step(self) -> str:
        self.learner, self.take_step = self._learner(self.acceleration)
        reference, take_reference_step = self._learner(Acceleration(hardware.CPU))
        before = self._weights(reference)
        losses = [(float(self.take_step()), float(take_reference_step())) for _ in range(STEPS)]
        agreement = self._agreement(self.learner, reference, before)
        found = f"loss {losses[-1][0]:.3f}, and {losses[-1][1]:.3f} on the CPU; the updates' cosine is {agreement:.3f}"
        if not (all(math.isclose(*pair, rel_tol=0.02) for pair in losses) and agreement >= LEAST_AGREEMENT):
            raise UserError(f"Training differs from the CPU's: {found}. {WAY_OUT}")
        return found

    def resume(self, path: Path) -> str:
        checkpoint.save(path, self.learner, Validation(), None)
        resumed, take_step = self._learner(self.acceleration, path)
        saved, restored = self.learner.state(), resumed.state()
        if saved.keys() != restored.keys() or not all(torch.equal(saved[name], restored[name]) for name in saved):
            raise UserError(f"What was restored from {path} is not what was saved. Keep runs on another disk.")
        before, losses = self._weights(resumed), (float(self.take_step()), float(take_step()))
        agreement = self._agreement(resumed, self.learner, before)
        found = f"restored exactly; next loss {losses[1]:.4f} for {losses[0]:.4f}, cosine {agreement:.3f}"
        if not (math.isclose(*losses, rel_tol=0.005) and agreement >= LEAST_AGREEMENT):
            raise UserError(f"A resumed step differs: {found}. {WAY_OUT}")
        return found

    def score(self) -> str:
        self.classifier.network.load_state_dict(self.learner.weights())
        places = self.torch_device, hardware.CPU
        ours, expected = (score_clips(self.classifier.place(place), self.spectrograms, range(4)) for place in places)
        if not (gap := np.abs(ours.probabilities - expected.probabilities).max()) <= SCORE_TOLERANCE:
            raise UserError(f"Probabilities differ from the CPU's by {gap:.1e}. Report this output as a bug.")
        return f"probabilities are within {gap:.0e} of the CPU's" if gap else "probabilities equal the CPU's"

    def speed(self) -> str:
        start, first = time.perf_counter(), self.learner.step
        while time.perf_counter() - start < TIMED_SECONDS:
            loss = self.take_step()
        float(loss)  # waits for a GPU
        seconds = (time.perf_counter() - start) / (self.learner.step - first)
        how = "compiled" if self.learner.forward is not self.learner.network else "uncompiled"
        return (
            f"{self.recipe.train.batch_size / seconds:,.0f} clips/s, {how}, in "
            f"{'bfloat16' if self.acceleration.bfloat16 else 'float32'}: "
            f"{self.schedule.steps * seconds / 3600:,.1f} hours for a DCASE2020 fold of lcnn.toml"
        )

    def _learner(self, acceleration: Acceleration, saved: Path | None = None) -> tuple[Learner, Callable[[], Tensor]]:
        place, truth = acceleration.torch_device, np.eye(CLASSES, dtype=bool)[np.arange(CLIPS) % CLASSES]
        classifier = copy.deepcopy(self.classifier).place(place)
        augmenter = Augmenter(self.recipe.augment, classifier.front_end)
        batches = Batches(self.spectrograms.to(place), range(CLIPS), truth, augmenter, self.recipe, place)
        learner = Learner(classifier.network, self.schedule, acceleration)
        if saved:
            checkpoint.restore(saved, learner, Validation(), None)
        return learner, stepper(learner, batches, None, SelfTest)

    def _weights(self, learner: Learner) -> Tensor:
        return torch.cat([parameter.detach().flatten().cpu() for parameter in learner.network.parameters()])

    def _agreement(self, one: Learner, other: Learner, before: Tensor) -> float:
        return float(F.cosine_similarity(self._weights(one) - before, self._weights(other) - before, dim=0))
