"""What a path names: a model file, a fold, an ensemble or a run."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from asc_dist.errors import UserError, listing
from asc_dist.runs.folder import ENSEMBLE_FILE, MODEL, RUN_FILE, RUNS, FoldFolder, Run


@dataclass(frozen=True)
class ModelFile:
    path: Path


@dataclass(frozen=True)
class EnsembleFolder:
    path: Path


Target = ModelFile | FoldFolder | EnsembleFolder | Run


def identify(path: Path) -> Target | None:
    if path.is_file():
        return ModelFile(path)
    if (path / ENSEMBLE_FILE).is_file():
        return EnsembleFolder(path)
    if Run(path).exists:
        return Run(path)
    for fold in map(FoldFolder, (path, absolute(path))):  # `.` has neither a name nor a parent
        if re.fullmatch(r"fold\d+", fold.path.name) and fold.recipe_file.is_file() and fold.run.exists:
            return fold
    if (path / MODEL).is_file() and not (path / "config.json").exists():  # with that, it is a Hugging Face model
        return ModelFile(path / MODEL)
    return None


def resolve(path: Path) -> Target:
    if (target := identify(path)) is None:
        raise _no_run(path)
    return target


def open_run(path: Path | str) -> Run:
    if not (run := Run(Path(path))).exists:
        raise _no_run(run.path)
    return run


def runs_at(path: Path) -> list[Run]:
    """The run there, or the runs that a folder holds."""
    return ([] if Run(path).exists else find_runs(path)) or [open_run(path)]


def find_runs(parent: Path = RUNS) -> list[Run]:
    """Those in the folder, then those in its groups, such as `cv RECIPE... --out runs/table3` makes."""
    direct, deeper = ([path.parent for path in sorted(parent.glob(f"{stars}/{RUN_FILE}"))] for stars in ("*", "*/*"))
    return [Run(path) for path in (*direct, *(path for path in deeper if path.parent not in direct))]


def with_parts(runs: list[Run]) -> list[Run]:
    """The runs, their further seeds and their members, each once."""
    parts = (part for run in runs for seed in run.seeds() for part in (*seed.members(), seed))
    return list({part.path.resolve(): part for part in parts}.values())


def run_around(path: Path) -> Run | None:
    """The run that holds this fold, ensemble or seed."""
    run = Run(Path(os.path.normpath(path / "..")))
    return run if run.exists else None


def model_for_fold(target: Target, number: int) -> Path:
    """Where one network's file would be. Of a run, the same fold if it has that, and otherwise its first."""
    if isinstance(target, Run):
        target = next((fold for fold in [target.fold(number), *target.folds()] if fold.recipe_file.exists()), target)
    return target.path if isinstance(target, ModelFile) else target.path / MODEL


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` would lose the name that the user gave a link


def _no_run(path: Path) -> UserError:
    if path.is_dir() and (run := run_around(path)):
        return UserError(f"{path} is part of a run. Name the run itself: {run.path}")
    if Run(RUNS / path).exists:
        return UserError(f"{path} is not a run folder. Did you mean {RUNS / path}?")
    inside = [run.path for run in find_runs(path)]
    hint = f"Name one of the runs in it: {listing(inside)}" if inside else "`asc-dist cv RECIPE` makes one."
    return UserError(f"{path} is not a run folder. {hint}")
