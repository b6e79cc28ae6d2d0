"""Tables in the terminal and one self-contained page, for one run or a comparison of several."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from asc_dist.data.corrections import TABLE
from asc_dist.errors import UserError
from asc_dist.report import for_print, page, review, terminal
from asc_dist.report.comparison import compare
from asc_dist.report.contents import contents
from asc_dist.report.drawing import draw_charts
from asc_dist.report.suspects import to_check
from asc_dist.report.systems import named_by
from asc_dist.runs.resolve import identify
from asc_dist.system.console import out, progress
from asc_dist.system.editable import write_unless_edited
from asc_dist.system.files import write_bytes


def report(
    paths: Sequence[Path],
    to: Path | None = None,
    *,
    baseline: Path | None = None,
    export: Path | None = None,
    audio: bool = True,
    trust_code: bool = False,
) -> Path:
    """Print the tables and write the page, whose path is returned. Each path is a run, a fold, an ensemble or a group.

    The others are compared with `baseline`, or else with the first. `export` is a folder for LaTeX, CSV and PDF files.
    A single run gets labels-to-check.csv beside its page, which plays its worst mistakes unless `audio` is off.
    """
    named = [Path(path).expanduser() for path in (*([baseline] if baseline else []), *paths)]
    unique: dict[Path, Path] = {}
    for path in (path for each in named for path in named_by(each)):
        unique.setdefault(path.resolve(), path)
    if not unique:
        raise UserError("Name at least one run, such as runs/lcnn.")
    if (export := export and Path(export).expanduser()) and export.is_file():
        raise UserError(f"--export {export} is a file. Name a folder.")
    runs = list(unique.values())
    group = next((path for path in named if len(runs) > 1 and identify(path) is None), None)
    to = _destination(group or runs[0], to, "report.html" if len(runs) == 1 else "comparison.html")
    with progress("Computing intervals"):
        comparison, playlist, lines = compare(runs), None, [f"Report: {to}"]
    if len(runs) == 1:
        system = comparison.baseline.system
        with progress("Finding the clips to check"):
            suspects = review.suspects_of(system)
            table = write_unless_edited(to.with_name(TABLE), to_check(suspects))
            playlist = review.playlist(system, suspects, table, audio)
        lines[:0] = [
            f"Labels to check: {table}",
            "  Fill in the wrong ones, then repeat your `asc-dist prepare` command with:",
            f"  --corrections {shlex.quote(str(table))}",
        ]
    with progress("Making the tables"):
        document = contents(comparison, trust_code, playlist)
    if document.clips_held:
        lines.insert(-1, f"The page holds the sound of {document.clips_held} clip(s). --no-audio leaves it out.")
    drawn = draw_charts(document)
    write_bytes(to, page.render(document, drawn).encode())  # first, since `| head` ends the command
    if export:
        lines.insert(-1, f"Tables and figures: {len(for_print.export(document, drawn, export))} files in {export}")
    terminal.show(document)
    for line in lines:
        out.print(line, soft_wrap=True)
    return to


def _destination(home: Path, to: Path | None, name: str) -> Path:
    to = home if to is None else Path(to).expanduser()
    if to.is_dir() or to == home:
        return to / name
    if to.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The report is a web page, so --to {to} must end in .html or be an existing folder.")
    return to
