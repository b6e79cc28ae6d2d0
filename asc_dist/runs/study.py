"""A study's folder, which is all the storage that it has. Nothing here imports torch or Optuna.

STUDY/study.json           the search space, the data and the number of trials
STUDY/start.toml           the recipe with its overrides, as it was when the study began
STUDY/trialN/              an ordinary run, beside:
    trial.json             its values, the trials that they were chosen from, and the scores that it must reach
    checks.json            its scores part of the way through, and whether it was pruned there
    trialN.toml            its recipe
STUDY/best.toml, trials.csv, trials.pdf, trials.png
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from filelock import FileLock

from asc_dist.recipe.space import Space, Values, as_overrides
from asc_dist.runs.folder import METRICS, FoldFolder, Run, read_metrics, read_stored, write_stored
from asc_dist.runs.resolve import find_runs, runs_at
from asc_dist.scoring.figures import main_metric
from asc_dist.system.files import tail
from asc_dist.system.locks import claiming, is_held

STUDY_FILE = "study.json"
State = Literal["unfinished", "done", "pruned", "diverged", "failed"]
SETTLED = ("done", "pruned", "diverged")  # another attempt would end the same way
_DIVERGED = re.compile("no longer finite|Training diverged")  # errors cross processes as text


class Score(NamedTuple):
    """The greater is the better."""

    figure: float  # accuracy, or a tagger's lwlrap
    minus_loss: float

    @classmethod
    def of(cls, metrics: dict[str, Any]) -> "Score":
        return cls(metrics[main_metric(metrics["multi_label"])], -metrics["log_loss"])


@dataclass(frozen=True)
class Proposal:
    values: Values
    knows: list[int]
    bars: list[Score | None]  # for each check, the least score with which the trial goes on


@dataclass
class Checks:
    scores: list[Score] = field(default_factory=list)
    pruned_at: int | None = None  # a step


@dataclass(frozen=True)
class Trial:
    path: Path

    @classmethod
    def around(cls, fold: FoldFolder) -> "Trial | None":
        """The trial that has this fold, as its own or as a member's."""
        trials = map(cls, (fold.run.path, fold.run.path.parent))
        return next((t for t in trials if t.is_proposed and fold in t.run.member_folds()), None)

    @property
    def number(self) -> int:
        return int(self.path.name.removeprefix("trial"))

    @property
    def run(self) -> Run:
        return Run(self.path)

    @property
    def recipe_file(self) -> Path:
        return self.path / f"{self.path.name}.toml"

    @property
    def job_file(self) -> Path:
        return self.path / "job.json"

    @property
    def error_file(self) -> Path:
        """Why it failed before or after its training."""
        return self.path / "error.txt"

    @property
    def is_proposed(self) -> bool:
        return (self.path / "trial.json").is_file()

    @property
    def has_trained(self) -> bool:
        return self.run.exists and all(fold.finished for fold in self.run.member_folds())

    @property
    def error(self) -> str:
        folds = self.run.member_folds() if self.run.exists else []
        files = [self.error_file, *(fold.error_file for fold in folds if not fold.finished)]
        return next((lines[-1] for lines in map(tail, files) if lines), "")

    @property
    def state(self) -> State:
        if self.has_trained:
            if any(fold.metrics()["diverged"] for fold in self.run.member_folds()):
                return "diverged"
            if self.checks().pruned_at is not None:
                return "pruned"
            if (self.run.ensemble / METRICS).is_file():
                return "done"
        error = self.error
        return "diverged" if _DIVERGED.search(error) else "failed" if error else "unfinished"

    def proposal(self) -> Proposal:
        stored = read_stored(self.path / "trial.json", values=dict, knows=list, bars=list)
        return Proposal(dict(stored["values"]), stored["knows"], [bar and Score(*bar) for bar in stored["bars"]])

    def propose(self, proposal: Proposal) -> None:
        write_stored(self.path / "trial.json", asdict(proposal))

    def overrides(self) -> list[str]:
        return as_overrides(self.proposal().values) if self.is_proposed else []

    def checks(self) -> Checks:
        try:
            stored = read_stored(self.path / "checks.json", scores=list)
        except FileNotFoundError:
            return Checks()
        return Checks([Score(*score) for score in stored["scores"]], stored["pruned_at"])

    def record(self, checks: Checks) -> None:
        write_stored(self.path / "checks.json", asdict(checks))

    def metrics(self) -> dict[str, Any]:
        """On the validation clips: of its ensemble or, if it was pruned, of its network at that step."""
        return read_metrics(self.run.ensemble if self.checks().pruned_at is None else self.run.member_folds()[0].path)


@dataclass(frozen=True)
class StudyInfo:
    name: str
    tries: list[str]  # as typed
    trials: int
    prune: bool
    data: str
    fingerprint: str
    synthetic: bool
    tuned_on: list[str]  # for best.toml

    @property
    def space(self) -> Space:
        return Space.parse(self.tries)


@dataclass(frozen=True)
class Study:
    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / STUDY_FILE).is_file()

    @property
    def start_file(self) -> Path:
        return self.path / "start.toml"

    @property
    def best_file(self) -> Path:
        return self.path / "best.toml"

    @property
    def table_file(self) -> Path:
        return self.path / "trials.csv"

    @property
    def plot_files(self) -> list[Path]:
        return [self.path / "trials.pdf", self.path / "trials.png"]

    @property
    def job_file(self) -> Path:
        return self.path / "job.json"

    @property
    def stop_file(self) -> Path:
        """Once this exists, the process that runs the study starts no further trial."""
        return self.path / "stop"

    @property
    def live(self) -> bool:
        """Whether a process outside the queue is running it now."""
        return is_held(self.path / ".running.lock")

    def info(self) -> StudyInfo:
        stored = read_stored(self.path / STUDY_FILE, tries=list, trials=int)
        return StudyInfo(**{name: stored[name] for name in StudyInfo.__dataclass_fields__})

    def write(self, info: StudyInfo) -> None:
        write_stored(self.path / STUDY_FILE, asdict(info))

    def trial(self, number: int) -> Trial:
        return Trial(self.path / f"trial{number}")

    def trials(self) -> list[Trial]:
        """All that were asked for, begun or not."""
        return [self.trial(number) for number in range(1, self.info().trials + 1)]

    def proposed(self) -> list[Trial]:
        return [trial for trial in self.trials() if trial.is_proposed]

    def job_files(self) -> list[Path]:
        """Those that wait for others come first."""
        return [self.job_file, *(trial.job_file for trial in reversed(self.trials()))] if self.exists else []

    def lock(self) -> FileLock:
        """Held while a trial is proposed, or the study's own files are written."""
        return FileLock(self.path / ".lock")

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Be the only command that starts its trials."""
        with claiming(self.path / ".running.lock", "running"):
            self.stop_file.unlink(missing_ok=True)
            yield


def runs_and_studies(paths: Iterable[Path], *, required: bool = True) -> tuple[list[Run], list[Study]]:
    """Those that the paths name or hold, without the studies' trials. `required` refuses a path that has neither."""
    runs, studies = [], []
    for path in paths:
        own = [Study(path)] if Study(path).exists else [Study(f.parent) for f in sorted(path.glob(f"*/{STUDY_FILE}"))]
        inside = runs_at(path) if required and not own else find_runs(path)
        runs += [run for run in inside if not any(run.path.is_relative_to(study.path) for study in own)]
        studies += own
    return runs, studies
