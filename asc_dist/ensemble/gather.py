"""The gather step: an SVM per fold and kernel, combined so that no member scores a location that it trained on."""

import hashlib
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

import numpy as np
import torch

from asc_dist.data.clip import hash_of
from asc_dist.data.seen import has_seen
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.ensemble.card import write_card
from asc_dist.ensemble.novelty import Novelty
from asc_dist.ensemble.svm import Svm
from asc_dist.ensemble.tally import HeldOut, carried_over, tally
from asc_dist.errors import UserError, listing, suggestion
from asc_dist.models import model_file
from asc_dist.recipe.schema import Combine, Kernel
from asc_dist.runs.folder import MODEL, SCORES, FoldFolder, Run
from asc_dist.runs.published import published_for
from asc_dist.scoring.scores import Scores, targets
from asc_dist.system.console import progress, say
from asc_dist.system.files import Damaged


def gather(runs: Sequence[Run], out: Path | None = None, kernels: Sequence[str] = ()) -> Path:
    """One ensemble of all the folds that `runs` were asked to train. Returns its folder."""
    runs = list({run.path.resolve(): run for run in runs}.values())
    kernels = check_kernels(kernels)
    folder = Path(out).expanduser() if out else _default_folder(runs)
    check_folds([fold for run in runs for fold in run.member_folds()], runs)
    with ensemble_folder.drafting(folder, runs) as draft:
        _gather(runs, kernels, draft)
    return folder


def _gather(runs: Sequence[Run], kernels: list[str], draft: Path) -> None:
    """The runs are read afresh, since another command may have added folds while this one waited for the folder."""
    folder, infos = draft.parent, [run.info() for run in runs]
    own_kernels = sorted({kernel for info in infos for kernel in info["kernels"]})
    asked = [(fold, info["c"]) for run, info in zip(runs, infos) for fold in run.member_folds()]
    check_folds([fold for fold, _ in asked], runs)
    tags = asked[0][0].metrics()["multi_label"]
    if tags and kernels:
        raise UserError(f"{runs[0].path} gives a clip several labels, and an SVM gives it one. Leave out --kernel.")
    kernels = [] if tags else kernels or own_kernels
    how: Combine = "product" if all(info["combine"] == "product" for info in infos) and not tags else "mean"
    is_final = asked[0][0].recipe().cv.purpose == "final"
    if is_final and (len(runs) > 1 or kernels != ([] if tags else own_kernels)):
        raise UserError(f"{runs[0].path} is a final model, whose scores are those of its run. Gather that run instead.")
    # By content, so that a fold counts once however many of the runs share it or hold a copy.
    members: dict[str, tuple[FoldFolder, float]] = {}
    for fold, c in asked:
        with _naming_the_way_out():
            ensemble_folder.check_model(fold, [folder, *(run.ensemble for run in runs)])
        members.setdefault(_digest(fold), (fold, c))
    folds = [fold for fold, _ in members.values()]
    stated = infos[0]["published_accuracy"] if len(runs) == 1 and kernels == own_kernels else None
    about = {
        "name": "+".join(dict.fromkeys(info["name"] for info in infos)),
        **{key: folds[0].origin()[key] for key in ("data_name", "synthetic", "fingerprint")},
        "kernels": kernels,
        "combine": how,
        "members": [ensemble_folder.describe_member(folder, n, fold) for n, fold in enumerate(folds, 1)],
        "inputs": hash_of([stated, *((digest, c) for digest, (_, c) in members.items())]),
    }
    if ensemble_folder.holds(folder, about):
        say(f"{folder} is up to date.")
        return
    say(f"Gathering {len(folds)} fold(s) into {folder}.")
    held_out = []
    with progress("Fitting SVMs" if kernels else "Gathering", len(folds)) as advance, _naming_the_way_out():
        for (fold, c), member in zip(members.values(), about["members"]):
            svms, novelty, part = _fit_member(fold, kernels, c)
            ensemble_folder.write_member(draft / member["folder"], fold, svms, novelty)
            held_out.append(part)
            advance()
    if is_final:
        scores, figures, calibration = carried_over(runs[0])
    else:
        with progress("Calibrating"):
            scores, figures, calibration = tally(held_out, how)
        figures |= {"kernels": kernels, "diverged": any(fold.metrics()["diverged"] for fold in folds)}
    published = published_for(runs[0], folds, kernels) if len(runs) == 1 else None
    about |= {"published_accuracy": published and published.accuracy, "classes": scores.classes}
    ensemble_folder.publish(draft, about, scores, figures, calibration)
    write_card(folder, folds)


@contextmanager
def _naming_the_way_out() -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise Damaged(error.path, error.cause, "Repeat the `asc-dist cv` command to make it again.") from None


def check_kernels(kernels: Sequence[str]) -> list[str]:
    if unknown := [kernel for kernel in kernels if kernel not in get_args(Kernel)]:
        raise UserError(f"There is no kernel {unknown[0]}. {suggestion(unknown[0], get_args(Kernel))}")
    return sorted(set(kernels))


def check_folds(folds: Sequence[FoldFolder], runs: Sequence[Run]) -> None:
    """Refuse to average over what is missing, unfinished or from other data."""
    for run in runs:
        if not run.member_folds():
            raise UserError(f"{run.path} has no folds. Train them with `asc-dist cv RECIPE`.")
    if faults := [f"{fold.path} {lack}" for fold in dict.fromkeys(folds) if (lack := _lack(fold))]:
        raise UserError(
            f"No ensemble was made: {listing(faults, 20)}. Repeat the `asc-dist cv` command to train what is left. "
            f"`asc-dist status {shlex.join(str(run.path) for run in runs)}` shows each fold's state."
        )
    first = folds[0].origin()
    if others := [fold for fold in folds if fold.origin()["fingerprint"] != first["fingerprint"]]:
        raise UserError(
            f"{listing(fold.path for fold in others)} trained on other data ({others[0].origin()['data']}) than "
            f"{folds[0].path} ({first['data']}). Gather runs of one data copy, or train them again on it."
        )
    kinds = {(fold.metrics()["multi_label"], fold.recipe().cv.purpose): fold.path for fold in folds}
    if len(kinds) > 1:
        raise UserError(
            f"{listing(kinds.values())} can't vote together: taggers, trials and final models mix only with their kind."
        )


def _lack(fold: FoldFolder) -> str:
    if not fold.recipe_file.is_file():
        return "is missing"
    if not fold.finished:
        return "has failed" if fold.error_file.exists() else "is unfinished"
    return "" if (fold.path / SCORES).is_file() else f"has lost its {SCORES}"


def _digest(fold: FoldFolder) -> str:
    return hash_of(hashlib.sha256((fold.path / name).read_bytes()).hexdigest() for name in (MODEL, SCORES))


def _default_folder(runs: Sequence[Run]) -> Path:
    if len(runs) == 1:
        return runs[0].ensemble
    name = "+".join(run.path.resolve().name for run in runs)
    if len(name.encode()) > 200:
        name = f"{name[:40]}+{hash_of([name])}"
    return Path(os.path.normpath(runs[0].path / "..")) / name


def _fit_member(fold: FoldFolder, kernels: Sequence[str], c: float) -> tuple[dict[str, Svm], Novelty, HeldOut]:
    scores = Scores.read(fold.path / SCORES)
    if not np.isfinite(scores.embeddings).all():
        raise UserError(f"{fold.path} has embeddings that are not finite. Delete it and train with a lower rate.")
    train, test = scores.select(~scores.is_test), scores.select(scores.is_test)
    seen = model_file.seen_hashes(fold.path / MODEL)
    if 2 * sum(has_seen(seen, clip) for clip in test.clips) > len(test.clips):
        raise UserError(
            f"{fold.path / MODEL} trained on that fold's test clips, so it is another fold's model. Put the right one "
            "back, or move it away and repeat the `asc-dist cv` command."
        )
    svms = _fit_svms(train, kernels, c, fold.recipe().data.balance) if kernels else {}
    novelty = Novelty.fit(torch.from_numpy(train.embeddings))
    return svms, novelty, HeldOut.of(fold, test, svms, novelty, scores.tests_official_set)


def _fit_svms(train: Scores, kernels: Sequence[str], c: float, balance: bool) -> dict[str, Svm]:
    """They `balance` the classes if the network did, or they would undo that."""
    from asc_dist.ensemble import svm_fit  # scikit-learn takes seconds to import

    labels = targets(train.clips, train.classes).argmax(1)
    labels, parts = (np.repeat(x, train.crop_counts) for x in (labels, svm_fit.calibration_parts(train.clips)))
    return {k: svm_fit.fit(train.embeddings, labels, parts, len(train.classes), k, c, balance) for k in kernels}
