"""The recipe that a run has stored, and which of its differences from today's are the user's doing.

Defaults and shipped recipes change between releases, and a run keeps those that it began with. Runs record which
settings their user chose. Those of 0.1.0 did not, so first_release.json, which never changes, holds what it shipped.
"""

from functools import cache
from pathlib import Path
from typing import Any

from asc_dist.errors import UserError
from asc_dist.recipe.load import Choices, dotted
from asc_dist.recipe.schema import Recipe
from asc_dist.system.files import Damaged, read_json
from asc_dist.system.settings import read_toml

# For each later key whose default changes what is learnt, the value that does what was done without the key.
BEFORE_THEY_EXISTED = {"data.equal_bandwidth": False}


def read(path: Path) -> Recipe:
    """No key takes today's default."""
    defaults = _first_release()["defaults"]
    try:
        table = read_toml(path)
        present = dotted(table)
        if lost := [key for key, value in defaults.items() if value is not None and key not in present]:
            raise UserError(f"it lacks {lost[0]}")
        absent = {key: value for key, value in (defaults | BEFORE_THEY_EXISTED).items() if key not in present}
        return Recipe.parse(_with_values(table, absent), path)
    except UserError as error:
        raise Damaged(path, error, "Restore it from a copy, or from another fold of the run.") from None


def continued(asked: Recipe, now: Choices, stored: Recipe, then: Choices | None) -> Recipe:
    """`asked`, with the stored settings if all that differs is what asc-dist ships."""
    before = stored.training_settings()
    then = then or _choices_in_first_release(before, now.base)
    changed = {key: before[key] for key, value in asked.training_settings().items() if before[key] != value}
    if not changed or then.base != now.base:
        return asked
    shipped = {key: value for key, value in changed.items() if key not in (*then.keys, *now.keys)}
    try:
        return Recipe.parse(_with_values(asked.model_dump(), shipped), "")
    except UserError:  # the user's changes don't fit the stored settings, and are about to be refused
        return asked


def _choices_in_first_release(stored: dict[str, Any], base: str | None) -> Choices:
    """Whatever differs from the recipe as it was shipped."""
    release = _first_release()
    shipped = release["defaults"] | BEFORE_THEY_EXISTED | release["recipes"].get(base, {})
    return Choices(base, [key for key, value in shipped.items() if stored[key] != value])


def _with_values(table: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    changed = dict(table)
    for key, value in values.items():
        section, name = key.split(".")
        changed[section] = changed.get(section, {}) | {name: value}
    return changed


@cache
def _first_release() -> dict[str, Any]:
    return read_json(Path(__file__).with_name("first_release.json"))
