"""Carries out a plan on this machine: one fold, or all folds and their ensembles."""

import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from asc_dist.cluster import local
from asc_dist.cluster.launch import Nodes, launch
from asc_dist.cluster.slurm.records import take_over
from asc_dist.engine import hardware
from asc_dist.engine.checks import check_recipe
from asc_dist.engine.distributed import is_main_process
from asc_dist.engine.fold import train_planned
from asc_dist.engine.warm_cache import warm_cache
from asc_dist.ensemble.gather import gather
from asc_dist.errors import Replaced, Stopped, UserError, listing
from asc_dist.recipe.schema import Recipe
from asc_dist.runs.folder import RUNS, FoldFolder, Run
from asc_dist.runs.plan import Plan, make_plan, plan_fold
from asc_dist.system.console import say
from asc_dist.system.files import DEFAULT_DATA
from asc_dist.system.guard import Guard, guarding
from asc_dist.system.locks import check_locks
from asc_dist.workflows.repair import repair


def train_fold(
    recipe: Path | str,
    fold: int = 1,
    *,
    data: Path | str = DEFAULT_DATA,
    out: Path | str | None = None,
    overrides: Sequence[str] = (),
    processes: int = 1,
) -> FoldFolder:
    """Train a fold, continue it, or find it finished. Raises `Stopped`, after saving, if it is asked to stop.

    Every process of `accelerate launch` calls this too.
    """
    check_locks(Path(out or RUNS).expanduser())
    folder = plan_fold(recipe, fold, data, out, overrides)
    repair([folder] if is_main_process() else [])
    take_over([folder], clear=is_main_process())
    launch(folder, processes, Nodes())
    return folder


def cross_validate(
    recipes: Path | str | Sequence[Path | str],
    *,
    data: Path | str = DEFAULT_DATA,
    out: Path | str | None = None,
    overrides: Sequence[str] = (),
    folds: Sequence[int] = (),
    seeds: int = 1,
) -> list[Run]:
    """Train the folds that are missing, then gather. Returns a run for each recipe and seed."""
    plan = make_plan([recipes] if isinstance(recipes, Path | str) else recipes, data, out, overrides, folds, seeds)
    carry_out(plan)
    return plan.gathers


def carry_out(plan: Plan) -> None:
    """A fold that fails holds up no other fold, and no ensemble but its own."""
    check_locks(plan.gathers[0].path)
    for recipe in (recipe for fold, recipe in plan.recipes().items() if not fold.finished):
        check_recipe(recipe, 1, on_gpus=hardware.training_gpus() > 0)
    repair(plan.recipes())
    take_over(unfinished := plan.unfinished())
    plan.write()
    say(f"{len(unfinished)} of {len(plan.recipes())} fold(s) to train.")
    # By all the folds, so that those which are left get as many threads, and so the same weights, as without a stop.
    workers = local.worker_count(plan.recipes().values())
    with ExitStack() as stack:
        guards = [stack.enter_context(guarding(request.run.path)) for request in plan.requests]
        failures, faults = _train_all(unfinished, workers, guards), []
        for run in plan.gathers:
            if failures.keys().isdisjoint(run.member_folds()):
                _check(guards)
                try:
                    gather([run])
                except UserError as error:  # such as a fold that an earlier command left unfinished
                    faults.append(str(error))
    if failures:
        causes = "".join(f"\n  {fold.path}: {cause}" for fold, cause in failures.items())
        faults.append(f"{len(failures)} fold(s) failed. The same command trains those again, and no others.{causes}")
    if faults:
        raise UserError("\n".join(faults))


def attempt_each(folds: Sequence[FoldFolder], work: Callable[[FoldFolder], object]) -> dict[FoldFolder, str]:
    """Returns the cause for each fold that failed. A request to stop ends them all."""
    failures = {}
    for fold in folds:
        try:
            work(fold)
        except (Stopped, Replaced):
            raise
        except (UserError, OSError) as error:
            failures[fold] = str(error)
            say(f"{fold.path} failed: {error}")
        except Exception as error:
            failures[fold] = f"{type(error).__name__}: {error}"
            say(f"{fold.path} failed:\n{traceback.format_exc().rstrip()}")
    return failures


def _train_all(folds: Sequence[FoldFolder], workers: int, guards: list[Guard]) -> dict[FoldFolder, str]:
    """A fold that another command is training is left to it, and waited for."""
    failures: dict[FoldFolder, str] = {}
    waiting = False
    while _check(guards) and (left := [fold for fold in folds if not fold.finished and fold not in failures]):
        if free := [fold for fold in left if not fold.live]:
            failures |= {f: cause for f, cause in _train(free, workers, guards).items() if not (f.live or f.finished)}
        else:
            if not waiting:
                say(f"Waiting for another process that is training {listing(fold.path for fold in left)}.")
            time.sleep(1)
        waiting = not free
    return failures


def _train(folds: Sequence[FoldFolder], workers: int, guards: list[Guard]) -> dict[FoldFolder, str]:
    def wanted(fold: FoldFolder) -> bool:
        return _check(guards) and not fold.live

    # This process must hold no memory on a GPU that a worker needs.
    # A run's folds share their features, unless each builds on a model of its own.
    firsts = {fold.run: fold for fold in reversed(folds)}.values()
    own = [fold for fold in folds if fold in firsts or _builds_on_a_model(fold.recipe())]
    warm_cache(own, taggers=workers == 1 or not hardware.training_gpus())
    if workers > 1:
        return local.train_side_by_side(folds, workers, wanted)
    return attempt_each(folds, lambda fold: train_planned(fold) if wanted(fold) else None)


def _builds_on_a_model(recipe: Recipe) -> bool:
    return bool(recipe.model.tagger or recipe.model.start_from or recipe.train.teacher)


def _check(guards: list[Guard]) -> bool:
    for guard in guards:
        guard.check()
    return True
