"""The run folder's format. Nothing here imports torch, so that `status` stays quick.

RUN/run.json     its name and how to gather it
RUN/foldK/       one for each fold that the run was asked to train; see `FoldFolder`
RUN/seedS/       a run of its own for each further seed
RUN/ensemble/    what the gather step made
RUN/final/       a run of its own, trained on all the data
"""

import math
import os
import re
import shlex
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from asc_dist.errors import Stopped, UserError, listing
from asc_dist.recipe import stored
from asc_dist.recipe.load import Choices, dumps
from asc_dist.recipe.schema import Recipe
from asc_dist.runs import training_log
from asc_dist.system import source_code
from asc_dist.system.files import Damaged, check_format, parse_record, write_bytes, write_json
from asc_dist.system.guard import Guard, guarding
from asc_dist.system.locks import claiming, is_held

FORMAT = 1
RUNS = Path("runs")
RUN_FILE, MODEL, SCORES, METRICS = "run.json", "model.safetensors", "scores.parquet", "metrics.json"
ENSEMBLE_FILE, VALIDATION, FINAL = "ensemble.json", "validation.parquet", "final"
PACKAGES = ("asc-dist", "torch", "torchaudio", "accelerate", "numpy")
DIVERGED = 3  # times the loss of a model that has learnt nothing
_OWN_NAMES = re.compile(
    r"(fold|seed)\d+|ensemble|final|slurm-jobs|(run|gather-job|\.report-files)\.json|labels-to-check.*\.csv|.*\.(html|lock)"
)


def write_stored(path: Path, content: dict[str, Any]) -> None:
    write_json(path, {"format": FORMAT, **content})


def read_stored(path: Path, **kinds: type) -> dict[str, Any]:
    """`kinds` are keys that it must have, unless it is of a later format."""
    text = path.read_bytes()
    check_format(path, parse_record(text, path).get("format", 0), FORMAT)
    return parse_record(text, path, **kinds)


def read_metrics(folder: Path) -> dict[str, Any]:
    """Of a fold or an ensemble."""
    metrics = read_stored(folder / METRICS, accuracy=float, log_loss=float, clips=int, per_class=dict)
    # 0.1.0 did not store these keys.
    metrics.setdefault("multi_label", "lwlrap" in metrics)
    metrics.setdefault("class_count", len(metrics["per_class"]))
    if "by_file" not in metrics:
        from asc_dist.scoring.scores import is_by_file, read_clips  # slow to import

        with suppress(Damaged):
            metrics["by_file"] = is_by_file(read_clips(folder / SCORES))
    return metrics


@dataclass(frozen=True)
class FoldFolder:
    path: Path

    @property
    def number(self) -> int:
        return int(self.path.name.removeprefix("fold"))

    @property
    def title(self) -> str:
        """What it holds out, such as "device b", or else "fold 2"."""
        return self.origin().get("titles", {}).get(str(self.number)) or f"fold {self.number}"

    @property
    def run(self) -> "Run":
        return Run(self.path.parent)

    @property
    def recipe_file(self) -> Path:
        return self.path / "recipe.toml"

    @property
    def log_file(self) -> Path:
        return self.path / "log.jsonl"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint" / "state.safetensors"

    @property
    def stop_file(self) -> Path:
        """Training saves and stops once this exists, and removes it."""
        return self.path / "stop"

    @property
    def error_file(self) -> Path:
        """Why the last attempt failed."""
        return self.path / "error.txt"

    @property
    def job_file(self) -> Path:
        """Which cluster job has this fold."""
        return self.path / "job.json"

    @property
    def finished(self) -> bool:
        return (self.path / METRICS).is_file()

    @property
    def live(self) -> bool:
        """Whether a process is training this fold now."""
        return is_held(self.path / ".lock")

    @property
    def started(self) -> bool:
        kept = (self.checkpoint, self.job_file, self.path / MODEL)
        return self.finished or any(path.exists() for path in kept) or self.live

    def recipe(self) -> Recipe:
        return stored.read(self.recipe_file)

    def origin(self) -> dict[str, Any]:
        """`data` (the copy's path), `data_name`, `synthetic`, `fingerprint` and `versions`.

        After 0.1.0, also the user's `choices` of settings and the digests of the user's own `code`, the folds'
        `titles`, and for a final model the `estimate` that cross-validation gave.
        """
        return read_stored(self.path / "origin.json", data=str, synthetic=bool, fingerprint=str)

    def choices(self) -> Choices | None:
        return Choices(own["base"], own["keys"]) if (own := self.origin().get("choices")) else None

    def changed_code(self) -> list[str]:
        return source_code.changed(self.origin().get("code", {}))

    def metrics(self) -> dict[str, Any]:
        """Those stored, and whether training `diverged` without ceasing to be finite."""
        metrics = read_metrics(self.path)
        untrained = math.log(2 if metrics["multi_label"] else max(2, metrics["class_count"]))
        metrics["diverged"] = training_log.last(self.log_file).get("loss", 0) > DIVERGED * untrained
        return metrics

    def log(self) -> list[dict[str, Any]]:
        return training_log.read(self.log_file)

    def epochs(self) -> int:
        """How many it has begun."""
        return training_log.last(self.log_file).get("epoch", 0)

    def withdraw(self) -> None:
        """Forget a fold that has saved nothing. Only its own files go, since data sets have fold1/ folders too."""
        for name in ("recipe.toml", "origin.json", "log.jsonl", "error.txt", "last-job.json", "stop", ".lock"):
            (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Be the only process that writes here. The system frees the lock however that process ends."""
        with claiming(self.path / ".lock", "training"):
            with FileLock(self.run.path / ".lock"):  # another rank may be in `Run.register`, half way through a file
                for leftover in (self.error_file, *self.path.rglob(".*.partial")):
                    leftover.unlink(missing_ok=True)
            yield

    @contextmanager
    def recording_errors(self) -> Iterator[Guard]:
        """If the folder is replaced meanwhile, that is the error, and nothing is recorded."""
        with guarding(self.path) as guard:
            try:
                yield guard
            except Stopped:
                raise
            except Exception as error:
                guard.check()
                self.record_error(f"{error}\n" if isinstance(error, UserError | OSError) else traceback.format_exc())
                raise

    def record_error(self, text: str) -> None:
        """The first of an attempt stays: once one process has failed, the others only lose their connection to it."""
        with suppress(OSError), self.error_file.open("x", encoding="utf-8") as file:  # the disk may be what failed
            file.write(text)


@dataclass(frozen=True)
class Run:
    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / RUN_FILE).is_file()

    @property
    def ensemble(self) -> Path:
        return self.path / "ensemble"

    def info(self) -> dict[str, Any]:
        """`name`, `description`, `published_accuracy`, `kernels`, `c`, `combine` and `members` (paths from here)."""
        info = read_stored(self.path / RUN_FILE, name=str, members=list, folds=list, kernels=list)
        return {"combine": "mean"} | info

    def fold(self, number: int) -> FoldFolder:
        return FoldFolder(self.path / f"fold{number}")

    def folds(self) -> list[FoldFolder]:
        """Its own folds. A run of an ensemble's recipe has none: its `members` have them."""
        folds = [self.fold(number) for number in self._numbered("fold")]
        return [fold for fold in folds if fold.recipe_file.is_file()]

    def members(self) -> list["Run"]:
        """The runs that hold its folds: itself, unless its recipe lists members."""
        members = [Run(Path(os.path.normpath(self.path / member))) for member in self.info()["members"]]
        if gone := [member.path for member in members if not member.exists]:
            raise UserError(f"{gone[0]}, a member of {self.path}, is not a run folder. Restore it, or train it again.")
        return members or [self]

    def member_folds(self) -> list[FoldFolder]:
        """The folds that its ensemble is made of: all that were asked for, even one whose folder has gone."""
        asked = self.info()["folds"]
        return [run.fold(number) for run in self.members() for number in asked] if asked else self.folds()

    def seeds(self) -> list["Run"]:
        """Itself, then its further seeds."""
        further = [Run(self.path / f"seed{seed}") for seed in self._numbered("seed")]
        return [self, *(run for run in further if run.exists)]

    def check(self, recipe: Recipe, fingerprint: str) -> None:
        """Refuse settings or data that differ from those of any work already here."""
        for fold in self.folds():
            if fold.started and (difference := _difference(fold, recipe, fingerprint)):
                alone = all(_OWN_NAMES.fullmatch(path.name) for path in self.path.iterdir())  # unlike `--out .`
                afresh = f" To start again, delete {shlex.quote(str(self.path))}." if alone else ""
                raise UserError(
                    f"{fold.path} was started with {difference} to continue it, or choose another --out.{afresh}"
                )
        if recipe.ensemble.members and self.folds():
            raise UserError(f"{self.path} holds a run of a single system. Choose another --out.")

    def register(
        self, name: str, recipe: Recipe, numbers: list[int], origin: dict[str, Any], members: list["Run"] | None = None
    ) -> None:
        """Record which folds to train and with what. `origin` is `FoldFolder.origin`, less `versions` and `code`."""
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / ".lock"):
            self.check(recipe, origin["fingerprint"])
            earlier = {fold.number for fold in self.folds()}
            with suppress(Damaged, FileNotFoundError):  # it is about to be written again
                earlier = set(self.info()["folds"])
            for fold in self.folds():
                if not fold.started and not _is_planned(fold, recipe, origin["fingerprint"]):
                    fold.withdraw()
                    earlier.discard(fold.number)
            info = recipe.model_dump(include={"description", "published_accuracy"}) | recipe.ensemble.model_dump()
            info["members"] = [os.path.relpath(member.path, self.path) for member in members or []]
            info["folds"] = sorted({*earlier, *numbers})
            write_stored(self.path / RUN_FILE, {"name": name, **info})
            for fold in map(self.fold, [] if members else numbers):
                if not fold.finished:
                    versions = {package: version(package) for package in PACKAGES}
                    code = source_code.digests(recipe.own_code())
                    write_stored(fold.path / "origin.json", origin | {"versions": versions, "code": code})
                    write_bytes(fold.recipe_file, dumps(recipe).encode())

    def _numbered(self, prefix: str) -> list[int]:
        matches = (re.fullmatch(rf"{prefix}(-?\d+)", path.name) for path in self.path.glob(f"{prefix}*"))
        return sorted(int(match[1]) for match in matches if match)


def _is_planned(fold: FoldFolder, recipe: Recipe, fingerprint: str) -> bool:
    try:
        return not _difference(fold, recipe, fingerprint)
    except (Damaged, FileNotFoundError):
        return False


def other_data(data: Path, fingerprint: str) -> str:
    """The data that some work began on, and the beginning of a sentence on how to get it back."""
    then = data / "earlier" / f"{fingerprint}.arrow"
    way = f"Add --data {shlex.quote(str(then))}" if then.is_file() else "Repeat its settings"
    return f"other data ({data}, as it was then). {way}"


def _difference(fold: FoldFolder, recipe: Recipe, fingerprint: str) -> str:
    """What the fold was started with, and the beginning of a sentence on how to continue it."""
    if fold.origin()["fingerprint"] != fingerprint:
        return other_data(Path(fold.origin()["data"]), fold.origin()["fingerprint"])
    before, asked = fold.recipe().training_settings(), recipe.training_settings()
    if keys := [f"{key} = {before[key]!r} (now {value!r})" for key, value in asked.items() if before[key] != value]:
        if fold.finished and len(keys) == 1 and keys[0].startswith("train.epochs"):
            return f"{keys[0]}. `asc-dist extend` trains a finished run for longer. Or repeat its settings"
        return f"{listing(keys)}. Repeat its settings"
    code = fold.changed_code()
    return f"other code for {listing(code)}. Restore that code" if code else ""
