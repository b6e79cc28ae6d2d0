"""The processes that train one fold together, as Accelerate has set them up."""

import os
import warnings
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist
from accelerate import Accelerator, DistributedDataParallelKwargs, DistributedType

from asc_dist.engine import hardware
from asc_dist.errors import UserError
from asc_dist.system.cpus import granted_cpus

T = TypeVar("T")
SUPPORTED = (DistributedType.NO, DistributedType.MULTI_CPU, DistributedType.MULTI_GPU)


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def check_launch() -> None:
    processes, tasks = world_size(), int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks > processes:
        raise UserError(
            f"srun started {tasks} tasks that know nothing of each other and would all write to one folder. "
            "Use `asc-dist cv --slurm`, or have each run `accelerate launch --multi_gpu --num_machines N`."
        )


def is_main_process() -> bool:
    return int(os.environ.get("RANK", 0)) == 0


def use_granted_threads() -> None:
    """OMP_NUM_THREADS is for each process. Without it, the processes of a machine share its granted cores."""
    sharing = 1 if "OMP_NUM_THREADS" in os.environ else int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    torch.set_num_threads(max(1, granted_cpus() // sharing))
    if "WORLD_SIZE" in os.environ:  # or Accelerate would count the whole node's cores
        os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())


def ignore_launchers_one_thread() -> None:
    """`accelerate launch` sets OMP_NUM_THREADS to 1 when the user has said nothing, which leaves the CPUs idle."""
    if os.environ.get("OMP_NUM_THREADS") == "1" and "ACCELERATE_MIXED_PRECISION" in os.environ:
        launcher = psutil.Process(os.getppid())
        asked = "cpu_threads" in " ".join(launcher.cmdline()).replace("-", "_")
        if not asked and "OMP_NUM_THREADS" not in launcher.environ():
            del os.environ["OMP_NUM_THREADS"]


class Processes:
    def __init__(self, trackers: Sequence[str] = (), folder: Path | None = None) -> None:
        # Its successor is missing from the older versions of torch that we support.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
        # Without `cpu`, several processes on a machine with no GPU would each train alone. Precision and
        # compilation are the recipe's, whatever the launcher says.
        self.accelerator = accelerator = Accelerator(
            cpu=not hardware.training_gpus(),
            mixed_precision="no",
            dynamo_backend="no",
            log_with=list(trackers) or None,
            project_dir=folder,
            kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True)],
        )
        self.count, self.rank = accelerator.num_processes, accelerator.process_index
        self.torch_device = accelerator.device if accelerator.device.type != "cpu" else hardware.CPU
        self.is_main = accelerator.is_main_process
        if accelerator.distributed_type not in SUPPORTED or self.count != world_size():
            raise UserError(
                f"This launch ({accelerator.distributed_type.value}, {self.count} joined) is not plain data-parallel "
                "training. Use `asc-dist train --processes N`, or `accelerate launch --multi_gpu`."
            )
        # Decisions travel between the hosts, so that agreeing on them never waits for a GPU.
        self._hosts: Any = dist.new_group(backend="gloo") if self.count > 1 else None
        self._patient: Any = dist.new_group(backend="gloo", timeout=timedelta(days=7)) if self.count > 1 else None

    def gather(self, value: T) -> list[T]:
        """Each process's value, by rank. This one may wait for as long as another node takes to compute features."""
        if self._hosts is None:
            return [value]
        values = [value] * self.count
        dist.all_gather_object(values, value, self._patient)
        return values

    def shutdown(self) -> None:
        """A launcher kills the rest once one process has left, so none leaves before all are here."""
        if self._hosts is not None:
            dist.barrier(self._hosts)
            self._hosts = None
        if dist.is_initialized() and "RANK" in os.environ:
            dist.destroy_process_group()  # or gloo's threads may abort the process as it exits

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any process has it set."""
        if self._hosts is None:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes, group=self._hosts)
        return [bool(vote) for vote in votes.tolist()]
