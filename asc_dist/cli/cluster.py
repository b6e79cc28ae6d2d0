"""The commands that follow and end jobs, and those that the job scripts run."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from asc_dist.cli import doctor, tune
from asc_dist.cli.options import Data, Overrides
from asc_dist.errors import Stopped, UserError
from asc_dist.system.console import duration, say
from asc_dist.system.console import out as stdout
from asc_dist.system.files import DEFAULT_DATA

if TYPE_CHECKING:
    from asc_dist.cluster.slurm.status import Status

COLOURS = {"done": "green", "running": "cyan", "failed": "red", "requeued": "yellow", "queued": "yellow"}

Tasks = Annotated[Path | None, Option(metavar="FILE", help="The folds that `cv --slurm` listed, instead of a recipe.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder.")]

job = Typer(no_args_is_help=True, help="What the SLURM job scripts run.")
job.command("doctor", hidden=True)(doctor.in_job)
job.command("doctor-node", hidden=True)(doctor.on_node)
job.command("trial")(tune.trial_job)
job.command("summary")(tune.summary_job)


def status(
    runs: Annotated[list[Path] | None, Argument(metavar="[RUN]...", show_default="all in runs/")] = None,
    as_json: Annotated[bool, Option("--json", help="One JSON object a line, for scripts.")] = False,
) -> None:
    """Show each fold's state, progress, time left and score."""
    from asc_dist.cluster.slurm.records import Queue
    from asc_dist.cluster.slurm.status import statuses, study_statuses
    from asc_dist.runs.folder import RUNS, Run
    from asc_dist.runs.resolve import with_parts
    from asc_dist.runs.study import Study, runs_and_studies

    found, studies = runs_and_studies(runs or [RUNS], required=bool(runs))
    if not (found or studies):
        say("There are no runs in runs/. Name a run's folder, or start one with `asc-dist cv RECIPE`.")
    queue, shown = Queue(), list[Run | Study]([*with_parts(found), *studies])
    for run in shown:
        if isinstance(run, Study):
            rows, synthetic = study_statuses(run, queue), run.info().synthetic
        else:
            rows, synthetic = statuses(run, queue), any(f.origin()["synthetic"] for f in run.members()[0].folds()[:1])
        if as_json:
            stdout.file.writelines(json.dumps({"run": str(run.path), **asdict(row)}) + "\n" for row in rows)
            continue
        stdout.print(f"{run.path}{' (synthetic data)' if synthetic else ''}", style="bold", soft_wrap=True)
        for row in sorted(rows, key=lambda row: not (row.name == "ensemble" and row.score)):  # what `predict` uses
            _show(row)


def _show(row: "Status") -> None:
    """Plain lines rather than a table, so that nothing is cut off and paths can be copied."""
    progress = f"{int(100 * row.progress)}%" if row.progress is not None else ""
    left = f"{duration(row.seconds_left)} left" if row.seconds_left else ""
    about = ", ".join(filter(None, [row.score, left, row.job and f"job {row.job}", row.note]))
    stdout.print(f"  {row.name:<8} ", end="", soft_wrap=True)
    stdout.print(row.state, style=COLOURS.get(row.state), end="", soft_wrap=True)
    stdout.print(f"{'':<{11 - len(row.state)}} {progress:>4}  {about}".rstrip(), soft_wrap=True)
    for line in [*row.error, *([f"Log: {row.log}"] if row.log else [])]:
        stdout.print(f"      {line}", soft_wrap=True)


def cancel(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs, studies, or folders of them.")],
) -> None:
    """End a run's jobs, after they have saved. The command that started them continues them."""
    from asc_dist.cluster.slurm.cancel import cancel_runs, cancel_study
    from asc_dist.runs.study import runs_and_studies

    found, studies = runs_and_studies(runs)
    lines = cancel_runs(found) + [line for study in studies for line in cancel_study(study)]
    stdout.print("\n".join(lines) or "Nothing is queued or running there.", soft_wrap=True)


def profiles(
    to: Annotated[Path | None, Option(metavar="DIR", help="Copy them there, with the job scripts, to edit.")] = None,
) -> None:
    """List or copy the shipped SLURM profiles."""
    from asc_dist.cluster.slurm.profile import copy_shipped, load_profile, shipped_profiles

    listed = (f"{name:<15}{load_profile(path).description}" for name, path in shipped_profiles().items())
    for line in copy_shipped(to.expanduser()) if to else listed:
        stdout.print(str(line), soft_wrap=True)


@job.command()
def cache(
    recipes: Annotated[list[str] | None, Argument(metavar="RECIPE...")] = None,
    data: Data = DEFAULT_DATA,
    out: Out = None,
    overrides: Overrides = None,
    tasks: Tasks = None,
) -> None:
    """Compute the features that the folds will need."""
    from asc_dist.cluster.slurm.records import read_tasks
    from asc_dist.engine.warm_cache import warm_cache
    from asc_dist.runs.plan import make_plan
    from asc_dist.workflows.crossval import attempt_each

    if tasks:
        folds = read_tasks(tasks)
    else:
        plan = make_plan(_needed(recipes), data, out, overrides or ())
        plan.write()
        folds = plan.unfinished()
    if attempt_each(folds, lambda fold: warm_cache([fold])):
        raise UserError("Some folds can't be trained, as said above.")


@job.command()
def train(
    recipe: Annotated[str | None, Argument(metavar="RECIPE")] = None,
    fold: Annotated[int, Option(envvar="SLURM_ARRAY_TASK_ID", help="With --tasks, its place in that list.")] = 1,
    data: Data = DEFAULT_DATA,
    out: Out = None,
    overrides: Overrides = None,
    processes: Annotated[int, Option(min=1, envvar="SLURM_GPUS_ON_NODE", help="On each node.")] = 1,
    requeues: Annotated[int, Option(min=0, help="How often the job may requeue itself.")] = 30,
    rendezvous: Annotated[str | None, Option(help="The first node's address.", show_default="its host name")] = None,
    tasks: Tasks = None,
) -> None:
    """Train one fold on this job's nodes, and requeue the job if it is interrupted."""
    from asc_dist.cluster.slurm.records import read_tasks
    from asc_dist.cluster.slurm.task import supervise

    if tasks:
        folder = read_tasks(tasks)[fold]
    else:
        from asc_dist.runs.plan import plan_fold

        folder = plan_fold(_needed([recipe] if recipe else None)[0], fold, data, out, overrides or ())
    supervise(folder, processes, requeues, rendezvous)


@job.command()
def gather(run: Path) -> None:
    """Make one run's ensemble. Each further seed has a job of its own."""
    from asc_dist.cli.show.scores import show_ensemble
    from asc_dist.cluster.slurm.records import gathered
    from asc_dist.ensemble.gather import gather
    from asc_dist.runs.resolve import open_run

    show_ensemble(gather([open_run(run)]))
    gathered(open_run(run))


@job.command()
def node(fold: Path, processes: int = 1, nodes: int = 1, address: str = "127.0.0.1", port: int = 0) -> None:
    """Be one machine's part in training a fold that is already planned."""
    from asc_dist.cluster.launch import Nodes, launch
    from asc_dist.runs.folder import FoldFolder

    try:
        launch(FoldFolder(fold), processes, Nodes.of_job(nodes, address, port))
    except Stopped as stop:  # any other status would have srun kill the other nodes' tasks
        say(f"Stopped: {stop}")


def _needed(recipes: list[str] | None) -> list[str]:
    if not recipes:
        raise UserError("Name a recipe after the script, as in: sbatch --array=1-4 train.sbatch lcnn")
    return recipes
