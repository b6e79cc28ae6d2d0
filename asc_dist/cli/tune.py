"""The command that searches for settings, and those that its jobs run."""

from pathlib import Path
from typing import Annotated

from typer import Option

from asc_dist.cli.options import Data, DryRun, Overrides, RecipeName, Slurm
from asc_dist.system.console import out as stdout
from asc_dist.system.files import DEFAULT_DATA


def tune(
    recipe: RecipeName,
    tries: Annotated[
        list[str] | None,
        Option("--try", metavar="KEY=VALUES", help="A list, KEY=A,B,C, or a range, KEY=LOW:HIGH. Repeatable."),
    ] = None,
    trials: Annotated[
        int | None, Option(min=1, max=10_000, metavar="N", help="Raise it to extend a study.", show_default="20")
    ] = None,
    data: Data = DEFAULT_DATA,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The study's folder.", show_default="runs/<recipe>-tune")
    ] = None,
    overrides: Overrides = None,
    prune: Annotated[bool, Option(help="Stop poor trials early.")] = True,
    slurm: Slurm = None,
    dry_run: DryRun = False,
) -> None:
    """Search for the best settings, on validation clips only. Run it again to continue."""
    from asc_dist.cluster.slurm.profile import load_profile
    from asc_dist.workflows.tune.request import request_study

    profile = load_profile(slurm) if slurm is not None else None
    request = request_study(recipe, tries or (), trials, data, out, overrides or (), prune)
    if profile:
        from asc_dist.workflows.tune.slurm import submit_study

        if lines := submit_study(request, profile, dry_run=dry_run):
            stdout.file.writelines(f"{line}\n" for line in lines)
        else:
            summary_job(request.study.path)
    elif dry_run:
        from asc_dist.runs.study import SETTLED

        for trial in map(request.study.trial, range(1, request.info.trials + 1)):
            stdout.print(f"{'skip (finished)' if trial.state in SETTLED else 'train'} {trial.path}", soft_wrap=True)
    else:
        from asc_dist.workflows.tune.local import run_study

        stdout.print(run_study(request).text, soft_wrap=True)


def trial_job(
    study: Path,
    number: Annotated[int, Option(min=1, envvar="SLURM_ARRAY_TASK_ID")],
    processes: int = 1,
    requeues: int = 30,
    rendezvous: str | None = None,
) -> None:
    """Choose one trial's settings, and train it as `job train` does."""
    from asc_dist.runs.study import Study
    from asc_dist.workflows.tune.slurm import run_task

    run_task(Study(study), number, processes, requeues, rendezvous)


def summary_job(study: Path) -> None:
    """Write a study's best.toml, table and plot from the trials that have ended."""
    from asc_dist.runs.study import Study
    from asc_dist.workflows.tune.summary import summarise

    stdout.print(summarise(Study(study)).text, soft_wrap=True)
