"""The life of one training job: start the fold on its nodes, pass on requests to stop, and requeue if need be."""

import os
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from asc_dist.cluster import exit_status
from asc_dist.cluster.slurm import commands as slurm
from asc_dist.cluster.slurm.records import JobRecord, Queue, forget, last_job_file, retire
from asc_dist.errors import UserError
from asc_dist.runs.folder import FoldFolder
from asc_dist.system.console import say
from asc_dist.system.guard import Guard, guarding
from asc_dist.system.locks import check_locks
from asc_dist.system.signals import SIGNALS

PATIENCE = 600.0  # with a busy controller: giving up would end the chain of requeues


def node_command(fold: FoldFolder) -> list[str]:
    """Trains on one machine, and exits 0 whether it has finished or has saved and stopped."""
    return [sys.executable, "-m", "asc_dist", "job", "node", str(fold.path.absolute())]


def supervise(fold: FoldFolder, processes: int, requeues: int, rendezvous: str | None) -> None:
    """`processes` is for each node."""
    job_id, restarts = slurm.own_id(), int(os.environ.get("SLURM_RESTART_COUNT", 0))
    check_locks(fold.path, across_nodes=True)
    if not _adopt(fold, job_id):
        return
    with guarding(fold.path) as guard:
        requeued = False
        try:
            with fold.recording_errors():
                code, asked = _run_step(fold, processes, rendezvous, guard)
            requeued = not fold.finished and _goes_on(fold, job_id, code, asked, restarts, requeues)
        finally:
            if not requeued and guard.intact:
                retire(fold)


def on_every_node(command: list[str], processes: int, rendezvous: str | None) -> list[str]:
    """The srun line that starts `command` once on each of this job's nodes, and tells it of the others."""
    nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
    srun = ["srun", f"--ntasks={nodes}", "--ntasks-per-node=1", "--kill-on-bad-exit=1", "--wait=0", "--export=ALL"]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
        srun.append(f"--cpus-per-task={cpus}")  # srun doesn't inherit it in SLURM 22.05 and 23.02
    line = [*srun, "--mpi=none", *command, f"--processes={processes}"]
    if nodes > 1:
        address = (rendezvous or "{host}").replace("{host}", socket.gethostname())
        line += [f"--nodes={nodes}", f"--address={address}", f"--port={_free_port()}"]
    return line


def _adopt(fold: FoldFolder, job_id: str) -> bool:
    """Whether there is work to do. Under plain sbatch, this is where `status` and `cancel` learn of the job."""
    record = JobRecord(job_id, os.environ["SLURM_JOB_NAME"], str(Path("/proc/self/fd/1").resolve()))
    held = JobRecord.read(fold.job_file)
    if not held or (held.id, held.name) != (record.id, record.name):
        last = JobRecord.read(last_job_file(fold))
        if last and last.cancelled and (last.id, last.name) == (record.id, record.name):
            raise UserError(f"Job {job_id} was cancelled. Submit {fold.path} again to continue it.")
        if other := Queue().active(fold.job_file):
            raise UserError(f"SLURM job {other.id} already has {fold.path}.")
        forget(fold)
        record.write(fold.job_file)
    if fold.finished:
        say(f"{fold.path} is already finished.")
        retire(fold)
        return False
    for stale in (fold.stop_file, fold.error_file):
        stale.unlink(missing_ok=True)
    return True


def _run_step(fold: FoldFolder, processes: int, rendezvous: str | None, guard: Guard) -> tuple[int, bool]:
    """Its exit status, and whether this job was asked to stop."""
    asked = False

    def ask(*_: object) -> None:
        nonlocal asked
        asked = True

    for number in SIGNALS:  # for good: requeuing a running job sends it SIGTERM
        signal.signal(number, ask)
    command = on_every_node(node_command(fold), processes, rendezvous)
    say(f"Job {slurm.own_id()}: {shlex.join(command)}")
    # In a session of its own, because srun answers the SIGTERM of `scancel --full` by killing its tasks outright.
    step = subprocess.Popen(command, start_new_session=True)
    while step.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            step.wait(0.2)
        if asked and guard.intact:
            with suppress(OSError):  # on a full disk; SIGTERM reaches the tasks by itself
                fold.stop_file.touch()  # unlike a signal, a file passes any launcher and reaches every node
    guard.check()
    fold.stop_file.unlink(missing_ok=True)
    return step.returncode, asked


def _goes_on(fold: FoldFolder, job_id: str, code: int, asked: bool, restarts: int, requeues: int) -> bool:
    """Whether the job is back in the queue. SIGTERM doesn't say why it was sent, so SLURM is asked."""
    job = slurm.jobs_of(os.getuid(), PATIENCE)[job_id]
    if job.restarts > restarts:
        say("SLURM has requeued this job.")
        return True
    evicted = job.preempted or job.reason == "TimeLimit"
    if not fold.job_file.exists() or (job.state != "RUNNING" and not evicted):
        say("This job was cancelled. Run the same command to continue.")
        retire(fold, cancelled=True)
        return False
    if not (asked or evicted or exit_status.is_orderly(code)):
        if fold.error_file.exists():
            raise UserError(f"Training failed. The cause is above, and in {fold.error_file}.")
        with fold.recording_errors():
            raise UserError(exit_status.explain("Training", code))
    with fold.recording_errors():
        if restarts >= requeues:
            raise UserError(
                f"The job has reached its cap of {requeues} requeue(s), and its work is saved. "
                "Run the same command to continue, perhaps with a larger time or requeues in the profile."
            )
        say(f"Requeuing job {job_id} ({restarts + 1} of at most {requeues}).")
        try:
            slurm.call("scontrol", "requeue", job_id, patience=PATIENCE)
        except UserError as error:
            if slurm.jobs_of(os.getuid())[job_id].restarts == restarts:  # or only the answer was lost
                raise UserError(
                    f"The job's work is saved, but this cluster won't requeue it ({error}). "
                    "Run the same command to continue, perhaps with a larger time in the profile."
                ) from None
    return True


def _free_port() -> int:
    """The batch script runs on the job's first node, which is where the processes meet."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
