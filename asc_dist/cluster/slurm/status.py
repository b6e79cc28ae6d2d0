"""Where each fold stands, from its folder and from SLURM's queue."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from asc_dist.cluster.slurm import commands as slurm
from asc_dist.cluster.slurm.records import JobRecord, Queue, gather_file, last_job_file
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.runs import training_log
from asc_dist.runs.folder import METRICS, FoldFolder, Run, read_metrics
from asc_dist.runs.study import Study, Trial
from asc_dist.scoring.figures import headline
from asc_dist.system.files import tail

ERROR_LINES = 4
ON_A_NODE = {"RUNNING", "CONFIGURING", "SIGNALING", "STAGE_OUT", "RESIZING"}


@dataclass
class Status:
    name: str
    state: str  # not started, queued, running, requeued, stopped, cancelled, failed, done; or a trial's state
    job: str = ""
    note: str = ""
    progress: float | None = None
    seconds_left: float | None = None  # of training, at the latest speed
    score: str = ""
    error: list[str] = field(default_factory=list)
    log: str = ""


def statuses(run: Run, queue: Queue) -> list[Status]:
    """One for each of its own folds, then one for its ensemble if it has or expects one."""
    folds = [] if run.info()["members"] else run.member_folds()
    return [*(_titled(_fold(fold, queue), fold) for fold in folds), *filter(None, [_ensemble(run, queue)])]


def study_statuses(study: Study, queue: Queue) -> list[Status]:
    """One for each trial, then one for the summary."""
    rows = [_trial(trial, queue) for trial in study.trials()]
    summary = _of_job(study.job_file, queue)
    if study.best_file.exists() and _modified(study.table_file) >= _modified(study.job_file) and not study.live:
        summary = Status("", "done", note=str(study.best_file))
    return [*rows, replace(summary, name="summary")]


def _trial(trial: Trial, queue: Queue) -> Status:
    state, status = trial.state, _of_job(trial.job_file, queue)
    if state in ("done", "pruned"):
        status = Status("", state, score=headline(trial.metrics(), with_interval=False))
    elif trial.run.exists and (folds := [fold for fold in trial.run.member_folds() if not fold.finished]):
        own = _fold(folds[0], queue)
        # A task that is submitted again takes up its fold only once it runs.
        status = status if status.job not in ("", own.job) and status.state != "failed" else own
        status.state = state if state == "diverged" else status.state
    elif trial.error:
        status = Status("", state, error=[trial.error])
    note = ", ".join(filter(None, [status.note, *trial.overrides()]))
    return replace(status, name=f"trial {trial.number}", note=note)


def _of_job(path: Path, queue: Queue) -> Status:
    """Of a job that has left no results."""
    if not (record := JobRecord.read(path)):
        return Status("", "not started")
    if (job := queue.find(record)) and job.active:
        state, note = _in_queue(job)
        return Status("", state, record.id, note)
    if record.cancelled or _cancelled(record, job):
        return Status("", "cancelled", record.id)
    return Status("", "failed", record.id, error=_last_words(record), log=record.log)


def _titled(status: Status, fold: FoldFolder) -> Status:
    title = fold.title if fold.recipe_file.is_file() else "its folder is missing"
    return replace(status, note=", ".join(filter(None, [title * (title != status.name), status.note])))


def _fold(fold: FoldFolder, queue: Queue) -> Status:
    name = f"fold {fold.number}"
    if fold.finished:
        return Status(name, "done", progress=1, score=headline(fold.metrics(), with_interval=False))
    record = JobRecord.read(fold.job_file) or JobRecord.read(last_job_file(fold))
    job, (progress, seconds_left) = queue.find(record), training_log.progress(fold.log_file)
    status = Status(name, "", record.id if record else "", progress=progress, seconds_left=seconds_left)
    if job and job.active and fold.job_file.exists():
        status.state, status.note = _in_queue(job)
    elif fold.live:
        status.state, status.job = "running", ""
    elif record and (record.cancelled or _cancelled(record, job)):
        status.state = "cancelled"
    elif fold.error_file.exists() or record:
        status.state, status.log = "failed", record.log if record else str(fold.error_file)
        status.error = tail(fold.error_file)[-ERROR_LINES:] or _last_words(record)
        status.note = job.state.lower().replace("_", " ") if job and not job.active and job.state != "FAILED" else ""
    else:
        status.state = "stopped" if fold.checkpoint.exists() or progress else "not started"
    if status.state == "running" and progress in (None, 1):
        status.note = "scoring" if progress else "starting"
    return status


def _ensemble(run: Run, queue: Queue) -> Status | None:
    record, result = JobRecord.read(gather_file(run)), run.ensemble / METRICS
    job = queue.find(record)
    if job and job.active:
        state, note = _in_queue(job)
        return Status("ensemble", state, job.id, note)
    if all(fold.finished for fold in run.member_folds()):
        if record and Path(record.log).exists() and _modified(result) < _modified(gather_file(run)):
            if record.cancelled or _cancelled(record, job):
                return Status("ensemble", "cancelled", record.id)
            return Status("ensemble", "failed", record.id, error=_last_words(record), log=record.log)
        if ensemble_folder.finished(run.ensemble):
            score = headline(read_metrics(run.ensemble), with_interval=False)
            return Status("ensemble", "done", note="used by predict", score=score)
    return Status("ensemble", "not started") if record or result.exists() or run.info()["members"] else None


def _in_queue(job: slurm.Job) -> tuple[str, str]:
    if job.state in ON_A_NODE or (job.state == "COMPLETING" and not job.restarts):
        return "running", f"requeued {job.restarts}x" if job.restarts else ""
    reason = job.reason if job.state == "PENDING" else job.state.lower()
    return "requeued" if job.restarts else "queued", reason.replace("None", "")


def _cancelled(record: JobRecord, job: slurm.Job | None) -> bool:
    """A job that SLURM has forgotten, and that wrote no log, never left the queue."""
    return job.state == "CANCELLED" if job else not Path(record.log).exists()


def _last_words(record: JobRecord | None) -> list[str]:
    return (tail(Path(record.log))[-ERROR_LINES:] if record else []) or ["It ended without a message."]


def _modified(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0
