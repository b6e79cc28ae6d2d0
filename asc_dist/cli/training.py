"""The commands that train."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from asc_dist.cli.options import Data, Overrides, RecipeName
from asc_dist.system.console import out as stdout
from asc_dist.system.files import DEFAULT_DATA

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
    recipes: Annotated[list[str], Argument(metavar="RECIPE...", help="TOML files, or names from `asc-dist recipes`.")],
    folds: Annotated[
        list[int] | None, Option("--fold", metavar="K", help="Only this fold. Repeatable.", show_default="all")
    ] = None,
    data: Data = DEFAULT_DATA,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The run folder; with several recipes, their parent.", show_default="runs/<recipe>"),
    ] = None,
    overrides: Overrides = None,
    seeds: Annotated[int, Option(min=1, max=100, metavar="N", help="Repeat everything with N seeds.")] = 1,
    slurm: Annotated[
        str | None, Option(metavar="PROFILE", help="Queue it all on SLURM: a TOML file, or a name from `profiles`.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print what would be done, and do nothing.")] = False,
) -> None:
    """Train every fold, then gather each recipe's ensemble. Run it again to continue."""
    from asc_dist.cluster.slurm.profile import load_profile
    from asc_dist.cluster.slurm.submit import Submitter
    from asc_dist.runs.plan import make_plan

    profile = load_profile(slurm) if slurm is not None else None
    plan = make_plan(recipes, data, out, overrides or (), folds or (), seeds)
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
        from asc_dist.cli.show.scores import show_ensemble
        from asc_dist.workflows.crossval import carry_out

        carry_out(plan)
        for run in plan.gathers:
            show_ensemble(run.ensemble)
