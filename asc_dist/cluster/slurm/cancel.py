"""Ends the jobs of some runs, and no others. Checkpoints stay, so the same command continues later."""

from collections.abc import Sequence
from dataclasses import replace

from asc_dist.cluster.slurm import commands as slurm
from asc_dist.cluster.slurm.records import JobRecord, Queue, gather_file, one_at_a_time, retire
from asc_dist.runs.folder import Run
from asc_dist.runs.resolve import find_runs, with_parts
from asc_dist.runs.study import Study
from asc_dist.system.console import say

WAIT_SECONDS = 60


def cancel_runs(runs: Sequence[Run]) -> list[str]:
    """With their seeds and members. Returns a line about each fold or gather job, once they have saved."""
    named, parts = {seed.path.resolve(): seed for run in runs for seed in run.seeds()}, with_parts(list(runs))
    with one_at_a_time(parts):
        queue, folds = Queue(), [fold for run in parts for fold in run.folds() if not fold.finished]
        gathers = {run: record for run in named.values() if (record := queue.active(gather_file(run)))}
        tasks = {fold: record for fold in folds if (record := queue.active(fold.job_file))}
        local = [fold for fold in folds if fold not in tasks and fold.live]
        # A member's fold goes on while another run's gather job waits for it.
        homes = {member.path.parent for run in runs for member in run.members() if member != run}
        neighbours = (other for home in homes for other in find_runs(home))
        others = {seed for other in neighbours for seed in other.seeds() if seed.path.resolve() not in named}
        wanted = {id: run for run in others if (record := queue.active(gather_file(run))) for id in record.waits_for}
        spared = {f: wanted[t.id] for f, t in tasks.items() if t.id in wanted and f.run.path.resolve() not in named}
        tasks = {fold: record for fold, record in tasks.items() if fold not in spared}
        records = [*gathers.values(), *tasks.values()]
        if records:
            slurm.call("scancel", *(record.id for record in records), *_idle_caches(list(tasks.values()), queue))
        for fold in tasks:
            retire(fold, cancelled=True)
        for run, record in gathers.items():
            replace(record, cancelled=True).write(gather_file(run))
        for fold in local:
            fold.stop_file.touch()
        if all(any(fold.live for fold in local) or _any_active(records) for _ in slurm.backing_off(WAIT_SECONDS)):
            say("Some are still ending. `asc-dist status` shows when they have.")
    lines = [f"{fold.path}: cancelled job {record.id}" for fold, record in tasks.items()]
    lines += [f"{run.ensemble}: cancelled job {record.id}" for run, record in gathers.items()]
    lines += [f"{fold.path}: left alone, because {run.path} waits for it" for fold, run in spared.items()]
    return lines + [f"{fold.path}: asked its process to save and stop" for fold in local]


def cancel_study(study: Study) -> list[str]:
    """The jobs that aren't training go first, or they would start in the places of those that are."""
    with one_at_a_time([study]):
        queue, runs = Queue(), [trial.run for trial in study.proposed() if trial.run.exists]
        training = {job.id for run in runs for fold in run.member_folds() if (job := queue.active(fold.job_file))}
        idle = {path: job for path in study.job_files() if (job := queue.active(path)) and job.id not in training}
        if idle:
            slurm.call("scancel", *(record.id for record in idle.values()))
        for path, record in idle.items():
            replace(record, cancelled=True).write(path)
        lines = [f"{path.parent}: cancelled job {record.id}" for path, record in idle.items()]
        if study.live:
            study.stop_file.touch()
            lines.append(f"{study.path}: asked its process to start no further trial")
        return lines + cancel_runs(runs)


def _idle_caches(tasks: list[JobRecord], queue: Queue) -> list[str]:
    """The feature jobs that no other run's task waits for."""
    ours, caches = {record.id for record in tasks}, []
    for record in {record.name: record for record in tasks}.values():
        jobs = [job for job in queue.jobs(record.user).values() if job.active]
        token = record.name.rpartition("-")[2]
        if all(job.id in ours for job in jobs if job.name == record.name and job.id not in record.waits_for):
            caches += [job.id for job in jobs if job.id in record.waits_for and job.name.endswith(token)]
    return caches


def _any_active(records: list[JobRecord]) -> bool:
    queue = Queue()
    return any((job := queue.find(record)) and job.active for record in records)
