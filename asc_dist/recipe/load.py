"""Finds a recipe and resolves it: `--set` beats the file, which beats what it extends, which beats the defaults."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from asc_dist.errors import UserError, suggestion
from asc_dist.recipe.schema import Recipe, network_keys
from asc_dist.system.files import shipped
from asc_dist.system.settings import read_toml

Table = dict[str, Any]
FOR_BACKBONES = "backbone"  # the defaults are the paper's, which would ruin a pretrained network


class Choices(NamedTuple):
    """What the user decided of a recipe. The rest is as this release ships it."""

    base: str | None  # the shipped recipe that it is, or extends
    keys: list[str]  # dotted: those in the user's own files and overrides


def shipped_recipes() -> dict[str, Path]:
    folder = shipped("recipes")
    paths = [*sorted(folder.glob("*.toml")), *sorted(folder.glob("*/*.toml"))]
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def find(source: Path | str, beside: Path = Path()) -> Path:
    """A file, or else the shipped recipe of that name. `recipes/lcnn.toml` names one outside a checkout too."""
    path = beside / Path(source).expanduser()
    if path.is_file():
        return path
    name, known = Path(source).as_posix().removeprefix("recipes/").removesuffix(".toml"), shipped_recipes()
    if name in known:
        return known[name]
    if path.is_dir():
        raise UserError(f"{source} is a folder, not a recipe. Give a data copy with --data and a run with --out.")
    raise UserError(f"{source} is neither a file nor a shipped recipe. {suggestion(name, known)}")


def load(source: Path | str, overrides: Sequence[str] = ()) -> Recipe:
    """Each override is `section.key=value`."""
    path = find(source)
    return _resolve(path, [_override(text) for text in overrides])


def load_members(source: Path | str, overrides: Sequence[str] = ()) -> dict[str, Recipe]:
    """By name, the recipes that an ensemble's recipe lists. Its own settings, and the overrides, apply to each."""
    path = find(source)
    shared = reduce(_merge, map(_override, overrides), _read(path))
    if shared.get("model", {}).get("name") == "backbone":  # only for the members that have one
        del shared["model"]["name"]
    members: dict[str, Recipe] = {}
    unused = set(shared.get("model", {}))
    for member in load(path, overrides).ensemble.members:
        member_path = find(member, path.parent)
        own = _resolve(member_path, [])
        if own.ensemble.members or member_path.stem in members:
            raise UserError(f"{path}: the member {member} is itself an ensemble, or has another member's name.")
        changes = {name: value for name, value in shared.items() if isinstance(value, dict) and name != "ensemble"}
        changes["model"] = {k: v for k, v in shared.get("model", {}).items() if k in network_keys(own.model.name)}
        unused -= set(changes["model"])
        members[member_path.stem] = _resolve(member_path, [changes])
    if unused:
        raise UserError(f"{path}: no member takes model.{min(unused)}.")
    return members


def choices(source: Path | str, overrides: Sequence[str] = (), member: str | None = None) -> Choices:
    """Of a recipe or, by its name, of one of the members that it lists."""
    path = find(source)
    base, tables = _users_part(path)
    if member is not None:
        listed = (find(each, path.parent) for each in load(path, overrides).ensemble.members)
        base, own = _users_part(next(each for each in listed if each.stem == member))
        tables += own
    return Choices(base, sorted({key for table in [*tables, *map(_override, overrides)] for key in dotted(table)}))


def flatten(source: Path | str, overrides: Sequence[str] = ()) -> Table:
    """The user's files and the overrides as one table, which extends a shipped recipe or none and works anywhere."""
    path = find(source)
    base, tables = _users_part(path)
    table = reduce(_merge, [*reversed(tables), *map(_override, overrides)], Table())
    if members := table.get("ensemble", {}).get("members"):
        names = {file.resolve(): name for name, file in shipped_recipes().items()}
        files = [find(member, path.parent).resolve() for member in members]
        table["ensemble"]["members"] = [names.get(file, str(file)) for file in files]
    sections = {name: section for name, section in table.items() if isinstance(section, dict)}
    return ({"extends": base} if base else {}) | sections


def parse_value(typed: str) -> Any:
    """A value from the command line: TOML, or else text."""
    value: Any = {"True": True, "False": False}.get(typed, typed)
    if typed.startswith("[") and typed.endswith("]"):  # the shell has taken the quotes from [rbf,sigmoid]
        value = [item.strip() for item in typed[1:-1].split(",")]
    with suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {typed}")["value"]
    return value


def dotted(table: Table) -> set[str]:
    return {f"{name}.{key}" for name, section in table.items() if isinstance(section, dict) for key in section}


def dumps(recipe: Recipe) -> str:
    return tomli_w.dumps(recipe.model_dump(exclude_none=True))


def _resolve(path: Path, changes: list[Table]) -> Recipe:
    table = _read(path)
    changed = reduce(_merge, changes, table)
    ensemble = changed.get("ensemble")
    listing_members = isinstance(ensemble, dict) and ensemble.get("members")
    # Members check the model's keys against their own networks.
    source = f"{path}, with its overrides" if changes else path
    recipe = Recipe.parse(changed | {"model": {}} if listing_members else changed, source)
    if recipe.published_accuracy is not None and changes:
        # A published figure belongs to the published settings alone.
        original = Recipe.parse(table, path)
        if _identity(original) != _identity(recipe) or table.get("model") != changed.get("model"):
            return recipe.model_copy(update={"published_accuracy": None})
    return recipe


def _identity(recipe: Recipe) -> Table:
    incidental = {"train.seed": None, "cv.folds": None, "cv.hold_out_official_test": None}
    return recipe.training_settings() | incidental | (recipe.ensemble.model_dump() if recipe.ensemble.members else {})


def _read(path: Path, children: tuple[Path, ...] = ()) -> Table:
    if path.resolve() in children:
        raise UserError(f"{path} extends itself, directly or through others. Rename it, or extend another recipe.")
    table = _merge({}, read_toml(path))
    if (found := _parent(path, table)) is None:
        return table
    table.pop("extends", None)
    inherited = _read(found, (*children, path.resolve()))
    return _merge({k: v for k, v in inherited.items() if k not in ("description", "published_accuracy")}, table)


def _parent(path: Path, table: Table) -> Path | None:
    if (extends := table.get("extends")) is None:
        keys = dotted(table)
        base = shipped_recipes()[FOR_BACKBONES] if "model.backbone" in keys and "ensemble.members" not in keys else path
        return None if base.samefile(path) else base
    if not isinstance(extends, str):
        raise UserError(f'{path}: extends must be one name in quotes, such as "lcnn".')
    found = find(extends.replace("\\", "/"), path.parent)
    # A user's lcnn.toml means the shipped one.
    return shipped_recipes().get(path.stem, path) if found.samefile(path) else found


def _users_part(path: Path | None) -> tuple[str | None, list[Table]]:
    """The first shipped recipe in a chain of `extends`, and the files that come before it."""
    names, tables = {file.resolve(): name for name, file in shipped_recipes().items()}, []
    while path and path.resolve() not in names:
        tables.append(read_toml(path))
        path = _parent(path, tables[-1])
    return names[path.resolve()] if path else None, tables


def _merge(base: Table, changes: Table) -> Table:
    merged = dict(base)
    for key, value in changes.items():
        before = base.get(key)
        if key == "model" and isinstance(value, dict) and "backbone" in value:
            value = {"name": "backbone"} | value
        if isinstance(before, dict) and isinstance(value, dict):
            if key == "model" and value.get("name", before.get("name")) != before.get("name"):
                before = {k: v for k, v in before.items() if k == "start_from"}  # the rest were another network's
            value = _merge(before, value)
        merged[key] = value
    return merged


def _override(text: str) -> Table:
    key, equals, typed = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise UserError(f"--set {text} needs the form section.key=value, such as train.epochs=20.")
    return reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), parse_value(typed))
