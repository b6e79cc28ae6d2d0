"""Shares small jobs among the cores."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from queue import Empty, Queue
from threading import Thread
from typing import TypeVar

JOBS_PER_THREAD = 16  # queued at once
A = TypeVar("A")
T = TypeVar("T")


def in_threads(compute: Callable[[A], T], jobs: Iterable[A], threads: int) -> Generator[T, None, None]:
    """In order. A job is too small to share out, so each thread takes whole ones and uses one core."""
    if threads == 1:
        yield from map(compute, jobs)
        return
    with _one_torch_thread(), thread_pool(threads) as pool:
        futures = (pool.submit(compute, job) for job in jobs)
        queued = deque(islice(futures, threads * JOBS_PER_THREAD))
        while queued:
            yield queued.popleft().result()
            queued.extend(islice(futures, 1))


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Leaving it drops the jobs that have not begun, or Ctrl-C would wait for them all."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    if not (torch := sys.modules.get("torch")):  # an ONNX file runs without it
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class ReadAhead(Iterator[T]):
    """Takes up to `most` items ahead of their use, in a thread. An error is raised in its turn."""

    def __init__(self, items: Iterable[T], most: int) -> None:
        self._queue: Queue[T | BaseException] = Queue(most)
        self._closed = False
        # A daemon, since it may be waiting for a pipe when the program ends.
        Thread(target=self._read, args=[items], daemon=True).start()

    @property
    def ready(self) -> bool:
        """Whether `next` would return at once."""
        return not self._queue.empty()

    def __next__(self) -> T:
        item = StopIteration() if self._closed else self._queue.get()
        if isinstance(item, BaseException):
            self._closed = True
            raise item
        return item

    def close(self) -> None:
        self._closed = True
        with suppress(Empty):
            while True:
                self._queue.get_nowait()

    def _read(self, items: Iterable[T]) -> None:
        try:
            for item in items:
                self._queue.put(item)
                if self._closed:
                    return
            self._queue.put(StopIteration())
        except BaseException as error:
            self._queue.put(error)
