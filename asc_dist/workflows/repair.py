"""Makes a fold's damaged or lost results again, at the least cost: from a copy, by scoring, or else by training."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from asc_dist.engine import hardware
from asc_dist.engine.results import score_fold, write_results
from asc_dist.engine.setup import FoldSetup
from asc_dist.ensemble.folder import check_model
from asc_dist.models import model_file
from asc_dist.runs.folder import METRICS, MODEL, SCORES, FoldFolder
from asc_dist.scoring.scores import Scores
from asc_dist.system.console import say
from asc_dist.system.files import Damaged


def repair(folds: Iterable[FoldFolder]) -> None:
    """Afterwards each fold is either finished and whole, or unfinished."""
    for fold in folds:
        has_trained = fold.finished or ((fold.path / MODEL).exists() and not fold.checkpoint.exists())
        if has_trained and not fold.live:
            _repair(fold)


def _repair(fold: FoldFolder) -> None:
    if not _is_whole(lambda: check_model(fold)):
        say(f"{fold.path / MODEL} is damaged and has no good copy, so the fold is trained again.")
        with fold.claim():
            (fold.path / METRICS).unlink(missing_ok=True)
            (fold.path / MODEL).unlink(missing_ok=True)
    elif not (_is_whole(fold.metrics) and _is_whole(lambda: Scores.read(fold.path / SCORES))):
        say(f"The scores of {fold.path} are damaged, so its model scores the clips again.")
        with fold.claim():
            _score_again(fold)


def _is_whole(read: Callable[[], object]) -> bool:
    try:
        read()
    except (Damaged, FileNotFoundError):
        return False
    return True


def _score_again(fold: FoldFolder) -> None:
    torch_device = hardware.default_torch_device()
    classifier = model_file.load(fold.path / MODEL, trust_code=fold.recipe().model.name).place(torch_device)
    setup = replace(FoldSetup.of(fold, torch_device), classifier=classifier)
    step = max((line["step"] for line in fold.log()), default=0)
    write_results(setup, fold, score_fold(setup), {"step": step})
