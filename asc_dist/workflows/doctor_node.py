"""The part of `doctor` that runs where training would: on each node, and then in each of its processes."""

import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import torch
from accelerate.utils import patch_environment
from filelock import FileLock, Timeout

from asc_dist.cluster.launch import Nodes, as_launched, cause_of, run_processes
from asc_dist.engine import hardware
from asc_dist.engine.distributed import Processes, use_granted_threads
from asc_dist.engine.self_test import SelfTest
from asc_dist.errors import UserError
from asc_dist.runs.folder import PACKAGES
from asc_dist.system.allocator import keeping_freed_memory
from asc_dist.system.locks import WAY_OUT
from asc_dist.workflows.doctor import Finding, attempt, leave


def examine_node(scratch: Path, gpus: int | None, processes: int | None, nodes: Nodes) -> None:
    """Leaves its findings in `scratch`."""
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    software = f"{packages}, CUDA {torch.version.cuda}, Python {platform.python_version()}, {platform.platform()}"
    findings = [Finding("software", True, software), attempt("GPUs", lambda: _gpus(gpus or 0))]
    leave(scratch, f"node{nodes.rank:04}", _of(findings, f"node {nodes.rank}", nodes.rank))
    if not findings[-1].passed:
        if nodes.count > 1:
            raise UserError(findings[-1].text)  # or the other nodes would wait for this one
        return
    count = processes or (hardware.training_gpus() if gpus is None else gpus) or 1
    on_cpu = {hardware.USE_CPU: "true"} if gpus == 0 else {}
    with patch_environment(**on_cpu):
        if cause := cause_of(run_processes(["-m", __name__, str(scratch)], count, nodes, lambda: None)):
            raise UserError(cause)


def _gpus(wanted: int) -> str:
    if hardware.cpu_is_chosen():
        if wanted and not os.environ.get("SLURM_JOB_ID"):
            raise UserError(f"{hardware.USE_CPU} is set, so training would use no GPU. Unset it.")
        return f"none is used, because {hardware.USE_CPU} is set"
    if fault := hardware.gpu_fault(wanted):
        raise UserError(fault)
    if (count := hardware.training_gpus()) < wanted:
        raise UserError(f"{count} of {wanted} GPUs are visible. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.")
    return f"{count}, and torch has kernels for them" if count else "none, so training uses the CPU"


@keeping_freed_memory()
def _examine_process(scratch: Path) -> None:
    use_granted_threads()
    processes = Processes()
    findings = [attempt("all-reduce", lambda: _all_reduce(processes))]
    if processes.count > 1:
        findings.append(attempt("shared folder", lambda: _shared_locks(processes, scratch)))
    leave(scratch, name := f"rank{processes.rank:04}", _of(findings, f"process {processes.rank}", processes.rank))
    test, saved = SelfTest(processes.torch_device), scratch / f"{name}.safetensors"
    checks = {"step": test.step, "resume": lambda: test.resume(saved), "score": test.score, "speed": test.speed}
    with hardware.convolutions(processes.torch_device, training=True):
        for check, work in checks.items():
            findings.append(attempt(check, work))
            if not findings[-1].passed:
                break
    leave(scratch, name, _of(findings, f"process {processes.rank}", processes.rank))
    processes.shutdown()


def _all_reduce(processes: Processes) -> str:
    own = torch.full((1 << 20,), processes.rank + 1.0, device=processes.torch_device)
    if not (processes.accelerator.reduce(own, "sum") == processes.count * (processes.count + 1) / 2).all():
        raise UserError("The processes' sum is wrong. Set NCCL_DEBUG=INFO and show the output to the cluster's staff.")
    return f"right over {processes.count} x {hardware.describe(processes.torch_device)}"


def _shared_locks(processes: Processes, scratch: Path) -> str:
    """The first process holds a lock, which all others must find held."""
    lock = FileLock(scratch / "shared.lock", timeout=0)
    if processes.is_main:
        lock.acquire()
    processes.gather(None)
    try:
        with lock:
            got_it = True
    except (Timeout, OSError):
        got_it = False
    if sum(processes.gather(got_it)) > 1:
        raise UserError(f"A lock in {scratch.parent} doesn't keep the other nodes out. {WAY_OUT}")
    return "a lock that one process holds keeps out all others"


def _of(findings: list[Finding], who: str, rank: int) -> list[Finding]:
    """The first speaks for all, and the others only of failures."""
    return [each._replace(text=f"{who}: {each.text}") for each in findings if not each.passed] if rank else findings


if __name__ == "__main__":
    sys.exit(as_launched(lambda: _examine_process(Path(sys.argv[1]))))
