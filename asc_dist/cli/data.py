"""The commands that bring data in."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def _column(meaning: str) -> Any:
    return Option(help=meaning, metavar="NAME", rich_help_panel="Columns, where the table has other names ('': none)")


def prepare(
    source: Annotated[
        str,
        Argument(
            help="A folder (a published set, classes, or annotated recordings), a label table (CSV, TSV, XLSX, JSONL), "
            "DCASE's archives, or a Hugging Face data set (saved folder, Parquet, hf://OWNER/NAME)."
        ),
    ],
    to: Annotated[Path, Option(metavar="DIR", help="A new folder for the copy, or a copy to update.")],
    audio_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Where a table's files are, if not beside the table.")
    ] = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Take one split of a Hugging Face data set.")] = None,
    config: Annotated[str | None, Option(metavar="NAME", help="Take one config of a Hugging Face data set.")] = None,
    location_pattern: Annotated[
        str | None,
        Option(metavar="REGEX", help="The location is this pattern's group in each file's path ('': infer none)."),
    ] = None,
    class_level: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Which level of folders holds the classes, not counting splits and folds."),
    ] = None,
    clip_seconds: Annotated[
        float | None,
        Option(metavar="N", help="Cut anything longer into clips of N seconds. Default: 10, if over a minute."),
    ] = None,
    background: Annotated[
        str | None, Option(metavar="NAME", help="Give unannotated stretches this class ('': no tag).")
    ] = None,
    corrections: Annotated[
        Path | None, Option(metavar="FILE", help="A report's labels-to-check.csv, filled in. The copy remembers it.")
    ] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Leave out files that are missing or unreadable.")] = False,
    exact_names: Annotated[
        bool, Option("--exact-names", help="Take names such as Park and park as different, instead of refusing them.")
    ] = False,
    file_column: Annotated[str | None, _column("The audio file.")] = None,
    label_column: Annotated[str | None, _column("The class.")] = None,
    tags_column: Annotated[
        str | None, _column("Several classes, as a list; or columns of 1 and 0, as owl,wren.")
    ] = None,
    location_column: Annotated[str | None, _column("Clips that must stay on one side of a fold.")] = None,
    device_column: Annotated[str | None, _column("The recording device.")] = None,
    fold_column: Annotated[str | None, _column("Your own folds.")] = None,
    split_column: Annotated[str | None, _column("Your own train and test lists, which become fold 1.")] = None,
    start_column: Annotated[str | None, _column("Where an annotation starts, in seconds.")] = None,
    end_column: Annotated[str | None, _column("Where it ends.")] = None,
) -> None:
    """Check audio and labels, and make the Hugging Face `datasets` copy that training reads."""
    from asc_dist.cli.show import data as summary
    from asc_dist.data.prepare import prepare

    named = {
        "file": file_column,
        "label": label_column,
        "tags": tags_column,
        "location": location_column,
        "device": device_column,
        "fold": fold_column,
        "split": split_column,
        "start": start_column,
        "end": end_column,
    }
    columns = {role: name for role, name in named.items() if name is not None}
    summary.show(
        prepare(
            source,
            to,
            columns=columns,
            audio_dir=audio_dir,
            split=split,
            config=config,
            location_pattern=location_pattern,
            class_level=class_level,
            clip_seconds=clip_seconds,
            background=background,
            corrections=corrections,
            skip_bad=skip_bad,
            exact_names=exact_names,
        )
    )
    if corrections:
        summary.after_corrections(to, corrections)


def download(
    name: Annotated[str, Argument(help="dcase2020 (27 GB), its unlabelled evaluation set dcase2020-eval, or tau2022.")],
    to: Annotated[Path, Option(metavar="DIR", help="The folder for the archives.")],
    mirror: Annotated[str | None, Option(metavar="URL", help="Another server, with the same file names.")] = None,
    table: Annotated[
        Path | None,
        Option("--archives", metavar="FILE", help="Fetch these instead: a table of filename, url, md5 and bytes."),
    ] = None,
    connections: Annotated[int, Option(min=1, max=16, help="How many archives to fetch at once.")] = 4,
) -> None:
    """Download and verify a data set's archives. Run it again to continue."""
    from asc_dist.data.download import download
    from asc_dist.system.console import out

    paths = download(name, to, mirror=mirror, table=table, connections=connections)
    out.print(f"{len(paths)} verified archives are in {to}. They need no unzipping. Next:", soft_wrap=True)
    out.print(shlex.join(["asc-dist", "prepare", str(paths[0]), "--to", f"data/{name}"]), soft_wrap=True)
