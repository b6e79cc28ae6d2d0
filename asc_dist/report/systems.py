"""Reads a run, a fold or an ensemble into what a report needs of it."""

import shlex
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.ensemble.combine import join
from asc_dist.errors import UserError, listing
from asc_dist.recipe.schema import Combine
from asc_dist.runs.folder import MODEL, SCORES, FoldFolder, Run
from asc_dist.runs.published import Published, published_for, stored_with
from asc_dist.runs.resolve import EnsembleFolder, absolute, resolve, run_around
from asc_dist.scoring.figures import OFFICIAL, SOFTMAX, SVM
from asc_dist.scoring.scores import Scores


@dataclass
class System:
    path: Path
    origin: dict[str, Any]  # `data_name`, `synthetic` and `fingerprint`
    name: str = ""
    description: str = ""
    published: Published | None = None
    # How its probabilities were made -> its held-out clips, for each seed. The first is the one compared.
    outputs: dict[str, list[Scores]] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)  # one for each seed
    members: list[list[FoldFolder]] = field(default_factory=list)  # the folds of each network, for the first seed
    models: list[Path] = field(default_factory=list)  # one fold's
    trained_devices: dict[int, set[str | None]] = field(default_factory=dict)  # by fold
    embedded: Scores | None = None  # the test clips of the first member's first fold
    tests_official_set: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def output(self) -> str:
        return next(iter(self.outputs))

    @property
    def seeds(self) -> list[Scores]:
        return self.outputs[self.output]


def read_system(path: Path) -> System:
    match resolve(path):
        case EnsembleFolder():
            system = _ensemble(path)
        case FoldFolder() as fold:
            system = _run(path, [fold.run], [fold.number])
        case Run() as run:
            system = _run(path, run.seeds(), sorted({fold.number for fold in run.member_folds()}))
            _add_svms(system, run)
        case _:
            raise UserError(f"{path} is not a run folder. Name a run, or one of its folds or its ensemble.")
    whole = absolute(path)
    system.name = f"{whole.parent.name}/{whole.name}" if run_around(whole) else whole.name
    return system


def _run(path: Path, seeds: list[Run], asked: list[int]) -> System:
    def folds_of(run: Run, numbers: list[int]) -> list[FoldFolder]:
        return [member.fold(number) for member in run.members() for number in numbers]

    run, info = seeds[0], seeds[0].info()
    numbers = [number for number in asked if all(fold.finished for fold in folds_of(run, [number]))]
    if not numbers:
        raise UserError(f"{path} has no finished fold yet. `asc-dist status` shows how far it is.")
    members = [[member.fold(number) for number in numbers] for member in run.members()]
    system = System(path, members[0][0].origin(), description=info["description"])
    system.published = published_for(run, folds_of(run, numbers))
    system.members, system.models = members, [folds[0].path / MODEL for folds in members]
    ready = {seed: folds_of(seed, numbers) for seed in seeds if all(f.finished for f in folds_of(seed, numbers))}
    unfinished = [f"fold {number}" for number in asked if number not in numbers]
    if unfinished := unfinished + [seed.path.name for seed in seeds if seed not in ready]:
        system.notes.append(f"Unfinished, and left out: {listing(unfinished)}.")
    system.runs = [seed for seed in ready if _settings(ready[seed]) == _settings(ready[run])]
    if strangers := [seed.path.name for seed in ready if seed not in system.runs]:
        system.notes.append(f"Trained with other settings, and left out: {listing(strangers)}.")
    system.outputs[SOFTMAX] = [_softmax(system, ready[seed], info["combine"]) for seed in system.runs]
    return system


def _settings(folds: list[FoldFolder]) -> list[dict[str, Any]]:
    return [fold.recipe().training_settings() | {"train.seed": None} for fold in folds]


def _add_svms(system: System, run: Run) -> None:
    """They come first, since `predict` uses them."""
    finished = [seed for seed in system.runs if ensemble_folder.finished(seed.ensemble)]
    gathered = [seed for seed in finished if ensemble_folder.info(seed.ensemble)["kernels"]]
    if not (gathered or run.info()["kernels"]):
        return
    abouts = [ensemble_folder.info(seed.ensemble) for seed in gathered]
    folds = sorted(fold.number for member in system.members for fold in member)
    found = [
        Scores.read(seed.ensemble / SCORES)
        for seed, about in zip(gathered, abouts)
        if about["kernels"] == abouts[0]["kernels"] and sorted(member["fold"] for member in about["members"]) == folds
    ]
    is_submission = bool(run.info()["members"])
    if found:
        system.outputs = {SVM: found} | system.outputs
    if 0 < len(found) < len(system.runs):
        system.notes.append(f"Only {len(found)} of its {len(system.runs)} seeds have SVMs.")
    if is_submission and found:
        system.published = stored_with(abouts[0])
    if not found and (is_submission or ensemble_folder.is_ensemble(run.ensemble)):
        command = f"asc-dist ensemble {shlex.quote(str(run.path))}"
        system.notes.append(f"It has no SVMs for these folds, so only its softmax is shown. `{command}` fits them.")


def _ensemble(path: Path) -> System:
    about = ensemble_folder.info(path)
    members = about["members"]
    system = System(path, about, outputs={SVM if about["kernels"] else SOFTMAX: [Scores.read(path / SCORES)]})
    system.description = ensemble_folder.summary(about)
    system.models = [path / member["folder"] / MODEL for member in members if member["fold"] == members[0]["fold"]]
    system.published = stored_with(about)
    system.tests_official_set = ensemble_folder.metrics(path)["scored_on"] == OFFICIAL
    folds = [FoldFolder((path / member["source"]).resolve()) for member in members]
    stamps = [ensemble_folder.describe_member(path, 0, fold)["stamp"] for fold in folds if fold.finished]
    if stamps != [member["stamp"] for member in members]:
        system.notes.append("Its runs have moved or changed, so there are no softmax scores, curves or embeddings.")
        return system
    by_run = defaultdict(list)
    for fold in folds:
        by_run[fold.run].append(fold)
    system.members, system.outputs[SOFTMAX] = list(by_run.values()), [_softmax(system, folds, about["combine"])]
    return system


def _softmax(system: System, folds: list[FoldFolder], how: Combine) -> Scores:
    """For each clip, the combined output of the networks that never trained on its location."""
    return join([_held_out(system, fold) for fold in folds], how)


def _held_out(system: System, fold: FoldFolder) -> Scores:
    """Also notes what else the report needs from the file, so that it is read once."""
    if fold.origin()["fingerprint"] != system.origin["fingerprint"]:
        raise UserError(f"{fold.path} was trained on other data than the rest of {system.path}. Train it again.")
    scores = Scores.read(fold.path / SCORES)
    system.tests_official_set |= scores.tests_official_set
    if fold.metrics()["diverged"]:
        system.notes.append(f"Training diverged in {fold.path}. Try a lower train.learning_rate.")
    devices = {clip.device for clip, tested in zip(scores.clips, scores.is_test) if not tested}
    held_out = scores.select(scores.is_test)
    for number in {clip.fold or 0 for clip in held_out.clips}:
        system.trained_devices.setdefault(number, set()).update(devices)
    system.embedded = system.embedded or held_out
    return held_out
