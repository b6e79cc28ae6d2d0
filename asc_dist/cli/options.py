"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

RecipeName = Annotated[str, Argument(metavar="RECIPE", help="A TOML file, or a name from `asc-dist recipes`.")]
Data = Annotated[Path, Option(metavar="DIR", help="A data copy, from `asc-dist prepare`.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting, as in train.epochs=20. Repeatable.")
]
Slurm = Annotated[
    str | None, Option(metavar="PROFILE", help="Queue it all on SLURM: a TOML file, or a name from `profiles`.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Check it, print what would be done, and do nothing.")]
