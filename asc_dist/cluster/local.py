"""Folds side by side on one machine. At these batch sizes that wastes less than sharing GPUs or cores within a fold.

A worker process takes one fold after another, so it imports and compiles once.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Self

from asc_dist.cluster import exit_status
from asc_dist.engine import hardware
from asc_dist.errors import Stopped, UserError
from asc_dist.recipe.schema import Recipe
from asc_dist.runs import training_log
from asc_dist.runs.folder import FoldFolder
from asc_dist.system.console import progress, say
from asc_dist.system.cpus import granted_cpus, granted_memory
from asc_dist.system.signals import handling

DONE = "\0"  # ends the line that a worker prints after each fold
LEAST_VALUES = 50_000  # of input for each clip over all epochs. Less is over before a worker has started.
# A worker's memory: its libraries, each value of a batch, and a pretrained network that learns.
BASE_BYTES, VALUE_BYTES, BACKBONE_BYTES = 1 << 30, 2000, 6 << 30
MEMORY_SHARE = 0.7


def worker_count(recipes: Iterable[Recipe]) -> int:
    """How many folds to train at once, given each one's recipe. 1 means in this process."""
    recipes = list(recipes)
    if any(name.startswith("__main__:") for recipe in recipes for name in recipe.own_code()):
        return 1  # no other process can import it
    if gpus := hardware.training_gpus():
        return max(1, min(gpus, len(recipes)))
    long = [
        r
        for r in recipes
        if not r.model.is_frozen and (r.train.epochs == "auto" or r.train.epochs * _values(r) >= LEAST_VALUES)
    ]
    sizes = (VALUE_BYTES * r.train.batch_size * _values(r) + BACKBONE_BYTES * bool(r.model.backbone) for r in long)
    fitting = int(MEMORY_SHARE * granted_memory() / (BASE_BYTES + max(sizes, default=0)))
    return max(1, min(granted_cpus(), len(long), fitting))


def _values(recipe: Recipe) -> int:
    return recipe.features.bands * recipe.features.crop_frames


class Workers:
    """Within `with`, a signal makes every fold save and stop, and leaving raises `Stopped`."""

    def __init__(self, count: int, wanted: Callable[[FoldFolder], bool] = lambda _: True) -> None:
        """`wanted` is asked before a fold starts, and again before anything is made of its failure."""
        gpus, threads = hardware.gpu_names(), {"OMP_NUM_THREADS": str(max(1, granted_cpus() // count))}
        self._workers = [_Worker(f"GPU {gpu}", threads | {"CUDA_VISIBLE_DEVICES": gpu}) for gpu in gpus[:count]]
        self._workers = self._workers or [_Worker(f"worker {number}", threads) for number in range(1, count + 1)]
        self._free, self._stop, self._wanted = SimpleQueue[_Worker](), threading.Event(), wanted
        for worker in self._workers:
            self._free.put(worker)
        self._pool, self._stack = ThreadPoolExecutor(len(self._workers)), ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(handling(self._ask_to_stop))
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._stack:
            if kind:
                self._ask_to_stop()
            self._pool.shutdown()
            for worker in self._workers:
                worker.close()
        if not kind:
            self._check_stop()

    def submit(self, fold: FoldFolder) -> Future[str | None]:
        """Its result is the cause of a failure, or None."""
        return self._pool.submit(self._train, fold)

    def _train(self, fold: FoldFolder) -> str | None:
        self._check_stop()
        if not self._wanted(fold):
            return None
        worker = self._free.get()
        try:
            status = worker.train(fold, self._stop)
        finally:
            self._free.put(worker)
        if fold.finished:
            return None
        if exit_status.is_orderly(status):
            self._ask_to_stop()
        self._check_stop()
        cause = exit_status.explain("Training", status)
        if self._wanted(fold):
            fold.record_error(f"{cause}\n")
            with suppress(OSError, IndexError):  # a full disk keeps no cause
                cause = fold.error_file.read_text().strip().splitlines()[-1]
        return cause

    def _ask_to_stop(self, *_: object) -> None:
        self._stop.set()
        for worker in self._workers:
            if process := worker.process:
                process.terminate()

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped("Every fold's work is saved. Run the same command to continue.")


def train_side_by_side(
    folds: Sequence[FoldFolder], count: int, wanted: Callable[[FoldFolder], bool]
) -> dict[FoldFolder, str]:
    """Returns the cause for each fold that failed."""

    def trained() -> float:
        return sum(1 if fold.finished else training_log.progress(fold.log_file)[0] or 0 for fold in folds)

    failures, shown = {}, trained()
    with progress("All folds", len(folds), shown) as advance, Workers(count, wanted) as workers:
        for fold, outcome in {fold: workers.submit(fold) for fold in folds}.items():
            running = True
            while running:
                running, before = bool(wait([outcome], 1).not_done), shown
                advance((shown := trained()) - before)
            if cause := outcome.result():
                failures[fold] = cause
    return failures


class _Worker:
    """Its process starts with its first fold, and again after a failure."""

    def __init__(self, name: str, variables: dict[str, str]) -> None:
        self.name, self.environment = name, os.environ | variables | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self.process: subprocess.Popen[str] | None = None

    def train(self, fold: FoldFolder, stop: threading.Event) -> int:
        """Returns the process's exit status, or 0 if it lives on."""
        # Through a pipe they print plain lines, where progress bars would overwrite each other.
        process = self.process = self.process or subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=self.environment,
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        assert process.stdin and process.stderr
        if stop.is_set():
            process.terminate()
        with suppress(BrokenPipeError):
            print(json.dumps(str(fold.path)), file=process.stdin, flush=True)
        for line in process.stderr:
            if line.rstrip().endswith(DONE):
                return 0
            say(f"[{self.name}] {line.rstrip()}")
        status = process.wait()
        self.close()
        return status

    def close(self) -> None:
        process, self.process = self.process, None
        if process:
            with suppress(BrokenPipeError), process:
                pass


def _serve() -> None:
    """Train each fold that standard input names. Once that closes, as when the parent is killed, save and stop."""
    from asc_dist.engine.fold import train_planned

    paths = SimpleQueue[str]()

    def listen() -> None:
        # Unbuffered, since Python can't exit while another thread holds the buffer's lock.
        for line in os.fdopen(sys.stdin.fileno(), "rb", buffering=0):
            paths.put(json.loads(line))
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=listen, daemon=True).start()
    try:
        while True:
            train_planned(FoldFolder(Path(paths.get())))
            print(DONE, file=sys.stderr, flush=True)
    except (Stopped, KeyboardInterrupt):
        pass
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    _serve()
