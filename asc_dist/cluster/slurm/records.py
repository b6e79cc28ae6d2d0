"""Which job has which fold.

RUN/foldK/job.json        while a job has the fold
RUN/foldK/last-job.json   the same once that job has ended, which no longer holds the fold to its settings
RUN/gather-job.json       the latest gather job, until it has succeeded
STUDY/trialN/job.json     the latest task for a trial
STUDY/job.json            the latest job that sums up a study
tasks.json                beside an array's logs: the fold of each of its tasks
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from asc_dist.cluster.slurm import commands as slurm
from asc_dist.errors import UserError
from asc_dist.runs.folder import FoldFolder, Run, read_stored, write_stored
from asc_dist.runs.study import Study


@dataclass(frozen=True)
class JobRecord:
    id: str
    name: str  # job numbers come round again and other clusters have the same ones, so the name must match too
    log: str
    user: int = field(default_factory=os.getuid)
    waits_for: list[str] = field(default_factory=list)
    cancelled: bool = False
    folder: str = ""  # where it was written

    @classmethod
    def read(cls, path: Path) -> "JobRecord | None":
        """None also in a copy of a run, since the job belongs to the original."""
        try:
            content = read_stored(path)
        except FileNotFoundError:
            return None
        record = cls(**{key: value for key, value in content.items() if key != "format"})
        original = Path(record.folder or path.parent)
        return None if original.exists() and not original.samefile(path.parent) else record

    def write(self, path: Path) -> None:
        write_stored(path, asdict(replace(self, folder=str(path.parent.resolve()))))


class Queue:
    """SLURM's jobs at one moment. It is only asked if there is a record to look up."""

    def __init__(self) -> None:
        self._by_user: dict[int, dict[str, slurm.Job]] = {}

    def jobs(self, user: int) -> dict[str, slurm.Job]:
        if user not in self._by_user:
            self._by_user[user] = slurm.jobs_of(user) if slurm.installed() else {}  # a run copied to a laptop
        return self._by_user[user]

    def find(self, record: JobRecord | None) -> slurm.Job | None:
        job = self.jobs(record.user).get(record.id) if record else None
        return job if record and job and job.name == record.name else None

    def active(self, path: Path) -> JobRecord | None:
        """The record in that file, if its job is waiting or running."""
        job = self.find(record := JobRecord.read(path))
        return record if job and job.active else None

    def refuse_active(self, path: Path) -> None:
        """Before work outside the queue in the folder of that record."""
        try:
            record = self.active(path)
        except UserError as error:
            raise UserError(f"{error}. If no job has {path.parent} any more, delete {path}.") from None
        if record:
            raise UserError(
                f"SLURM job {record.id} has {path.parent}. Follow it with `asc-dist status`, "
                "or end it with `asc-dist cancel`."
            )


def last_job_file(fold: FoldFolder) -> Path:
    return fold.path / "last-job.json"


def gather_file(run: Run) -> Path:
    return run.path / "gather-job.json"


def gathered(run: Run) -> None:
    """The gather job's last act. A later job may have taken its place."""
    with one_at_a_time([run]):
        if (record := JobRecord.read(gather_file(run))) and record.id == slurm.own_id():
            gather_file(run).unlink()


def forget(fold: FoldFolder) -> None:
    """Remove what earlier attempts have left, before a new one."""
    for path in (fold.stop_file, fold.error_file, last_job_file(fold), fold.job_file):
        path.unlink(missing_ok=True)


def retire(fold: FoldFolder, *, cancelled: bool = False) -> None:
    with suppress(FileNotFoundError):  # the job and `cancel` may both do this
        fold.job_file.replace(last_job_file(fold))  # a rename works on a full disk too
    if cancelled and (record := JobRecord.read(last_job_file(fold))):
        replace(record, cancelled=True).write(last_job_file(fold))


def take_over(folds: Iterable[FoldFolder], *, clear: bool = True) -> None:
    """Before training outside the queue: refuse folds that a job has, and `clear` what ended ones have left."""
    queue, unfinished = Queue(), [fold for fold in folds if fold.path.is_dir() and not fold.finished]
    for fold in unfinished:
        queue.refuse_active(fold.job_file)
    for fold in unfinished:
        if clear and not fold.live:
            forget(fold)


@contextmanager
def one_at_a_time(runs: Iterable[Run | Study]) -> Iterator[None]:
    """Keep other commands from queuing or cancelling these runs' jobs. A fixed order rules out a deadlock."""
    with ExitStack() as locks:
        for path in sorted({run.path.resolve() for run in runs}):
            locks.enter_context(FileLock(path / ".jobs.lock"))
        yield


def write_tasks(path: Path, folds: Iterable[FoldFolder]) -> None:
    write_stored(path, {"folds": [str(fold.path.absolute()) for fold in folds]})


def read_tasks(path: Path) -> list[FoldFolder]:
    return [FoldFolder(Path(fold)) for fold in read_stored(path)["folds"]]
