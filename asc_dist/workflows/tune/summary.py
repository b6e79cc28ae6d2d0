"""What a study ends with: best.toml, a table, a plot, and whether the winner stands clear of the noise."""

import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from asc_dist.errors import UserError
from asc_dist.recipe.load import flatten, load, parse_value
from asc_dist.recipe.space import Range
from asc_dist.runs.folder import SCORES
from asc_dist.runs.study import Score, Study, Trial
from asc_dist.scoring.figures import headline, main_metric, value
from asc_dist.scoring.intervals import ALPHA, Outcomes, difference
from asc_dist.scoring.metrics import accuracy_outcomes, lwlrap_outcomes
from asc_dist.scoring.scores import Scores
from asc_dist.system.editable import write_unless_edited
from asc_dist.system.files import write_bytes
from asc_dist.system.tables import csv_line
from asc_dist.workflows.tune.plot import save_plot
from asc_dist.workflows.tune.trials import conclude

EDGE = 0.05  # of a range: a winner this near an end may have a better neighbour outside


@dataclass(frozen=True)
class Summary:
    best: Path  # the recipe
    table: Path
    values: dict[str, Any]  # the winner's, by key
    validation_accuracy: float
    is_clear: bool  # whether the winner is ahead of the runner-up by more than the noise
    text: str


def summarise(study: Study) -> Summary:
    with study.lock():
        for trial in study.proposed():
            conclude(trial)  # its process may have been killed just before
        ranked = sorted((t for t in study.proposed() if t.state == "done"), key=_score, reverse=True)
        _write_table(study, ranked)
        if not ranked:
            causes = "".join(f"\n  {trial.path}: {trial.error or trial.state}" for trial in study.proposed()[:5])
            raise UserError(f"No trial of {study.path} has trained to its end, so there is no winner.{causes}")
        save_plot(study, ranked[0])
        best = _write_best(study, ranked[0])
    winner, own = ranked[0], study.info().space.find(load(study.start_file))
    lines, is_clear = [*_overview(study, winner), ""], False
    start = next((trial for trial in study.proposed() if trial.proposal().values == own), None)
    if len(ranked) > 1:
        role = "the runner-up" + " and the recipe's own settings" * (ranked[1] == start)
        is_clear, verdict = _compare(winner, ranked[1], role)
        lines.append(verdict)
    else:
        lines.append("No other trial trained to its end, so there is no runner-up to compare it with.")
    if start in ranked[2:]:
        lines.append(_compare(winner, start, "the recipe's own settings")[1])
    elif start == winner:
        lines.append("These are the recipe's own settings: the search found nothing better.")
    elif start not in ranked:
        why = f"were trial {start.number}: {start.state}" if start else "lie outside the search, and were not tried"
        lines.append(f"The recipe's own settings {why}.")
    values = {key: parse_value(text) for key, text in winner.proposal().values.items()}
    text = "\n".join([*lines, *_edges(study, values), "", *_next_steps(study, best)])
    return Summary(best, study.table_file, values, winner.metrics()["accuracy"], is_clear, text)


def describe(trial: Trial) -> str:
    state = trial.state
    if state in ("done", "pruned"):
        name = main_metric((metrics := trial.metrics())["multi_label"])
        outcome = f"{state}, validation {name} {value(metrics, name)}"
    else:
        outcome = f"{state}. {trial.error}" if state == "failed" else state
    return f"Trial {trial.number} ({', '.join(trial.overrides())}): {outcome}"


def _score(trial: Trial) -> Score:
    return Score.of(trial.metrics())


def _overview(study: Study, winner: Trial) -> list[str]:
    states, metrics = Counter(trial.state for trial in study.trials()), winner.metrics()
    counts = ", ".join(f"{number} {state}" for state, number in states.most_common())
    lines = [f"{study.path}{' (synthetic data)' * study.info().synthetic}: {states.total()} trial(s), {counts}."]
    if states["failed"] or states["unfinished"]:
        lines += [f"  {describe(trial)}" for trial in study.proposed() if trial.state == "failed"]
        lines.append("The same command takes up the failed and unfinished trials again.")
    lines.append(f"Best: trial {winner.number}, {', '.join(winner.overrides())}")
    if sum(t.state == "done" and _score(t).figure == _score(winner).figure for t in study.proposed()) > 1:
        lines.append("Other trials have the same score, and this one has the lowest log loss.")
    return [*lines, f"On {metrics['clips']:,} clips: {headline(metrics)}"]


def _compare(winner: Trial, other: Trial, role: str) -> tuple[bool, str]:
    gap, name = difference(_outcomes(winner), _outcomes(other)), main_metric(winner.metrics()["multi_label"])
    is_clear = gap.value > 0 and gap.p < ALPHA
    shown = [f"{100 * each:+z.1f}" if name == "accuracy" else f"{each:+z.3f}" for each in gap[:3]]
    return is_clear, (
        f"It {'stands clear' if is_clear else 'is within the noise'} of {role} (trial {other.number}, "
        f"{', '.join(other.overrides())}): {shown[0]} {'points' if name == 'accuracy' else name} "
        f"(95%: {shown[1]} to {shown[2]})."
    )


def _outcomes(trial: Trial) -> Outcomes:
    scores = Scores.read(trial.run.ensemble / SCORES)
    scores = scores.aligned(sorted(clip.filename for clip in scores.clips), scores.classes)
    return lwlrap_outcomes(scores) if scores.multi_label else accuracy_outcomes(scores)


def _edges(study: Study, values: dict[str, Any]) -> list[str]:
    ranges = {key: own for key, own in study.info().space.keys.items() if isinstance(own, Range)}
    near = [key for key, own in ranges.items() if values[key] and not EDGE < own.position(values[key]) < 1 - EDGE]
    return [f"Its {key} is near an end of the range, so a wider range may do better." for key in near]


def _next_steps(study: Study, best: Path) -> list[str]:
    info, files = study.info(), ", ".join(map(str, [best, study.table_file, *study.plot_files]))
    out = study.path.parent / f"{info.name}-tuned"
    command = shlex.join(["asc-dist", "cv", str(best), "--data", info.data, "--out", str(out)])
    tested = "locations that had no part in the choice" if info.tuned_on else "the official test set"
    return [
        f"Wrote {files}",
        "The winner's score and lead are optimistic, because these clips chose it, with one seed. "
        f"For a figure to quote, test it on {tested}:",
        f"  {command}",
    ]


def _write_table(study: Study, ranked: list[Trial]) -> None:
    keys = list(study.info().space.keys)
    names = ["accuracy", *["lwlrap"] * any(trial.metrics()["multi_label"] for trial in ranked), "log_loss"]
    lines = [csv_line(["trial", *keys, *(f"validation_{name}" for name in names), "state", "rank", "error"])]
    for trial in study.proposed():
        state, values = trial.state, trial.proposal().values
        figures = [trial.metrics()[name] if state in ("done", "pruned") else "" for name in names]
        rank = ranked.index(trial) + 1 if trial in ranked else ""
        lines.append(
            csv_line([trial.number, *(_cell(values[key]) for key in keys), *figures, state, rank, trial.error])
        )
    write_bytes(study.table_file, "".join(lines).encode())


def _cell(text: str) -> object:
    parsed = parse_value(text)
    return parsed if type(parsed) in (int, float, str) else text


def _write_best(study: Study, winner: Trial) -> Path:
    info, table = study.info(), flatten(study.start_file, winner.overrides())
    if info.tuned_on:
        table["cv"] = table.get("cv", {}) | {"tuned_on": info.tuned_on}
    header = f"# The winner of {info.trials} trial(s) of `asc-dist tune`: trial {winner.number}.\n"
    header += "# cv.tuned_on keeps the locations that chose it out of every test set.\n" * bool(info.tuned_on)
    content = (header + tomli_w.dumps({"description": f"{info.name}, tuned"} | table)).encode()
    return write_unless_edited(study.best_file, content)
