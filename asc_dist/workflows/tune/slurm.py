"""A study on SLURM: queuing it, and the work of one of its tasks."""

from asc_dist.cluster.slurm.profile import Profile
from asc_dist.cluster.slurm.study import StudySubmitter
from asc_dist.cluster.slurm.submit import check_before_queueing
from asc_dist.cluster.slurm.task import supervise
from asc_dist.errors import UserError
from asc_dist.runs.study import SETTLED, Study
from asc_dist.system.console import say
from asc_dist.workflows.tune.request import StudyRequest
from asc_dist.workflows.tune.trials import conclude, plan_trial, propose


def submit_study(request: StudyRequest, profile: Profile, *, dry_run: bool = False) -> list[str]:
    """Returns a line about each job, and none if every trial has ended."""
    for plan in request.plans:
        for fold, recipe in plan.recipes().items():
            check_before_queueing(recipe, plan.copy, [fold.number], profile)
    submitter = StudySubmitter(request.study, request.info.trials, profile)
    if dry_run:
        return submitter.describe()
    submitter.try_out()
    with request.study.claim():
        request.write()
        return submitter.send()


def run_task(study: Study, number: int, processes: int, requeues: int, rendezvous: str | None) -> None:
    trial = study.trial(number)
    propose(study, trial)
    say(f"Trial {number}: {', '.join(trial.overrides())}")
    for fold in plan_trial(study, trial):
        try:
            supervise(fold, processes, requeues, rendezvous)
        except UserError:
            if trial.state not in SETTLED:  # divergence is a result like any other
                raise
        if not fold.finished:  # or requeued, or cancelled
            return
    conclude(trial)
    if trial.state == "failed":
        raise UserError(trial.error)
