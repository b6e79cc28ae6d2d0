"""From a command to the study that it asks for. Everything is checked before anything is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import tomli_w

from asc_dist.data.split import is_on, location_hashes, splits_of
from asc_dist.errors import UserError, listing
from asc_dist.recipe.load import Table, flatten, load, load_members
from asc_dist.recipe.space import Space, Values, as_overrides
from asc_dist.runs.folder import RUNS, other_data
from asc_dist.runs.plan import Plan, make_plan, name_of
from asc_dist.runs.study import Study, StudyInfo
from asc_dist.system.files import write_bytes
from asc_dist.workflows.tune.trials import AS_TRIAL

DEFAULT_TRIALS = 20
MOST_COMBINATIONS = 100  # in which a value is tried before it is refused


@dataclass(frozen=True)
class StudyRequest:
    study: Study
    info: StudyInfo
    start: Table
    plans: list[Plan]  # never written: between them they hold each listed value, and the ends of each range

    def write(self) -> None:
        with self.study.lock():
            if self.study.exists and (self.study.info().space != self.info.space):
                raise UserError(f"Another command has just begun a study in {self.study.path}. Choose another --out.")
            write_bytes(self.study.start_file, tomli_w.dumps(self.start).encode())
            self.study.write(self.info)


def request_study(
    source: Path | str,
    tries: Sequence[str],
    trials: int | None,
    data: Path | str,
    out: Path | str | None,
    overrides: Sequence[str],
    prune: bool,
) -> StudyRequest:
    space, name, recipe = Space.parse(tries), name_of(source), load(source, overrides)
    study = Study(Path(out).expanduser() if out is not None else RUNS / f"{name}-tune")
    if trials is not None and trials < 1:
        raise UserError(f"A study needs at least one trial, not {trials}.")
    if not study.exists and (study.path.is_file() or any(study.path.glob("[!.]*"))):
        raise UserError(f"{study.path} holds something other than a study. Choose another --out.")

    def plan(values: Values) -> Plan:
        return make_plan([source], data, study.trial(0).path, [*overrides, *as_overrides(values), *AS_TRIAL])

    plans = _try_out(space, plan)
    copy = plans[0].copy
    info = StudyInfo(
        name=name,
        tries=list(tries),
        trials=int(min(trials or DEFAULT_TRIALS, space.size)),
        prune=prune,
        data=str(Path(data).expanduser().absolute()),
        fingerprint=copy.fingerprint,
        synthetic=copy.synthetic,
        tuned_on=sorted({*recipe.cv.tuned_on, *_choosing_locations(plans[0])}),
    )
    if study.exists:
        before = study.info()
        if difference := _difference(study, info, _settings(source, overrides)):
            raise UserError(f"{study.path} was started with {difference} to continue it, or choose another --out.")
        begun = max((t.number for t in study.trials() if t.path.exists()), default=0)
        info = replace(info, tries=before.tries, trials=max(info.trials, begun) if trials else before.trials)
    start = flatten(source, overrides)
    start.get("cv", {}).pop("purpose", None)  # of a trial's own recipe
    return StudyRequest(study, info, start, plans)


def _choosing_locations(plan: Plan) -> list[str]:
    """Those that later figures must leave out. There are none if the figure is that of an official test set."""
    copy, recipe = plan.copy, next(iter(plan.recipes().values()))
    official = any(clip.split == "test" for clip in copy.clips) and is_on(recipe.cv.hold_out_official_test, copy)
    if official and not recipe.cv.hold_out:
        return []
    return location_hashes(copy.clips[i] for i in splits_of(copy, recipe)[0].validation)


def _try_out(space: Space, plan: Callable[[Values], Plan]) -> list[Plan]:
    """A value need only work with some of the other keys' values: the search skips the combinations that don't."""
    working: list[tuple[Values, Plan]] = []
    for key, own in space.keys.items():
        for text in own.landmarks():
            faults = []
            for values in islice(space.around(key, text), MOST_COMBINATIONS):
                if any(found[key] == text for found, _ in working):
                    break
                try:
                    working.append((values, plan(values)))
                except UserError as error:
                    faults.append(error)
            if not any(found[key] == text for found, _ in working):
                raise faults[0]
    return [found for _, found in working]


def _difference(study: Study, info: StudyInfo, asked: dict[str, Any]) -> str:
    before, settings = study.info(), _settings(study.start_file, ())
    if before.space != info.space:
        return f"{' '.join(f'--try {text}' for text in before.tries)}. Repeat that"
    if before.fingerprint != info.fingerprint:
        return other_data(Path(before.data), before.fingerprint)
    changed = [key for key in settings | asked if settings.get(key) != asked.get(key)]
    keys = [f"{key} = {settings.get(key)!r} (now {asked.get(key)!r})" for key in changed]
    return f"{listing(keys)}. Repeat its settings" if keys else ""


def _settings(source: Path | str, overrides: Sequence[str]) -> dict[str, Any]:
    """Those that decide a trial's score."""
    recipe = load(source, [*overrides, *AS_TRIAL])
    settings = recipe.training_settings()
    settings |= {f"ensemble.{key}": value for key, value in recipe.ensemble.model_dump(exclude={"members"}).items()}
    for name, member in (load_members(source, [*overrides, *AS_TRIAL]) if recipe.ensemble.members else {}).items():
        settings |= {f"{name}'s {key}": value for key, value in member.training_settings().items()}
    return settings
