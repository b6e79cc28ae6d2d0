"""Whether one of the papers' figures may stand beside a score.

A recipe keeps its `published_accuracy` only while it has the published settings, which `recipe/load` sees to. The rest
is decided here: the data, the clips, who voted on them, and through which output.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from asc_dist.recipe.schema import PAPERS_DATA
from asc_dist.runs.folder import FoldFolder, Run
from asc_dist.scoring.figures import SOFTMAX, SVM


class Published(NamedTuple):
    accuracy: float  # in percent, on DCASE2020's official test set
    output: str  # the papers' submissions are SVM ensembles, and their single systems are not


def is_papers_data(origin: dict[str, Any]) -> bool:
    return origin["data_name"] == PAPERS_DATA


def published_for(run: Run, folds: Sequence[FoldFolder], kernels: Sequence[str] | None = None) -> Published | None:
    """For these folds of the run and, if it is gathered, these kernels."""
    info = run.info()
    # The papers' figures are those of fold 1's members alone.
    voters = {fold.number for fold in folds if fold.number == 1 or fold.recipe().cv.hold_out_official_test is True}
    if info["published_accuracy"] is None or voters != {1} or not is_papers_data(folds[0].origin()):
        return None
    if kernels is not None and set(kernels) != set(info["kernels"]):
        return None
    return Published(info["published_accuracy"], SVM if info["members"] else SOFTMAX)


def stored_with(ensemble: dict[str, Any]) -> Published | None:
    """What `published_for` gave when this ensemble.json was written."""
    single = ensemble["name"] in {member["name"] for member in ensemble["members"]}
    accuracy = ensemble["published_accuracy"]
    return None if accuracy is None else Published(accuracy, SOFTMAX if single else SVM)
