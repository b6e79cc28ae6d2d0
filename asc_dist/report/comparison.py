"""Puts systems on the same clips, and measures them there."""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from asc_dist.data.clip import Clip
from asc_dist.errors import UserError
from asc_dist.report.systems import System, read_system
from asc_dist.scoring import metrics
from asc_dist.scoring.figures import SOFTMAX
from asc_dist.scoring.intervals import Difference, Outcomes, difference, holm
from asc_dist.scoring.scores import Scores

REAL_DEVICES = ("a", "b", "c")
DCASE_DEVICE = re.compile(r"[abc]|s\d+")


@dataclass(frozen=True)
class Result:
    """One output of a system, on some clips."""

    system: System
    output: str
    seeds: list[Scores]

    @property
    def clips(self) -> list[Clip]:
        return self.seeds[0].clips

    @property
    def classes(self) -> list[str]:
        return self.seeds[0].classes

    @property
    def multi_label(self) -> bool:
        return self.seeds[0].multi_label

    @cached_property
    def items(self) -> tuple[np.ndarray, ...]:
        """The clip and the class of each item of `outcomes`."""
        return np.nonzero(metrics.targets(self.clips, self.classes))

    @cached_property
    def outcomes(self) -> Outcomes:
        """Of accuracy or, with several labels to a clip, of lwlrap."""
        each = list(map(metrics.lwlrap_outcomes if self.multi_label else metrics.accuracy_outcomes, self.seeds))
        return replace(each[0], values=np.concatenate([outcomes.values for outcomes in each]))

    @property
    def value(self) -> float:
        return float(self.outcomes.per_seed().mean())

    def validation(self, fold: int | None = None) -> "Result | None":
        """The same system on the validation clips of one fold or of all, if it has any."""
        seeds = self.system.validation.get(fold)
        return Result(self.system, SOFTMAX, seeds) if seeds else None

    @property
    def log_loss(self) -> float:
        return float(np.mean([metrics.log_losses(scores) for scores in self.seeds]))

    @cached_property
    def confusion(self) -> np.ndarray:
        """(true, predicted): clips, as a mean over seeds. For one label to a clip."""
        counts = np.zeros((len(self.classes), len(self.classes)))
        for scores in self.seeds:
            np.add.at(counts, (self.items[1], scores.probabilities.argmax(1)), 1)
        return counts / len(self.seeds)

    def where(self, keep: Callable[[Clip], bool]) -> np.ndarray:
        """(items,) bool."""
        return np.fromiter(map(keep, self.clips), bool)[self.items[0]]

    def device_groups(self) -> dict[str, np.ndarray]:
        """The items of real, seen and unseen devices, where the data tells them apart."""
        trained, devices = self.system.trained_devices, {clip.device for clip in self.clips}
        if not trained:
            return {}
        unseen = self.where(lambda clip: bool(clip.device) and clip.device not in trained.get(clip.fold or 0, devices))
        groups = {"seen": self.where(lambda clip: bool(clip.device)) & ~unseen, "unseen": unseen}
        if all(DCASE_DEVICE.fullmatch(device or "") for device in devices) and devices - {*REAL_DEVICES}:
            real = self.where(lambda clip: clip.device in REAL_DEVICES)
            groups = {"real": real & ~unseen, "seen": groups["seen"] & ~real, "unseen": unseen}
        groups = {name: items for name, items in groups.items() if items.any()}
        return groups if len(groups) > 1 or "unseen" in groups else {}


@dataclass(frozen=True)
class Comparison:
    results: list[Result]  # the baseline first
    official: bool  # whether the clips are the official test set
    left_out: int  # clips that only some of the systems have scored

    @property
    def baseline(self) -> Result:
        return self.results[0]

    @property
    def on_validation(self) -> bool:
        return all(result.system.is_trial for result in self.results)

    @cached_property
    def by_validation(self) -> list[Result]:
        """The highest first, if all were validated on the same clips. Test scores never choose a run."""
        found = [result if self.on_validation else result.validation() for result in self.results]
        if None in found or len({tuple(clip.filename for clip in own.clips) for own in found if own}) > 1:
            return []
        ranks = [(-own.value, own.log_loss) for own in found if own]
        return [self.results[index] for index in sorted(range(len(ranks)), key=ranks.__getitem__)]

    @property
    def rival(self) -> Result:
        """The one that tables of two runs set beside the baseline: the best of the rest by validation, or the next."""
        return next((own for own in self.by_validation or self.results if own is not self.baseline), self.baseline)

    @cached_property
    def varied(self) -> list[str]:
        """The settings that differ between the systems that have them. An ensemble has those that its members share."""
        each = [result.system.settings for result in self.results]
        keys = dict.fromkeys(key for settings in each for key in settings)
        return [key for key in keys if len({repr(settings[key]) for settings in each if key in settings}) > 1]

    @cached_property
    def differences(self) -> list[Difference]:
        """Of each other system from the baseline, with p-values corrected for their number."""
        gaps = [difference(result.outcomes, self.baseline.outcomes) for result in self.results[1:]]
        return [gap._replace(p=p) for gap, p in zip(gaps, holm([gap.p for gap in gaps]))]

    @property
    def by_softmax(self) -> "Comparison | None":
        """The same runs by their networks' own outputs, unless that is how they are compared already."""
        systems, filenames = [result.system for result in self.results], [c.filename for c in self.baseline.clips]
        if any(SOFTMAX not in system.outputs for system in systems) or {SOFTMAX} == {s.output for s in systems}:
            return None
        return replace(self, results=[result_of(system, SOFTMAX, filenames) for system in systems])

    def outputs(self, result: Result) -> list[Result]:
        """`result`, then its system's other output of the same clips."""
        filenames, others = [clip.filename for clip in result.clips], list(result.system.outputs)[1:]
        return [result, *(result_of(result.system, output, filenames) for output in others)]

    def published(self, result: Result) -> float | None:
        """The papers' figure, in percent, if it is for these clips and this output."""
        published = result.system.published
        return published.accuracy if published and self.official and result.output == published.output else None


def compare(paths: list[Path]) -> Comparison:
    systems = [read_system(path) for path in paths]
    first = systems[0]
    for system in systems:
        if system.origin["fingerprint"] != first.origin["fingerprint"]:
            raise UserError(
                f"{first.path} and {system.path} were trained on different data, so their scores can't be compared. "
                "Report on each alone, or train both with the same --data."
            )
    _tell_apart(systems)
    scored = [{clip.filename for clip in scores.clips} for system in systems for scores in system.seeds]
    common = set.intersection(*scored)
    if not common:
        raise UserError("These runs have no test clip in common. Train the same fold of each, such as --fold 1.")
    official = {clip.filename for clip in first.seeds[0].clips if clip.split == "test"}
    is_official = all(system.tests_official_set for system in systems) and official <= common
    filenames = sorted(official if is_official else common)
    left_out = 0 if is_official else len(set.union(*scored) - common)
    if not any(clip.labels for clip in first.seeds[0].aligned(filenames, []).clips):
        raise UserError("No test clip has a tag, so there is nothing to rank. Train the other folds too.")
    return Comparison([result_of(system, system.output, filenames) for system in systems], is_official, left_out)


def result_of(system: System, output: str, filenames: list[str]) -> Result:
    seeds = system.outputs[output]
    return Result(system, output, [scores.aligned(filenames, sorted(seeds[0].classes)) for scores in seeds])


def _tell_apart(systems: list[System]) -> None:
    """Systems that share a name take the part of their paths that differs."""
    counts = Counter(system.name for system in systems)
    if alike := [system for system in systems if counts[system.name] > 1]:
        parent = os.path.commonpath([system.path.resolve() for system in alike])
        for system in alike:
            system.name = system.path.resolve().relative_to(parent).as_posix()
