"""SLURM's commands. None of them needs accounting."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from asc_dist.errors import UserError

# fmt: off
ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT",
}
# fmt: on
# What a surrounding allocation has set would pass into new jobs, and these filters would hide ours.
FOREIGN = re.compile(r"SLURM_(?!CONF|JWT|CLUSTERS)|SRUN_|SQUEUE_|SCANCEL_")
BUSY = re.compile(
    r"Socket timed out|Unable to contact slurm controller|Zero Bytes were transmitted|Connection re", re.I
)
NODES_AWAY = re.compile(r"node configuration is not available|node not available|nodes are busy", re.I)
PATIENCE, LONGEST_PAUSE = 20.0, 15.0


@dataclass(frozen=True)
class Job:
    id: str  # ARRAY_TASK for a task of an array
    state: str
    reason: str
    restarts: int
    preempted: bool
    name: str

    @property
    def active(self) -> bool:
        return self.state not in ENDED


def installed() -> bool:
    return shutil.which("squeue") is not None


def call(*command: str, script: str = "", patience: float = PATIENCE) -> str:
    """While the controller doesn't answer, it is asked again for `patience` seconds."""
    if not shutil.which(command[0]):
        raise UserError(f"There is no {command[0]} here. Run this on the cluster's login node.")
    environment = {name: value for name, value in os.environ.items() if not FOREIGN.match(name)}
    for _ in backing_off(patience):
        result = subprocess.run(
            command, input=script, env=environment, capture_output=True, text=True, errors="replace"
        )
        if not result.returncode:
            return result.stdout
        if not BUSY.search(result.stderr):
            break
    raise UserError(f"{command[0]} failed: {'; '.join((result.stderr or result.stdout).strip().splitlines())}")


def backing_off(seconds: float) -> Iterator[None]:
    """Yields at once, then after ever longer pauses, because all of a cluster's users share its controller."""
    deadline, pause = time.monotonic() + seconds, 1.0
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(1.5 * pause, LONGEST_PAUSE)
        yield


def submit(*words: str, script: str = "") -> str:
    """Returns the job's number. It is tried once, since a request that timed out may have been queued."""
    return call("sbatch", "--parsable", *words, script=script, patience=0).split()[-1].partition(";")[0]


def try_out(options: Sequence[str], script: str) -> None:
    """Raise what is wrong with a request, and leave nothing queued."""
    try:
        call("sbatch", "--test-only", *options, script=script)
    except UserError as error:
        if not NODES_AWAY.search(str(error)):
            raise
        # The test says this both of nodes that don't exist and of drained ones. Only a real request tells them apart.
        call("scancel", submit(*options, "--begin=now+1hour", "--output=/dev/null", script=script))


def jobs_of(user: int, patience: float = PATIENCE) -> dict[str, Job]:
    """By id. SLURM forgets a job some minutes after it has ended."""
    fields = "JobArrayID:|,State:|,Reason:|,RestartCnt:|,PreemptTime:|,Name:"
    text = call(
        "squeue",
        "--noheader",
        "--all",
        "--array",
        "--states=all",
        f"--user={user}",
        f"--Format={fields}",
        patience=patience,
    )
    rows = (line.split("|", 5) for line in text.splitlines() if line.count("|") >= 5)
    return {
        id: Job(id, state, reason, int(restarts), preempted not in ("N/A", "None"), name.strip())
        for id, state, reason, restarts, preempted, name in rows
    }


def largest_array() -> int:
    config = call("scontrol", "show", "config")
    return min(int(limit) for limit in re.findall(r"(?:MaxArraySize|max_array_tasks) *= *(\d+)", config))


def own_id() -> str:
    """An array's last task has the array's own number, so requeuing by that would requeue every task."""
    if "SLURM_JOB_ID" not in os.environ:
        raise UserError("This command runs inside a SLURM job. Start it with sbatch, or use `asc-dist cv --slurm`.")
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]
