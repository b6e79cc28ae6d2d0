"""Runs a study on this machine."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path

from asc_dist.cluster.local import Workers, worker_count
from asc_dist.cluster.slurm.records import Queue, take_over
from asc_dist.engine import hardware
from asc_dist.engine.checks import check_recipe
from asc_dist.engine.earlier_models import check_pretrained
from asc_dist.engine.fold import train_planned
from asc_dist.errors import Stopped
from asc_dist.runs.folder import FoldFolder
from asc_dist.runs.study import SETTLED, Study, Trial
from asc_dist.system.console import say
from asc_dist.system.files import DEFAULT_DATA
from asc_dist.system.guard import guarding
from asc_dist.system.locks import check_locks
from asc_dist.workflows.crossval import attempt_each
from asc_dist.workflows.tune.request import StudyRequest, request_study
from asc_dist.workflows.tune.summary import Summary, describe, summarise
from asc_dist.workflows.tune.trials import conclude, plan_trial, propose

Outcome = Future[str | None]  # a failure's cause
MOST_WORKERS, TRIALS_PER_WORKER = 4, 8  # more workers would start too many trials that have nothing to learn from


def tune(
    recipe: Path | str,
    space: Sequence[str],
    *,
    trials: int | None = None,
    data: Path | str = DEFAULT_DATA,
    out: Path | str | None = None,
    overrides: Sequence[str] = (),
    prune: bool = True,
) -> Summary:
    """Begin, continue or extend a study. Each of `space` is `KEY=A,B,C` or `KEY=LOW:HIGH`."""
    tries = [space] if isinstance(space, str) else space
    return run_study(request_study(recipe, tries, trials, data, out, overrides, prune))


def run_study(request: StudyRequest) -> Summary:
    study, asked = request.study, range(1, request.info.trials + 1)
    check_locks(study.path)
    recipes = [(recipe, plan.copy) for plan in request.plans for recipe in plan.recipes().values()]
    if left := [trial for trial in map(study.trial, asked) if trial.state not in SETTLED]:
        for recipe, copy in recipes:
            check_recipe(recipe, 1, on_gpus=hardware.training_gpus() > 0)
            check_pretrained(recipe, copy, [1])
    with study.claim():
        _take_over(study)
        request.write()
        say(f"{len(left)} of {len(asked)} trial(s) to train.")
        most = min(len(asked), MOST_WORKERS, max(2, len(asked) // TRIALS_PER_WORKER))
        if left and (count := min(most, worker_count([recipe for recipe, _ in recipes] * most))) > 1:
            with Workers(count) as workers:
                _run_trials(study, left, 2 * count - 1, workers.submit)
        else:
            _run_trials(study, left, 1, _train_here)
        return summarise(study)


def _take_over(study: Study) -> None:
    queue = Queue()
    for path in study.job_files():
        queue.refuse_active(path)
    for path in study.job_files():
        path.unlink(missing_ok=True)


def _run_trials(study: Study, trials: Sequence[Trial], lag: int, submit: Callable[[FoldFolder], Outcome]) -> None:
    """Trial n knows exactly the trials up to n - lag, so the study is the same whichever worker is quicker."""
    running = deque[tuple[Trial, list[Outcome]]]()

    def wait_for_trials(up_to: float) -> None:
        while running and running[0][0].number <= up_to:
            trial, outcomes = running.popleft()
            for outcome in outcomes:
                outcome.result()  # the fold's folder has the cause of a failure
            guard.check()
            conclude(trial)
            say(describe(trial))

    with guarding(study.path) as guard:
        for trial in trials:
            wait_for_trials(trial.number - lag)
            if study.stop_file.exists():
                raise Stopped(f"{study.path} is saved before trial {trial.number}. Run the same command to continue.")
            propose(study, trial, trial.number - lag)
            take_over(folds := plan_trial(study, trial))
            running.append((trial, [submit(fold) for fold in folds]))
        wait_for_trials(float("inf"))


def _train_here(fold: FoldFolder) -> Outcome:
    outcome = Outcome()
    outcome.set_result(attempt_each([fold], train_planned).get(fold))
    return outcome
