"""The command to try first."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from asc_dist.system.console import out as stdout


def demo(out: Annotated[Path, Option(metavar="DIR", help="The folder for all that it makes.")] = Path("demo")) -> None:
    """Run the whole job on synthetic scenes, in a few minutes and with no network. Run it again to continue."""
    from asc_dist.cli.show.scores import show_ensemble
    from asc_dist.workflows.demo import demo

    made = demo(out)
    show_ensemble(made.ensemble)
    stdout.print(f"Chance is 10%. Open {made.report}, or classify a clip:", soft_wrap=True)
    stdout.print(shlex.join(["asc-dist", "predict", str(made.ensemble), str(made.test_clip)]), soft_wrap=True)
