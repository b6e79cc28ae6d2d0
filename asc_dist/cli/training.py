"""The commands that train."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from asc_dist.cli.options import Data, DryRun, Overrides, RecipeName, Slurm
from asc_dist.system.console import out as stdout
from asc_dist.system.files import DEFAULT_DATA

if TYPE_CHECKING:
    from asc_dist.runs.plan import Plan

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A finished run's folder.")]
Seeds = Annotated[int, Option(min=1, max=100, metavar="N", help="Repeat everything with N seeds.")]
Fold = Annotated[int, Option(metavar="K", help="The fold to train.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder.", show_default="runs/<recipe>")]


def train(
    recipe: RecipeName,
    fold: Fold = 1,
    data: Data = DEFAULT_DATA,
    out: Out = None,
    overrides: Overrides = None,
    processes: Annotated[int, Option(min=1, metavar="N", help="Share each batch among N GPUs or CPU processes.")] = 1,
) -> None:
    """Train one fold. Run it again to continue."""
    from asc_dist.cli.show.scores import show_fold
    from asc_dist.workflows.crossval import train_fold

    show_fold(train_fold(recipe, fold, data=data, out=out, overrides=overrides or (), processes=processes))


def launched(
    recipe: RecipeName, fold: Fold = 1, data: Data = DEFAULT_DATA, out: Out = None, overrides: Overrides = None
) -> None:
    """Train one fold, as one of the processes that `accelerate launch` started."""
    from asc_dist.cli.show.scores import show_fold
    from asc_dist.engine.distributed import ignore_launchers_one_thread, is_main_process
    from asc_dist.workflows.crossval import train_fold

    ignore_launchers_one_thread()
    folder = train_fold(recipe, fold, data=data, out=out, overrides=overrides or ())
    if is_main_process():
        show_fold(folder)


def cv(
    recipes: Annotated[
        list[str], Argument(metavar="RECIPE...", help="TOML files, names from `asc-dist recipes`, or 'ablation/*'.")
    ],
    folds: Annotated[
        list[int] | None, Option("--fold", metavar="K", help="Only this fold. Repeatable.", show_default="all")
    ] = None,
    data: Data = DEFAULT_DATA,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The run folder; with several recipes, their parent.", show_default="runs/<recipe>"),
    ] = None,
    overrides: Overrides = None,
    seeds: Seeds = 1,
    slurm: Slurm = None,
    dry_run: DryRun = False,
) -> None:
    """Train every fold, then gather each recipe's ensemble. Run it again to continue."""
    from asc_dist.runs.plan import make_plan

    _start(lambda: make_plan(recipes, data, out, overrides or (), folds or (), seeds), slurm, dry_run)


def final(run: RunFolder, slurm: Slurm = None) -> None:
    """After cross-validation, train one model on all the data, in RUN/final."""
    from asc_dist.workflows.derived import plan_final

    _start(lambda: plan_final(run), slurm)


def extend(
    run: RunFolder,
    epochs: Annotated[int, Option(min=1, metavar="N", help="How many more epochs.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="The new run's folder.", show_default="RUN-plusN")] = None,
    slurm: Slurm = None,
) -> None:
    """Go on training a finished run, as a new run."""
    from asc_dist.workflows.derived import plan_extension

    _start(lambda: plan_extension(run, epochs, out), slurm)


def curve(
    recipe: RecipeName,
    data: Data = DEFAULT_DATA,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The runs' parent.", show_default="runs/<recipe>-curve")
    ] = None,
    overrides: Overrides = None,
    shares: Annotated[
        list[float] | None,
        Option("--share", metavar="P", help="Of the training data. Repeatable.", show_default="0.25, 0.5 and 1"),
    ] = None,
    seeds: Seeds = 1,
    slurm: Slurm = None,
) -> None:
    """Train on growing shares of the data, to see whether recording more would help."""
    from asc_dist.workflows.derived import SHARES, plan_curve

    plan = _start(lambda: plan_curve(recipe, data, out, overrides or (), shares or SHARES, seeds), slurm, show=False)
    parent = plan.gathers[0].path.parent
    if slurm is not None:
        stdout.print(f"Then draw the curve with: {shlex.join(['asc-dist', 'report', str(parent)])}", soft_wrap=True)
    else:
        from asc_dist.report import report

        report([run.path for run in plan.named], parent)


def _start(make: "Callable[[], Plan]", slurm: str | None, dry_run: bool = False, *, show: bool = True) -> "Plan":
    """Carry out a plan here, or queue it."""
    from asc_dist.cluster.slurm.profile import load_profile
    from asc_dist.cluster.slurm.submit import Submitter

    profile = load_profile(slurm) if slurm is not None else None
    plan = make()
    if profile:
        if not dry_run and len(plan.unfinished()) < len(plan.recipes()):
            from asc_dist.workflows.repair import repair  # it imports torch

            repair(plan.recipes())
        submitter = Submitter(plan, profile)
        lines = submitter.describe() if dry_run else submitter.send()
        stdout.file.writelines(f"{line}\n" for line in lines)
    elif dry_run:
        stdout.file.writelines(f"{line}\n" for line in plan.describe())
    else:
        from asc_dist.cli.show.advice import show_advice
        from asc_dist.cli.show.scores import show_ensemble
        from asc_dist.workflows.crossval import carry_out

        carry_out(plan)
        if show:
            for run in plan.gathers:
                show_ensemble(run.ensemble)
            show_advice(plan)
    return plan
