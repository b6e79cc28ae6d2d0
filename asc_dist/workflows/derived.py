"""Plans that follow from another run or recipe: a final model, more epochs, and a learning curve."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from asc_dist.data.copy import Copy
from asc_dist.data.split import splits_of
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.ensemble.combine import join
from asc_dist.errors import UserError
from asc_dist.recipe.load import Choices
from asc_dist.recipe.schema import Recipe
from asc_dist.runs.folder import FINAL, RUNS, SCORES, Run
from asc_dist.runs.plan import Plan, Request, check_destination, make_plan, name_of
from asc_dist.runs.resolve import absolute, open_run
from asc_dist.scoring.metrics import summarise
from asc_dist.scoring.scores import Scores
from asc_dist.system.console import say

SHARES = (0.25, 0.5, 1.0)
Changes = dict[str, dict[str, Any]]  # by section and key


def plan_final(path: Path | str) -> Plan:
    """RUN/final: each of the run's networks, trained once on all the data."""
    run = _finished(path)
    ensemble_folder.info(run.ensemble)  # its calibration and its figures are carried over
    plan = _derive(run, run.path / FINAL, lambda *_: {"cv": {"purpose": "final"}})
    if any(clip.split == "test" for clip in plan.copy.clips):
        say("The data's own test set stays out of training, unless cv.hold_out_official_test was false.")
    estimates = [{"estimate": _pooled(member)} for member in run.members()]
    return replace(plan, requests=[replace(r, origin=own) for r, own in zip(plan.requests, [*estimates, {}])])


def plan_extension(path: Path | str, epochs: int, out: Path | str | None = None) -> Plan:
    """A new run, each of whose folds starts from the same fold of this one."""
    run = _finished(path)
    whole = absolute(run.path)

    def changes(member: Run, recipe: Recipe) -> Changes:
        # With the same seed, it would meet the very same batches again.
        train = {"epochs": epochs, "seed": (recipe.train.seed + 1000) % 2**32}
        return {"train": train, "model": {"start_from": str(absolute(member.path))}}

    to = (
        Path(out).expanduser()
        if out
        else (run.path if run.path.name else whole).with_name(f"{whole.name}-plus{epochs}")
    )
    plan = _derive(run, to, changes)
    rates = " or ".join(dict.fromkeys(f"{recipe.train.learning_rate:g}" for recipe in plan.recipes().values()))
    say(
        f"{to} starts from the weights of {run.path}, which stays as it is. That run's schedule has ended, so these "
        f"{epochs} epochs get a whole new one: a fresh optimiser, a new seed for new batches, and a rate that goes "
        f"back up to {rates} and then decays. Expect the loss to rise at first. The result is not that of a longer run."
    )
    return plan


def plan_curve(
    recipe: Path | str,
    data: Path | str,
    out: Path | str | None = None,
    overrides: Sequence[str] = (),
    shares: Sequence[float] = SHARES,
    seeds: int = 1,
) -> Plan:
    """OUT/shareN for each share of the training locations. All are tested on the same clips."""
    parent = Path(out).expanduser() if out else RUNS / f"{name_of(recipe)}-curve"
    plans = [
        make_plan([recipe], data, parent / f"share{100 * share:g}", [*overrides, f"data.share={share}"], seeds=seeds)
        for share in sorted(set(shares))
    ]
    return Plan(
        plans[0].copy, [r for plan in plans for r in plan.requests], [run for plan in plans for run in plan.gathers]
    )


def _finished(path: Path | str) -> Run:
    run = open_run(Path(path).expanduser())
    if not run.member_folds() or not all(fold.finished for fold in run.member_folds()):
        raise UserError(f"{run.path} is unfinished. Repeat the `asc-dist cv` command that trains it first.")
    if (purpose := run.member_folds()[0].recipe().cv.purpose) != "test":
        raise UserError(f"{run.path} is a {purpose} run. Name one that `asc-dist cv` made.")
    return run


def _derive(run: Run, to: Path, changes: Callable[[Run, Recipe], Changes]) -> Plan:
    """The run's stored settings and data, with some changes. Any members go inside `to`."""
    origin, info = run.member_folds()[0].origin(), run.info()
    copy, requests = Copy(origin["data"], origin["fingerprint"]), []
    if copy.fingerprint != origin["fingerprint"]:
        raise UserError(f"The data in {copy.path} has changed since {run.path} was trained. Restore it.")
    check_destination(to)
    for member in run.members():
        stored = member.folds()[0].recipe()
        table = stored.model_dump(exclude_none=True, exclude={"published_accuracy"})
        recipe = Recipe.parse(table | {k: table[k] | own for k, own in changes(member, stored).items()}, member.path)
        splits = splits_of(copy, recipe, [] if recipe.cv.purpose == "final" else info["folds"])
        new = Run(to / member.path.name if info["members"] else to)
        new.check(recipe, copy.fingerprint)
        folds = {split.number: split.title for split in splits}
        requests.append(Request(new, member.info()["name"], recipe, Choices(None, []), folds))
    if info["members"]:
        ensemble = {key: info[key] for key in ("kernels", "combine", "c", "members")}
        recipe = Recipe.parse({"description": info["description"], "ensemble": ensemble}, run.path)
        Run(to).check(recipe, copy.fingerprint)
        requests.append(Request(Run(to), info["name"], recipe, Choices(None, []), folds, [r.run for r in requests]))
    return Plan(copy, requests, [Run(to)])


def _pooled(member: Run) -> dict[str, Any]:
    """The figures of one network's softmax, over its folds."""
    folds = (Scores.read(fold.path / SCORES) for fold in member.folds() if fold.finished)
    return summarise(join([scores.select(scores.is_test) for scores in folds]))
