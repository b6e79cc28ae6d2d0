"""What happens before and after a trial's training, wherever that takes place."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tomli_w

from asc_dist.engine import pruning
from asc_dist.errors import Replaced, Stopped, UserError
from asc_dist.recipe.load import flatten, load, load_members
from asc_dist.recipe.space import Values, as_overrides
from asc_dist.runs.folder import FoldFolder
from asc_dist.runs.plan import make_plan
from asc_dist.runs.study import Proposal, Study, Trial
from asc_dist.system.files import write_bytes

AS_TRIAL = ["cv.purpose=trial", "cv.tuned_on=[]"]
SVM_KEYS = {"ensemble.kernels", "ensemble.c"}


def propose(study: Study, trial: Trial, known_up_to: int | None = None) -> None:
    """Choose its values, unless it has them, from the trials that have ended."""
    with study.lock():
        if trial.is_proposed:
            return
        info, others, start = study.info(), study.proposed(), load(study.start_file)
        known = [t for t in others if (known_up_to is None or t.number <= known_up_to) and t.state != "unfinished"]
        if (own := info.space.find(start)) and all(other.proposal().values != own for other in others):
            values = own
        else:
            from asc_dist.workflows.tune.search import choose  # slow to import

            seed = start.train.seed, trial.number
            pending = [other for other in others if other not in known]
            values = choose(info.space, known, pending, seed, lambda each: _fits(study.start_file, each))
        # Members have no common scale of progress, and a frozen backbone's head takes no time.
        prunable = info.prune and not start.ensemble.members and not start.model.is_frozen
        trial.propose(Proposal(values, [other.number for other in known], pruning.bars(known) if prunable else []))


def plan_trial(study: Study, trial: Trial) -> list[FoldFolder]:
    """Returns the folds that are still to be trained. If there is a fault, the trial has failed and there are none."""
    trial.error_file.unlink(missing_ok=True)
    with _failing(trial):
        # On a small data set an SVM does well even on an untrained network, which would hide what training has done.
        output = ["ensemble.kernels=[]"] if SVM_KEYS.isdisjoint(trial.proposal().values) else []
        table = flatten(study.start_file, [*trial.overrides(), *AS_TRIAL, *output])
        write_bytes(trial.recipe_file, tomli_w.dumps(table).encode())
        plan = make_plan([trial.recipe_file], study.info().data, trial.path)
        if plan.copy.fingerprint != study.info().fingerprint:
            raise UserError(f"The data in {plan.copy.path} has changed since the study began. Restore it.")
        plan.write()
        return plan.unfinished()
    return []


def conclude(trial: Trial) -> None:
    """Gather a trial that has trained to its end. Its score is that of its ensemble."""
    if trial.has_trained and trial.state == "unfinished":
        from asc_dist.ensemble.gather import gather  # slow to import

        with _failing(trial):
            gather([trial.run])


def _fits(source: Path, values: Values) -> bool:
    try:
        if load(source, overrides := as_overrides(values)).ensemble.members:
            load_members(source, overrides)
    except UserError:
        return False
    return True


@contextmanager
def _failing(trial: Trial) -> Iterator[None]:
    try:
        yield
    except (Stopped, Replaced):
        raise
    except UserError as error:
        write_bytes(trial.error_file, f"{' '.join(str(error).splitlines())}\n".encode())
