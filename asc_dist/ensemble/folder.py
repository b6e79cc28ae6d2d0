"""The ensemble folder's format. Only `load` imports torch, so that `status` stays quick.

ensemble.json                       what it is made of
members/N/model.safetensors         a copy of a fold's model
members/N/svm-KERNEL.safetensors    its SVMs
scores.parquet, predictions.csv     the held-out clips
metrics.json                        written last: it marks the ensemble as finished
"""

import hashlib
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from filelock import FileLock

from asc_dist.data.seen import has_seen
from asc_dist.errors import UserError
from asc_dist.runs.folder import (
    ENSEMBLE_FILE,
    METRICS,
    MODEL,
    SCORES,
    FoldFolder,
    read_metrics,
    read_stored,
    write_stored,
)
from asc_dist.runs.resolve import run_around
from asc_dist.system.files import sync, write_bytes
from asc_dist.system.tables import csv_line, header_with_classes

if TYPE_CHECKING:
    from asc_dist.data.copy import Clip
    from asc_dist.ensemble.svm import Svm
    from asc_dist.models.classifier import Classifier
    from asc_dist.scoring.scores import Scores

MEMBERS, PREDICTIONS = "members", "predictions.csv"
_DRAFT = ".gathering"


class Member(NamedTuple):
    name: str
    fold: int
    classifier: "Classifier"
    svms: "dict[str, Svm]"  # by kernel: (crops, embedding) -> probabilities in the order of `classifier.classes`

    def trained_on(self, clip: "Clip") -> bool:
        return has_seen(self.classifier.seen_hashes, clip)


def is_ensemble(folder: Path) -> bool:
    return (folder / ENSEMBLE_FILE).is_file()


def finished(folder: Path) -> bool:
    """Whole and, if it is a run's own, made of that run's folds as they are now."""
    return not _fault(folder)


def info(folder: Path) -> dict[str, Any]:
    """`name`, `published_accuracy`, `data_name`, `synthetic`, `fingerprint`, `classes`, `kernels` and `members`.

    A member has `name`, `fold`, and as paths from `folder` its own `folder` and its `source` fold.
    """
    if fault := _fault(folder):
        raise UserError(fault)
    return read_stored(folder / ENSEMBLE_FILE)


def metrics(folder: Path) -> dict[str, Any]:
    info(folder)
    return read_metrics(folder)


def load(folder: Path, *, trust_code: bool = False) -> list[Member]:
    """On the CPU, ready to score."""
    from asc_dist.ensemble.svm import Svm
    from asc_dist.models import model_file

    about, members = info(folder), []
    for member in about["members"]:
        path = folder / member["folder"]
        svms = {kernel: Svm.load(_svm_file(path, kernel)) for kernel in about["kernels"]}
        classifier = model_file.load(path / MODEL, trust_code=trust_code)
        members.append(Member(member["name"], member["fold"], classifier, svms))
    return members


def describe_member(folder: Path, number: int, fold: FoldFolder) -> dict[str, Any]:
    return {
        "name": fold.run.info()["name"],
        "fold": fold.number,
        "folder": f"{MEMBERS}/{number}",
        "source": os.path.relpath(fold.path.resolve(), folder.resolve()),
        "stamp": _stamp(fold),
    }


def holds(folder: Path, about: dict[str, Any]) -> bool:
    """Whether the ensemble that `about` describes is here already, with all its files."""
    members = [folder / member["folder"] for member in about["members"]]
    files = [folder / name for name in (ENSEMBLE_FILE, SCORES, PREDICTIONS, METRICS)]
    files += [file for path in members for file in (path / MODEL, *(_svm_file(path, k) for k in about["kernels"]))]
    return all(file.is_file() for file in files) and about.items() <= read_stored(folder / ENSEMBLE_FILE).items()


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Be the only writer of `folder`, and yield a place for the new ensemble, which `publish` moves in."""
    if is_ensemble(folder):
        foreign = "inputs" not in read_stored(folder / ENSEMBLE_FILE)
    else:
        foreign = folder.is_file() or any(not path.name.startswith(".") for path in folder.glob("*"))
    if foreign:
        raise UserError(f"{folder} holds something other than an ensemble. Give --out a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        shutil.rmtree(folder / _DRAFT, ignore_errors=True)
        try:
            yield folder / _DRAFT
        finally:
            shutil.rmtree(folder / _DRAFT, ignore_errors=True)


def write_member(path: Path, fold: FoldFolder, svms: "Mapping[str, Svm]") -> None:
    write_bytes(path / MODEL, (fold.path / MODEL).read_bytes())
    for kernel, svm in svms.items():
        svm.save(_svm_file(path, kernel))


def publish(draft: Path, about: dict[str, Any], scores: "Scores", figures: dict[str, Any]) -> None:
    """An earlier ensemble gives way only once the new one is whole. Other files in the folder stay."""
    folder = draft.parent
    write_stored(draft / ENSEMBLE_FILE, about)
    scores.write(draft / SCORES)
    lines = [csv_line(header_with_classes(["filename", "label", "prediction"], scores.classes))]
    for clip, row in zip(scores.clips, scores.probabilities):
        lines.append(csv_line([clip.filename, clip.label, scores.classes[row.argmax()], *row]))
    write_bytes(draft / PREDICTIONS, "".join(lines).encode())
    write_stored(draft / METRICS, figures)

    (folder / METRICS).unlink(missing_ok=True)
    sync(folder)
    if (folder / MEMBERS).exists():
        (folder / MEMBERS).rename(draft / "earlier")
    for name in (ENSEMBLE_FILE, MEMBERS, SCORES, PREDICTIONS, METRICS):
        (draft / name).replace(folder / name)
        sync(folder)


def _svm_file(member: Path, kernel: str) -> Path:
    return member / f"svm-{kernel}.safetensors"


def _stamp(fold: FoldFolder) -> str:
    """Its figures, at full precision, tell one training from another without reading the weights."""
    return hashlib.sha256((fold.path / METRICS).read_bytes()).hexdigest()[:16]


def _fault(folder: Path) -> str:
    run = run_around(folder)
    own = run if run and run.ensemble.resolve() == folder.resolve() else None
    again = f"Gather it with `asc-dist ensemble {shlex.quote(str(own.path)) if own else 'RUN...'}`."
    if not is_ensemble(folder) or not (folder / METRICS).is_file():
        return f"{folder} holds no finished ensemble. {again}"
    try:
        folds = own.member_folds() if own else []
    except UserError:  # its members' runs are gone, and the ensemble needs none of them
        folds = []
    stamps = {member["stamp"] for member in read_stored(folder / ENSEMBLE_FILE)["members"]}
    for fold in folds:
        if fold.recipe_file.is_file() and not (fold.finished and _stamp(fold) in stamps):
            return f"{folder} is out of date: {fold.path} was added or started again since. {again}"
    return ""
