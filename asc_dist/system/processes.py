"""Runs a function in forked processes, as torch's DataLoader does.

It is for decoding. FFmpeg returns to Python for every packet, so on compressed audio threads queue for the
interpreter's lock, and two are slower than one.
"""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from threading import Thread
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from asc_dist.errors import UserError
from asc_dist.system.cpus import granted_cpus
from asc_dist.system.signals import SIGNALS

MOST_PROCESSES, LEAST_JOBS = 32, 8  # the latter for each process, or starting it costs more than it saves
A = TypeVar("A")
T = TypeVar("T")
_compute: Callable[[Any], Any]


@contextmanager
def in_processes(compute: Callable[[A], T], jobs: int) -> Iterator[Callable[[A], T]]:
    """Yields a stand-in for `compute`, for many threads to call. Only its argument and result must be picklable."""
    count = min(granted_cpus(), jobs // LEAST_JOBS, MOST_PROCESSES)
    if count < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:  # a daemon may not fork
        yield compute
        return

    def stand_in(argument: A) -> T:
        try:
            return pool.submit(_call, argument).result()
        except BrokenProcessPool:
            raise UserError(
                "A process that decodes audio was killed, perhaps for lack of memory. Run this again. "
                "OMP_NUM_THREADS=1 keeps the work in one process."
            ) from None

    with ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _begin, (compute,)) as pool:
        pool.submit(int)  # forks them all now, before the caller's threads hold any lock
        yield stand_in


def feeding_threads() -> int:
    """How many should call a stand-in. With one for each process, each would idle while its result travels."""
    return 2 * granted_cpus() - 1


def _begin(compute: Callable[[Any], Any]) -> None:
    global _compute
    _compute = compute
    for number in SIGNALS:  # there is nothing to save, so Ctrl-C need not wait for a long file
        signal.signal(number, signal.SIG_DFL)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    threadpool_limits(1)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would go on holding the parent's file locks."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(argument: object) -> Any:
    return _compute(argument)
