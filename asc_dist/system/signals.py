"""The signals that ask for a stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def handling(handler: Callable[..., object], numbers: tuple[int, ...] = SIGNALS) -> Iterator[None]:
    """Only the main thread can catch signals. In any other, they act as before."""
    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if in_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
