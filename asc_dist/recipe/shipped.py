"""The shipped recipes as a user meets them: listed, and copied to be edited."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from asc_dist.errors import UserError, suggestion
from asc_dist.recipe.load import find, shipped_recipes
from asc_dist.system.settings import read_toml


class RecipeSummary(NamedTuple):
    name: str
    published_accuracy: float | None
    description: str


def summaries() -> list[RecipeSummary]:
    tables = {name: read_toml(path) for name, path in shipped_recipes().items()}
    return [
        RecipeSummary(name, own.get("published_accuracy"), own.get("description", "")) for name, own in tables.items()
    ]


def copy_recipe(name: str, to: Path) -> Path:
    """`to` is a new .toml file, or a folder. The copy keeps its comments, and its settings wherever it lies."""
    known, name, to = shipped_recipes(), name.removeprefix("recipes/").removesuffix(".toml"), to.expanduser()
    if name not in known:
        raise UserError(f"{name} is not a shipped recipe. {suggestion(name, known)}")
    source, names = known[name], {path.resolve(): name for name, path in known.items()}
    to = to if to.suffix == ".toml" and not to.is_dir() else to / source.name
    text = source.read_text(encoding="utf-8")
    # A bare name means the shipped recipe from any folder, even beside a user's own lcnn.toml.
    text = re.sub(r'"([\w./-]+\.toml)"', lambda match: f'"{names[find(match[1], source.parent).resolve()]}"', text)
    # The figure would stay while the settings that it belongs to are edited.
    text = re.sub(r"(?m)^published_accuracy = .*\n", "", text)
    if str(to).isprintable():
        text = text.replace(f"recipes/{name}.toml", shlex.quote(str(to)), 1)
    to.parent.mkdir(parents=True, exist_ok=True)
    try:
        with to.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UserError(f"{to} exists already. Name another file, or delete that one.") from None
    return to
