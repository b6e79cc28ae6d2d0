"""Folds side by side on one machine, one on each GPU, which at these batch sizes wastes less than sharing one."""

import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

from asc_dist.cluster import exit_status
from asc_dist.cluster.slurm.task import node_command
from asc_dist.errors import Stopped
from asc_dist.runs.folder import FoldFolder
from asc_dist.system.console import say
from asc_dist.system.cpus import granted_cpus
from asc_dist.system.signals import handling


def train_side_by_side(
    folds: Sequence[FoldFolder], gpus: Sequence[str], wanted: Callable[[FoldFolder], bool]
) -> dict[FoldFolder, str]:
    """Returns the cause for each fold that failed. Raises `Stopped` once all have saved, if asked to stop.

    `wanted` is asked before a fold starts, and again before anything is made of its failure.
    """
    free, stop, failures = SimpleQueue[str](), threading.Event(), dict[FoldFolder, str]()
    children: list[subprocess.Popen[str]] = []
    for gpu in gpus:
        free.put(gpu)
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, granted_cpus() // min(len(gpus), len(folds))))

    def train(fold: FoldFolder) -> None:
        if stop.is_set() or not wanted(fold):
            return
        gpu = free.get()
        try:
            environment = os.environ | {"CUDA_VISIBLE_DEVICES": gpu, "OMP_NUM_THREADS": threads}
            # Through a pipe they print plain lines, where progress bars would overwrite each other.
            with subprocess.Popen(node_command(fold), env=environment, stderr=subprocess.PIPE, text=True) as child:
                children.append(child)
                if stop.is_set():
                    child.terminate()
                for line in child.stderr or ():
                    say(f"[GPU {gpu}] {line.rstrip()}")
        finally:
            free.put(gpu)
        if fold.finished:
            return
        if exit_status.is_orderly(child.returncode):
            stop.set()
        elif wanted(fold):
            fold.record_error(failures.setdefault(fold, exit_status.explain("Training", child.returncode)) + "\n")
            with suppress(OSError, IndexError):  # a full disk keeps no cause
                failures[fold] = fold.error_file.read_text().strip().splitlines()[-1]

    def ask(*_: object) -> None:
        stop.set()
        for child in children:
            child.terminate()

    with handling(ask), ThreadPoolExecutor(len(gpus)) as pool:
        list(pool.map(train, folds))
    if stop.is_set():
        raise Stopped("Every fold's work is saved. Run the same command to continue.")
    return failures
