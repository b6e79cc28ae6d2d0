"""Reads a run, a fold or an ensemble into what a report needs of it."""

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.ensemble.combine import join
from asc_dist.errors import UserError, listing
from asc_dist.recipe.schema import Combine
from asc_dist.runs.folder import FINAL, MODEL, SCORES, VALIDATION, FoldFolder, Run
from asc_dist.runs.published import Published, published_for, stored_with
from asc_dist.runs.resolve import EnsembleFolder, absolute, find_runs, identify, model_for_fold, resolve, run_around
from asc_dist.scoring.figures import ESTIMATE, OFFICIAL, SOFTMAX, SVM, VALIDATION_CLIPS
from asc_dist.scoring.scores import Scores
from asc_dist.system.console import say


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
    is_trial: bool = False  # its held-out clips are validation clips
    validation: dict[int | None, list[Scores]] = field(default_factory=dict)  # by fold, None for all; for each seed
    threshold: float | dict[str, float] | None = None  # if its first output is calibrated; for tags, each one's
    titles: dict[int, str] = field(default_factory=dict)  # of the folds
    training_clips: list[int] = field(default_factory=list)  # of each network of each seed
    settings: dict[str, Any] = field(default_factory=dict)  # by dotted key: those that all its members share
    notes: list[str] = field(default_factory=list)

    @property
    def output(self) -> str:
        return next(iter(self.outputs))

    @property
    def seeds(self) -> list[Scores]:
        return self.outputs[self.output]

    @property
    def data(self) -> Path | None:
        """Where the data copy was when it trained."""
        return Path(self.members[0][0].origin()["data"]) if self.members else None


def named_by(path: Path) -> list[Path]:
    """What to report on: for a folder of runs those that have scores, and for a final model the run that it is from."""
    if identify(path) is None and (runs := sorted(find_runs(path), key=lambda run: _natural(run.path))):
        ready = [run.path for run in runs if any(fold.finished for fold in run.member_folds())]
        if ready and (rest := [run.path for run in runs if run.path not in ready]):
            say(f"Unfinished, and left out: {listing(rest)}.")
        return ready or [runs[0].path]
    for folder in (path, run.path) if (run := run_around(path)) else (path,):
        if absolute(folder).name == FINAL and Run(folder).exists and (parent := run_around(folder)):
            say(f"{path} trained on every clip, so this reports on its cross-validation, {parent.path}.")
            return [parent.path]
    return [path]


def _natural(path: Path) -> list[str]:
    """So that trial2 comes before trial10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def read_system(path: Path) -> System:
    match resolve(path):
        case EnsembleFolder():
            system = _ensemble(path)
        case FoldFolder() as fold:
            system = _run(path, [fold.run], [fold.number])
        case Run() as run if _is_final(run.member_folds()):
            system = _ensemble(run.ensemble)
        case Run() as run:
            system = _run(path, run.seeds(), sorted({fold.number for fold in run.member_folds()}))
            _add_ensembles(system, run)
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
    if _is_final(members[0]):
        raise UserError(f"{path} trained on every clip, so it has no scores of its own. Name its run instead.")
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
    _describe(system, [ready[seed] for seed in system.runs], info["combine"])
    return system


def _is_final(folds: list[FoldFolder]) -> bool:
    return bool(folds) and folds[0].finished and folds[0].recipe().cv.purpose == "final"


def _describe(system: System, seeds: list[list[FoldFolder]], how: Combine) -> None:
    """Its settings, its folds' titles and any validation scores."""
    recipe = seeds[0][0].recipe()
    system.is_trial, system.titles = recipe.cv.purpose == "trial", {fold.number: fold.title for fold in seeds[0]}
    system.settings["ensemble.members"] = [own[0].run.info()["name"] for own in system.members if system.members[1:]]
    first, *others = (_whole_training(folds[0]) for folds in system.members)
    system.settings |= {key: own for key, own in first.items() if all(other[key] == own for other in others)}
    if all((fold.path / VALIDATION).is_file() for folds in seeds for fold in folds):
        parts = [[(fold.number, Scores.read(fold.path / VALIDATION)) for fold in folds] for folds in seeds]
        for number in (None, *system.titles):
            system.validation[number] = [join([part for n, part in own if number in (None, n)], how) for own in parts]


def _whole_training(fold: FoldFolder) -> dict[str, Any]:
    return fold.recipe().training_settings() | {"earlier epochs": sum(each.epochs() for each in history(fold)[:-1])}


def history(fold: FoldFolder) -> list[FoldFolder]:
    """The folds on the same data whose training it continues, as after `extend`, and then itself."""
    folds, data = [fold], fold.origin()["fingerprint"]
    while (start := folds[0].recipe().model.start_from) and (target := identify(Path(start).expanduser())):
        parent = identify(model_for_fold(target, fold.number).parent)
        if not isinstance(parent, FoldFolder) or parent in folds or parent.origin()["fingerprint"] != data:
            break
        folds.insert(0, parent)
    return folds


def _take_ensemble(system: System, about: dict[str, Any], seeds: list[Scores]) -> None:
    """Its scores come first, since `predict` uses it. Without SVMs they are the softmax, calibrated."""
    output, threshold = SVM if about["kernels"] else SOFTMAX, about["threshold"]
    system.outputs = {output: seeds} | {name: own for name, own in system.outputs.items() if name != output}
    system.threshold = dict(zip(about["classes"], threshold)) if isinstance(threshold, list) else threshold
    system.settings |= {f"ensemble.{key}": about[key] for key in ("kernels", "combine")}


def _settings(folds: list[FoldFolder]) -> list[dict[str, Any]]:
    return [fold.recipe().training_settings() | {"train.seed": None} for fold in folds]


def _add_ensembles(system: System, run: Run) -> None:
    """Those of its seeds that were gathered from just the folds that are reported."""
    folds = sorted(fold.number for member in system.members for fold in member)
    paths = [seed.ensemble for seed in system.runs if ensemble_folder.finished(seed.ensemble)]
    abouts = {path: ensemble_folder.info(path) for path in paths}
    abouts = {path: own for path, own in abouts.items() if sorted(each["fold"] for each in own["members"]) == folds}
    about = next((own for own in abouts.values() if own["kernels"]), None) or next(iter(abouts.values()), {})
    found = [path for path, own in abouts.items() if own["kernels"] == about["kernels"]]
    has_svms, is_submission = bool(about.get("kernels")), bool(run.info()["members"])
    if has_svms or len(found) == len(system.runs):  # a calibration alone is not worth losing a seed for
        _take_ensemble(system, about, [Scores.read(path / SCORES) for path in found])
    if has_svms and len(found) < len(system.runs):
        system.notes.append(f"Only {len(found)} of its {len(system.runs)} seeds have SVMs.")
    if is_submission and has_svms:
        system.published = stored_with(about)
    wants_svms = run.info()["kernels"] and not system.seeds[0].multi_label
    if wants_svms and not has_svms and (is_submission or ensemble_folder.is_ensemble(run.ensemble)):
        command = f"asc-dist ensemble {shlex.quote(str(run.path))}"
        system.notes.append(f"It has no SVMs for these folds, so only its softmax is shown. `{command}` fits them.")


def _ensemble(path: Path) -> System:
    about = ensemble_folder.info(path)
    members = about["members"]
    system, figures = System(path, about), ensemble_folder.metrics(path)
    _take_ensemble(system, about, [Scores.read(path / SCORES)])
    system.description = ensemble_folder.summary(about)
    system.models = [path / member["folder"] / MODEL for member in members if member["fold"] == members[0]["fold"]]
    system.published = stored_with(about)
    system.tests_official_set, system.is_trial = (figures["scored_on"] == on for on in (OFFICIAL, VALIDATION_CLIPS))
    system.titles = {int(number): own["title"] for number, own in figures["folds"].items() if "title" in own}
    if figures["scored_on"] == ESTIMATE:
        system.notes.append("It trained on every clip, so these are the scores of its cross-validation.")
        return system
    folds = [FoldFolder((path / member["source"]).resolve()) for member in members]
    stamps = [ensemble_folder.describe_member(path, 0, fold)["stamp"] for fold in folds if fold.finished]
    if stamps != [member["stamp"] for member in members]:
        system.notes.append("Its runs have moved or changed, so there are no softmax scores, curves or embeddings.")
        return system
    by_run = defaultdict(list)
    for fold in folds:
        by_run[fold.run].append(fold)
    system.members = list(by_run.values())
    system.outputs.setdefault(SOFTMAX, [_softmax(system, folds, about["combine"])])
    _describe(system, [folds], about["combine"])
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
    held_out, figures = scores.select(scores.is_test), fold.metrics()
    if figures["diverged"]:
        system.notes.append(f"Training diverged in {fold.path}. Try a lower train.learning_rate.")
    devices = {clip.device for clip, tested in zip(scores.clips, scores.is_test) if not tested}
    system.training_clips.append(
        len(scores.clips) - len(held_out.clips) - figures.get("validation", {"clips": 0})["clips"]
    )
    for number in {clip.fold or 0 for clip in held_out.clips}:
        system.trained_devices.setdefault(number, set()).update(devices)
    system.embedded = system.embedded or held_out
    return held_out
