"""The commands that list, show, copy and check recipes."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

from asc_dist.cli.options import Overrides, RecipeName
from asc_dist.errors import UserError
from asc_dist.system.console import out

if TYPE_CHECKING:
    from asc_dist.recipe.schema import Recipe

app = Typer()


@app.callback(invoke_without_command=True)
def recipes(context: Context) -> None:
    """List the shipped recipes, or show, copy or check one."""
    if context.invoked_subcommand:
        return
    from rich import box
    from rich.table import Table

    from asc_dist.recipe.shipped import summaries

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("recipe", no_wrap=True)
    table.add_column("published", justify="right")
    table.add_column("description")
    for name, published, description in summaries():
        table.add_row(name, "" if published is None else f"{published:.1f}", description)
    out.print(table)
    out.print("\nPublished: the papers' accuracy (%) on DCASE2020's official test set.")
    out.print("Train one with `asc-dist cv NAME`, or edit one after `asc-dist recipes copy NAME`.", soft_wrap=True)


@app.command()
def show(
    recipe: RecipeName,
    full: Annotated[bool, Option("--full", help="Every setting, inherited or default. --set implies it.")] = False,
    overrides: Overrides = None,
) -> None:
    """Print a recipe."""
    from asc_dist.recipe.load import dumps, find, load

    resolved = load(recipe, overrides or ())
    text = dumps(resolved) if full or overrides else find(recipe).read_text(encoding="utf-8-sig")
    out.print(text, end="", soft_wrap=True)


@app.command()
def copy(
    name: Annotated[str, Argument(help="A name from `asc-dist recipes`.")],
    to: Annotated[Path, Argument(help="A new .toml file, or a folder.", show_default="here")] = Path(),
) -> None:
    """Copy a shipped recipe, to edit it. Nothing is overwritten."""
    from asc_dist.recipe.shipped import copy_recipe

    path = copy_recipe(name, to)
    out.print(f"Edit {path}, then: {shlex.join(['asc-dist', 'cv', str(path)])}", soft_wrap=True)


@app.command()
def check(
    recipes: Annotated[list[str], Argument(metavar="RECIPE...", help="TOML files, or names from `asc-dist recipes`.")],
    overrides: Overrides = None,
    classes: Annotated[int, Option(min=1, max=100_000, metavar="N", help="Count the size for N classes.")] = 10,
) -> None:
    """Check the settings of recipes, and of those that they extend or list, and each network against its budget."""
    from asc_dist.recipe.load import load, load_members

    faults = []
    for recipe in recipes:
        try:
            settings = load(recipe, overrides or ())
            systems = load_members(recipe, overrides or ()) if settings.ensemble.members else {recipe: settings}
            sizes = [line for name, system in systems.items() if (line := _size(name, system, classes))]
        except UserError as error:
            faults.append(str(error))
        else:
            out.print(f"{recipe}: the settings are valid.", *sizes, sep="\n", soft_wrap=True)
    if faults:
        raise UserError("\n".join(faults))


def _size(name: str, recipe: "Recipe", classes: int) -> str | None:
    """A download, or a user's code, is only worth it where there is a budget to hold."""
    model = recipe.model
    if (model.backbone or model.tagger or model.is_users_own) and not recipe.budget.model_dump(exclude_none=True):
        return None
    from asc_dist.models.complexity import check_budget

    try:
        size = check_budget(recipe.budget, model, recipe.features, classes)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    return (
        f"  {model.name} with {classes:,} classes: {size.parameters:,} parameters, {size.bytes:,} bytes in 16 bits, "
        f"{size.multiply_adds_per_second:,} multiply-adds a second."
    )
