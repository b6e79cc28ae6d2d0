"""From recipes to the run folders and folds that they ask for. Everything is checked before anything is written."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asc_dist.data.copy import EARLIER, Copy
from asc_dist.data.split import splits_of
from asc_dist.errors import UserError
from asc_dist.recipe import stored
from asc_dist.recipe.load import Choices, choices, find, load, load_members, shipped_recipes
from asc_dist.recipe.schema import Recipe
from asc_dist.runs.audible import check_audible
from asc_dist.runs.folder import RUNS, FoldFolder, Run
from asc_dist.runs.resolve import identify


@dataclass(frozen=True)
class Request:
    run: Run
    name: str
    recipe: Recipe
    choices: Choices
    folds: dict[int, str]  # each one's title, if it has one
    members: list[Run] = field(default_factory=list)
    origin: dict[str, Any] = field(default_factory=dict)  # more for its folds' origin.json


@dataclass(frozen=True)
class Plan:
    copy: Copy
    requests: list[Request]  # members come before the ensembles that list them
    gathers: list[Run]  # one for each recipe and seed that the user named

    @property
    def named(self) -> list[Run]:
        """Those of `gathers` that are no further seed of another. `.` is its own parent."""
        return [run for run in self.gathers if not run.path.name or Run(run.path.parent) not in self.gathers]

    def recipes(self) -> dict[FoldFolder, Recipe]:
        """Every fold, finished or not, with its settings."""
        trained = (request for request in self.requests if not request.members)
        return {request.run.fold(number): request.recipe for request in trained for number in request.folds}

    def unfinished(self) -> list[FoldFolder]:
        return [fold for fold in self.recipes() if not fold.finished]

    def describe(self) -> list[str]:
        lines = [f"{'skip (finished)' if fold.finished else 'train'} {fold.path}" for fold in self.recipes()]
        return lines + [f"gather {run.ensemble}" for run in self.gathers]

    def write(self) -> None:
        """Store each fold's settings in its folder. From here on the recipe files no longer matter."""
        origin: dict[str, Any] = {
            "data": str(self.copy.path.absolute()),
            "data_name": self.copy.name,
            "synthetic": self.copy.synthetic,
            "fingerprint": self.copy.fingerprint,
        }
        for request in self.requests:
            own = origin | {"choices": request.choices._asdict(), "titles": request.folds} | request.origin
            request.run.register(request.name, request.recipe, list(request.folds), own, request.members)


def is_multi_label(recipe: Recipe, copy: Copy) -> bool:
    """Whether the model gives each class a probability of its own."""
    return copy.multi_label or recipe.model.name == "tagger"


def make_plan(
    sources: Sequence[Path | str],
    data: Path | str,
    out: Path | str | None = None,
    overrides: Sequence[str] = (),
    folds: Sequence[int] = (),
    seeds: int = 1,
) -> Plan:
    """`out` is the run folder or, with several recipes, the parent of theirs."""
    sources = [match for source in sources for match in _matching(source)]
    recipes = [(source, load(source, overrides)) for source in sources]
    named = Path(out).expanduser() if out is not None and len(sources) == 1 else None
    paths = [named or Path(out or RUNS).expanduser() / name_of(source) for source in sources]
    copy, requests, gathers = _open_data(Path(data).expanduser(), paths), dict[Run, Request](), []

    def add_requests(
        path: Path, name: str, recipe: Recipe, chosen: Choices, members: Sequence[Sequence[Request]] = ()
    ) -> list[Request]:
        """One request for each seed."""
        recipe = _continued(Run(path), recipe, chosen)
        if recipe.cv.purpose == "final":
            raise UserError("cv.purpose = final is set by `asc-dist final RUN`. Use that command.")
        numbers = members[0][0].folds if members else _checked_folds(Run(path), recipe, copy, folds)
        if any(member[0].folds != numbers for member in members):
            raise UserError(f"The members of {name} have different folds. Give them the same cv.folds.")
        made = []
        for offset in range(seeds):
            seed = recipe.train.seed + offset
            seeded = recipe.model_copy(update={"train": recipe.train.model_copy(update={"seed": seed})})
            run = Run(path / f"seed{seed}" if offset else path)
            check_destination(run.path)
            run.check(seeded, copy.fingerprint)
            request = Request(run, name, seeded, chosen, numbers, [member[offset].run for member in members])
            if requests.setdefault(run, request).recipe.training_settings() != seeded.training_settings():
                raise UserError(f"Two different recipes would share {run.path}. Rename one of their files.")
            made.append(request)
        return made

    for (source, recipe), path in zip(recipes, paths):
        name, members = name_of(source), []
        for member, settings in (load_members(source, overrides) if recipe.ensemble.members else {}).items():
            # Ensembles share their members, but nothing new is written outside a folder that the user chose.
            own = choices(source, overrides, member)
            shared = not named or _holds(Run(path.parent / member), settings, own, copy)
            try:
                members.append(add_requests((path.parent if shared else path) / member, member, settings, own))
            except UserError as error:
                apart = " With a new --out, it gets members of its own and leaves that run alone." * (not named)
                raise UserError(
                    f"{member} is a member of {name}. {error}{apart * Run(path.parent / member).exists}"
                ) from None
        gathers += [request.run for request in add_requests(path, name, recipe, choices(source, overrides), members)]
    return Plan(copy, list(requests.values()), list(dict.fromkeys(gathers)))


def plan_fold(
    source: Path | str, number: int, data: Path | str, out: Path | str | None, overrides: Sequence[str]
) -> FoldFolder:
    if load(source, overrides).ensemble.members:
        raise UserError(f"{source} lists several systems. Train them with `asc-dist cv {source} --fold {number}`.")
    plan = make_plan([source], data, out, overrides, [number])
    plan.write()
    return plan.gathers[0].fold(number)


def name_of(source: Path | str) -> str:
    """A recipe's file name or, for the stored recipe of a fold, that of its run."""
    path = find(source)
    fold = identify(path.parent)
    return fold.run.info()["name"] if isinstance(fold, FoldFolder) and path.name == "recipe.toml" else path.stem


def _matching(source: Path | str) -> Sequence[Path | str]:
    """The shipped recipes that fit a pattern such as `ablation/*`, which no shell can expand outside a checkout."""
    pattern = Path(source).as_posix().removeprefix("recipes/").removesuffix(".toml")
    return ("*" in pattern and fnmatch.filter(shipped_recipes(), pattern)) or [source]


def _open_data(data: Path, runs: Sequence[Path]) -> Copy:
    """A copy, or its state before an update, which is named by its file in `earlier/`."""
    if data.parent.name == EARLIER and data.is_file():
        return Copy(data.parent.parent, data.stem)
    copy = Copy(data)
    for fold in (fold for path in runs for fold in Run(path).folds()[:1] if fold.started):
        # 0.1.0 gave the same clips another fingerprint.
        if (
            fold.origin()["fingerprint"] != copy.fingerprint
            and (then := Copy(data, fold.origin()["fingerprint"])).clips == copy.clips
        ):
            return then
    return copy


def _continued(run: Run, recipe: Recipe, chosen: Choices) -> Recipe:
    """A run that has begun keeps its settings, whatever has become of the defaults and shipped recipes since."""
    fold = next((fold for fold in run.folds() if fold.started), None)
    return stored.continued(recipe, chosen, fold.recipe(), fold.choices()) if fold else recipe


def _checked_folds(run: Run, recipe: Recipe, copy: Copy, asked: Sequence[int]) -> dict[int, str]:
    splits = splits_of(copy, recipe, asked)
    if not any(fold.started for fold in run.folds()):
        check_audible(copy, splits[0].train, recipe.features.sample_rate)
    return {split.number: split.title for split in splits}


def _holds(run: Run, recipe: Recipe, chosen: Choices, copy: Copy) -> bool:
    try:
        run.check(_continued(run, recipe, chosen), copy.fingerprint)
    except UserError:
        return False
    return any(fold.started for fold in run.folds())


def check_destination(path: Path) -> None:
    if path.is_file() or (path / "copy.json").exists() or (path / "recipe.toml").exists():
        raise UserError(
            f"{path} is a file, a data copy or a single fold, so it can't hold a run. Choose another --out."
        )
