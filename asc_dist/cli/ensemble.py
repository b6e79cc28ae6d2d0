"""The command that gathers an ensemble."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def ensemble(
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="[RUN... | RECIPE]",
            help="Run folders, or a recipe whose runs are under runs/.",
            show_default="the only run under runs/",
        ),
    ] = None,
    kernels: Annotated[
        list[str] | None,
        Option("--kernel", metavar="NAME", help="rbf or sigmoid. Repeatable.", show_default="the recipe's"),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The ensemble's folder.", show_default="RUN/ensemble")
    ] = None,
) -> None:
    """Fit SVMs on the embeddings of finished folds, and combine them into one ensemble."""
    from asc_dist.cli.show.scores import show_ensemble
    from asc_dist.workflows.ensembles import gather_runs

    for folder in gather_runs(names or (), out, kernels or ()):
        show_ensemble(folder)
