"""The `asc-dist` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import sys
from typing import Annotated, Any

from typer import Exit, Option, Typer

from asc_dist.cli import cluster, data, demo, doctor, ensemble, export, inference, recipes, report, training, tune
from asc_dist.errors import Stopped, UserError
from asc_dist.system.allocator import keeping_freed_memory
from asc_dist.system.console import out, say
from asc_dist.system.signals import interrupted_quietly

STOPPED = 75  # EX_TEMPFAIL: try again, and it continues

app = Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False)
PANELS: dict[str, list[Any]] = {
    "Start here": [demo.demo, doctor.doctor],
    "Data": [data.download, data.prepare],
    "Train": [training.train, training.cv, ensemble.ensemble, training.final],
    "Experiment": [tune.tune, training.extend, training.curve],
    "Jobs": [cluster.status, cluster.cancel, cluster.profiles],
    "Results": [report.report],
    "Use": [inference.predict, inference.evaluate, export.export, inference.submission],
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(recipes.app, name="recipes", rich_help_panel="Train")
app.add_typer(cluster.job, name="job", rich_help_panel="Jobs")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        out.print(f"asc-dist {version('asc-dist')}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Train acoustic scene classifiers on one machine or a SLURM cluster. New here? Run `asc-dist demo`."""


def main(typer: Typer = app) -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    atexit.register(gc.freeze)  # or Python takes every module apart as it ends, which is 0.6 s with torch
    try:
        with keeping_freed_memory(), interrupted_quietly():
            typer()
    except Stopped as stop:
        say(f"Stopped: {stop}")
        sys.exit(STOPPED)
    except UserError as error:
        say(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        sys.exit(1)


def launched() -> None:
    """`accelerate launch -m asc_dist.train`."""
    typer = Typer(pretty_exceptions_enable=False, add_completion=False)
    typer.command()(training.launched)
    main(typer)
