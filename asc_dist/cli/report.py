"""The command that reports on runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run, fold or ensemble folders, or a folder of runs.")],
    to: Annotated[
        Path | None,
        Option(metavar="FILE", help="The page.", show_default="report.html or comparison.html, in the first run"),
    ] = None,
    baseline: Annotated[
        Path | None, Option(metavar="RUN", help="Compare the others with this run.", show_default="the first")
    ] = None,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Also write every table as LaTeX and CSV, and every figure as PDF.")
    ] = None,
    no_audio: Annotated[bool, Option("--no-audio", help="Leave the worst mistakes' sound out of the page.")] = False,
    trust_code: Annotated[
        bool, Option("--trust-code", help="Import a run's own model class, to count its multiply-adds.")
    ] = False,
) -> None:
    """Print a run's tables and write its page. Several runs are compared on the same clips."""
    from asc_dist.report import report

    report(runs, to, baseline=baseline, export=export, audio=not no_audio, trust_code=trust_code)
