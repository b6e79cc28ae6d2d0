"""The ensemble folder's format. Only what reads a model imports torch, so that `status` stays quick.

ensemble.json                       what it is made of
members/N/model.safetensors         a copy of a fold's model
members/N/svm-KERNEL.safetensors    its SVMs
members/N/novelty.safetensors       what its training clips' embeddings are like
calibration.safetensors             temperature and threshold
README.md, .gitignore               the model card, and what stays out of an upload
scores.parquet, predictions.csv     the held-out clips
metrics.json                        written last: it marks the ensemble as finished
"""

import hashlib
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from filelock import FileLock

from asc_dist.data.seen import has_seen
from asc_dist.errors import UserError
from asc_dist.recipe.schema import Combine
from asc_dist.runs.folder import (
    ENSEMBLE_FILE,
    METRICS,
    MODEL,
    SCORES,
    FoldFolder,
    Run,
    read_metrics,
    read_stored,
    write_stored,
)
from asc_dist.runs.resolve import run_around
from asc_dist.system.console import say
from asc_dist.system.files import Damaged, sync, write_bytes
from asc_dist.system.tables import csv_line, header_with_classes

if TYPE_CHECKING:
    from asc_dist.data.clip import Clip
    from asc_dist.ensemble.calibration import Calibration
    from asc_dist.ensemble.novelty import Novelty
    from asc_dist.ensemble.svm import Svm
    from asc_dist.models.classifier import Classifier
    from asc_dist.scoring.scores import Scores

MEMBERS, PREDICTIONS = "members", "predictions.csv"
CALIBRATION, NOVELTY = "calibration.safetensors", "novelty.safetensors"
_DRAFT = ".gathering"


class Member(NamedTuple):
    name: str
    fold: int
    classifier: "Classifier"
    svms: "dict[str, Svm]"  # by kernel: (crops, embedding) -> probabilities in the order of `classifier.classes`
    combine: Combine = "mean"  # the same for all that vote together
    calibration: "Calibration | None" = None  # likewise. One fold has none, nor has an ensemble from 0.1.0.
    novelty: "Novelty | None" = None  # with a calibration

    def trained_on(self, clip: "Clip") -> bool:
        return has_seen(self.classifier.seen_hashes, clip)


def is_ensemble(folder: Path) -> bool:
    return (folder / ENSEMBLE_FILE).is_file()


def finished(folder: Path) -> bool:
    """Whole and, if it is a run's own, made of that run's folds as they are now."""
    return not _fault(folder)


def info(folder: Path) -> dict[str, Any]:
    """`name`, `published_accuracy`, `data_name`, `synthetic`, `fingerprint`, `classes`, `kernels` and `combine`.

    `threshold` is None without a calibration.
    Each of its `members` has `name`, `fold`, and as paths from `folder` its own `folder` and its `source` fold.
    """
    if fault := _fault(folder):
        raise UserError(fault)
    return _about(folder)


def summary(about: dict[str, Any]) -> str:
    """Of an ensemble's `info`."""
    svms = f"{' and '.join(about['kernels']) or 'no'} SVMs"
    return f"{len(about['members'])} member(s), with {svms}{', combined by product' * (about['combine'] == 'product')}"


def metrics(folder: Path) -> dict[str, Any]:
    info(folder)
    return read_metrics(folder)


def load(folder: Path, *, trust_code: bool = False) -> list[Member]:
    """On the CPU, ready to score."""
    from asc_dist.models import model_file

    about, members = info(folder), []
    try:
        calibration = read_calibration(folder)
        for member in about["members"]:
            svms, novelty = _fitted(folder / member["folder"], about)
            classifier = model_file.load(folder / member["folder"] / MODEL, trust_code=trust_code)
            members.append(
                Member(member["name"], member["fold"], classifier, svms, about["combine"], calibration, novelty)
            )
    except Damaged as error:
        raise Damaged(error.path, error.cause, _gather_again(folder)) from None
    return members


def read_calibration(folder: Path) -> "Calibration | None":
    from asc_dist.ensemble.calibration import Calibration

    return None if _about(folder)["threshold"] is None else Calibration.load(folder / CALIBRATION)


def _fitted(member: Path, about: dict[str, Any]) -> "tuple[dict[str, Svm], Novelty | None]":
    from asc_dist.ensemble.novelty import Novelty
    from asc_dist.ensemble.svm import Svm

    svms = {kernel: Svm.load(_svm_file(member, kernel)) for kernel in about["kernels"]}
    return svms, None if about["threshold"] is None else Novelty.load(member / NOVELTY)


def describe_member(folder: Path, number: int, fold: FoldFolder) -> dict[str, Any]:
    return {
        "name": fold.run.info()["name"],
        "fold": fold.number,
        "folder": f"{MEMBERS}/{number}",
        "source": os.path.relpath(fold.path.resolve(), folder.resolve()),
        "stamp": _stamp(fold),
    }


def holds(folder: Path, about: dict[str, Any]) -> bool:
    """Whether the ensemble that `about` describes is here already, with all its files whole."""
    from asc_dist.models import model_file
    from asc_dist.scoring.scores import Scores

    try:
        if not about.items() <= _about(folder).items():
            return False
        read_metrics(folder)
        read_calibration(folder)
        for member in about["members"]:
            model_file.read(folder / member["folder"] / MODEL)
            _fitted(folder / member["folder"], _about(folder))
        return (folder / PREDICTIONS).read_bytes() == _predictions(Scores.read(folder / SCORES))
    except (Damaged, FileNotFoundError):
        return False


def check_model(fold: FoldFolder, ensembles: Sequence[Path] = ()) -> None:
    """Restore a finished fold's damaged model from an ensemble's copy, or else raise `Damaged`."""
    from asc_dist.models import model_file

    path, copies = fold.path / MODEL, _copies(fold, ensembles)
    try:
        model_file.read(path)
    except Damaged:
        if not (copy := next(copies, None)):
            raise
        write_bytes(path, copy.read_bytes())
        say(f"{path} was damaged, and is restored from {copy}.")
        return
    # No checksum shows that another model has taken its place, and a model from 0.1.0 has none.
    if (copy := next(copies, None)) and copy.read_bytes() != path.read_bytes():
        raise UserError(
            f"{path} and its copy {copy} differ, so one is damaged or has been replaced. `asc-dist evaluate` on each "
            "shows which. Move that one away, and repeat this command."
        )


def _copies(fold: FoldFolder, ensembles: Sequence[Path]) -> Iterator[Path]:
    """The readable copies of the fold's model, in these ensembles and in those of its run and the run around that."""
    from asc_dist.models import model_file

    outer = run_around(fold.run.path)
    for folder in (fold.run.ensemble, *ensembles, *([outer.ensemble] if outer else [])):
        with suppress(Damaged, OSError):
            for member in _about(folder)["members"]:
                if member["stamp"] == _stamp(fold):
                    model_file.read(copy := folder / member["folder"] / MODEL)
                    yield copy


@contextmanager
def drafting(folder: Path, runs: Sequence[Run]) -> Iterator[Path]:
    """Be the only writer of `folder`, and yield a place for the ensemble of `runs`, which `publish` moves in."""
    _check_destination(folder, runs)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        _check_destination(folder, runs)  # another command may have had the lock
        shutil.rmtree(folder / _DRAFT, ignore_errors=True)
        try:
            yield folder / _DRAFT
        finally:
            shutil.rmtree(folder / _DRAFT, ignore_errors=True)


def _check_destination(folder: Path, runs: Sequence[Run]) -> None:
    way_out = "Give --out a new or empty folder."
    # One listing, since another command may be publishing. It moves ensemble.json in first.
    names = {path.name for path in folder.glob("*") if not path.name.startswith(".")}
    if owner := _owner(folder):
        if [run.path.resolve() for run in runs] != [owner.path.resolve()]:
            raise UserError(f"{folder} is the place of {owner.path}'s own ensemble. {way_out}")
    elif folder.is_file() or (names and (ENSEMBLE_FILE not in names or not _is_ours(folder))):
        raise UserError(f"{folder} holds something other than an ensemble, or a damaged one. {way_out}")
    elif names:
        folds = [fold for run in runs for fold in run.member_folds()]
        places, stamps = {fold.run.path.resolve() for fold in folds}, {_stamp(fold) for fold in folds if fold.finished}
        for member in _about(folder)["members"]:
            if (source := (folder / member["source"]).resolve().parent) not in places and member["stamp"] not in stamps:
                raise UserError(f"{folder} holds an ensemble of another run, {source}. {way_out}")


def _is_ours(folder: Path) -> bool:
    try:
        return "inputs" in _about(folder)
    except Damaged:
        return False


def write_member(path: Path, fold: FoldFolder, svms: "Mapping[str, Svm]", novelty: "Novelty") -> None:
    novelty.save(path / NOVELTY)
    write_bytes(path / MODEL, (fold.path / MODEL).read_bytes())
    for kernel, svm in svms.items():
        svm.save(_svm_file(path, kernel))


def publish(
    draft: Path, about: dict[str, Any], scores: "Scores", figures: dict[str, Any], calibration: "Calibration | None"
) -> None:
    """An earlier ensemble gives way only once the new one is whole. Other files in the folder stay."""
    folder = draft.parent
    write_stored(draft / ENSEMBLE_FILE, about | {"threshold": calibration and calibration.threshold})
    if calibration:
        calibration.save(draft / CALIBRATION)
    scores.write(draft / SCORES)
    write_bytes(draft / PREDICTIONS, _predictions(scores))
    write_stored(draft / METRICS, figures)

    (folder / METRICS).unlink(missing_ok=True)
    sync(folder)
    if (folder / MEMBERS).exists():
        (folder / MEMBERS).rename(draft / "earlier")
    (folder / CALIBRATION).unlink(missing_ok=True)
    for name in (ENSEMBLE_FILE, MEMBERS, *[CALIBRATION] * bool(calibration), SCORES, PREDICTIONS, METRICS):
        (draft / name).replace(folder / name)
        sync(folder)


def _predictions(scores: "Scores") -> bytes:
    lines = [csv_line(header_with_classes(["filename", "label", "prediction"], scores.classes))]
    for clip, row in zip(scores.clips, scores.probabilities):
        lines.append(csv_line([clip.filename, ",".join(clip.labels), scores.classes[row.argmax()], *row]))
    return "".join(lines).encode()


def _about(folder: Path) -> dict[str, Any]:
    return {"combine": "mean", "threshold": None} | read_stored(folder / ENSEMBLE_FILE, members=list, kernels=list)


def _svm_file(member: Path, kernel: str) -> Path:
    return member / f"svm-{kernel}.safetensors"


def _stamp(fold: FoldFolder) -> str:
    """Its figures, at full precision, tell one training from another without reading the weights."""
    return hashlib.sha256((fold.path / METRICS).read_bytes()).hexdigest()[:16]


def _owner(folder: Path) -> Run | None:
    """The run whose own ensemble belongs here."""
    run = run_around(folder)
    return run if run and run.ensemble.resolve() == folder.resolve() else None


def _gather_again(folder: Path) -> str:
    own = _owner(folder)
    return f"Gather it with `asc-dist ensemble {shlex.quote(str(own.path)) if own else 'RUN...'}`."


def _fault(folder: Path) -> str:
    own, again = _owner(folder), _gather_again(folder)
    if not is_ensemble(folder) or not (folder / METRICS).is_file():
        return f"{folder} holds no finished ensemble. {again}"
    try:
        folds = own.member_folds() if own else []
    except UserError:  # its members' runs are gone, and the ensemble needs none of them
        folds = []
    try:
        stamps = {member["stamp"] for member in _about(folder)["members"]}
    except Damaged as error:
        raise Damaged(error.path, error.cause, again) from None
    for fold in folds:
        if fold.recipe_file.is_file() and not (fold.finished and _stamp(fold) in stamps):
            return f"{folder} is out of date: {fold.path} was added or started again since. {again}"
    return ""
