"""From what a user names, runs or a recipe, to the ensembles to gather."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from asc_dist.ensemble.gather import check_folds, check_kernels, gather
from asc_dist.errors import UserError, listing
from asc_dist.recipe import stored
from asc_dist.recipe.load import choices, find, load, load_members
from asc_dist.runs.folder import RUNS, Run
from asc_dist.runs.plan import name_of
from asc_dist.runs.resolve import find_runs, open_run


def gather_runs(names: Sequence[Path | str], out: Path | None = None, kernels: Sequence[str] = ()) -> list[Path]:
    """Several runs make one ensemble. A single run, or a recipe's, makes one for each of its seeds."""
    check_kernels(kernels)
    if len(names) > 1:
        return [gather([open_run(name) for name in names], out, kernels)]
    if not names:
        run = _only_run()
    elif _is_recipe(names[0]):
        run, kernels = _run_of(names[0]), kernels or load(names[0]).ensemble.kernels
    else:
        run = open_run(names[0])
    return [gather([seed], out and out / seed.path.relative_to(run.path), kernels) for seed in run.seeds()]


def _only_run() -> Run:
    if not (runs := find_runs()):
        raise UserError(f"There is no run under {RUNS}/. Name a run folder, or make one with `asc-dist cv RECIPE`.")
    if len(runs) > 1:
        paths = [str(run.path) for run in runs]
        raise UserError(
            f"There are several runs: {listing(paths, 50)}. Name one, as in "
            f"`asc-dist ensemble {shlex.quote(paths[0])}`, or several to gather them into one ensemble."
        )
    return runs[0]


def _is_recipe(name: Path | str) -> bool:
    if Run(Path(name)).exists:
        return False
    try:
        return find(name).suffix == ".toml"
    except UserError:
        if Path(name).suffix == ".toml":
            raise
        return False


def _run_of(source: Path | str) -> Run:
    """The recipe's run under runs/. That of an ensemble's recipe is made here, from its members' runs."""
    recipe, run = load(source), Run(RUNS / name_of(source))
    if run.exists:
        return run
    settings = load_members(source) if recipe.ensemble.members else {}
    members = [Run(RUNS / name) for name in settings]
    if absent := [each.path for each in members or [run] if not each.exists]:
        raise UserError(
            f"There is no run in {listing(absent)}. Train what is missing with "
            f"`asc-dist cv {shlex.quote(str(source))}`, or name the run folders to gather."
        )
    numbers = sorted({fold.number for member in members for fold in member.member_folds()})
    check_folds([member.fold(number) for member in members for number in numbers], members)
    firsts = [member.fold(numbers[0]) for member in members]
    asked = [
        stored.continued(own, choices(source, member=name), fold.recipe(), fold.choices())
        for fold, (name, own) in zip(firsts, settings.items())
    ]
    if [fold.recipe().training_settings() for fold in firsts] != [own.training_settings() for own in asked]:
        recipe = recipe.model_copy(update={"published_accuracy": None})
    run.register(name_of(source), recipe, numbers, firsts[0].origin(), members)
    return run
