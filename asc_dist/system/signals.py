"""The signals that ask for a stop."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from asc_dist.errors import Stopped

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
RETRY_SECONDS = 0.05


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


@contextmanager
def interrupted_quietly() -> Iterator[None]:
    """After Ctrl-C, any error means that. Libraries wrap a KeyboardInterrupt, or trip over what it left half done."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def retry(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception in a callback from C, such as FFmpeg's for each read. So Ctrl-C is sent again."""
        if lost.exc_type is KeyboardInterrupt:
            threading.Timer(RETRY_SECONDS, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        else:
            report(lost)

    report, sys.unraisablehook = sys.unraisablehook, retry
    ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN  # as in a shell's background job
    try:
        with handling(interrupt, () if ignored else (signal.SIGINT,)):
            yield
    except Exception as error:
        if interrupted and not isinstance(error, Stopped):
            sys.exit(128 + signal.SIGINT)
        raise
    finally:
        sys.unraisablehook = report
