"""Results go to standard output and progress to standard error, in plain lines where that is no terminal."""

import functools
import io
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from datetime import timedelta
from itertools import chain, repeat

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

# Markup and emoji codes are off because labels and file names are users' text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

FIRST_LINE_SECONDS, PLAIN_LINE_SECONDS = 5, 15
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def say(message: str) -> None:
    """One line of progress, left for the terminal to wrap so that paths and commands can be copied."""
    err.print(message, soft_wrap=True)


say_once = functools.cache(say)  # a fold may be set up twice: to check it, then to train it


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(title: str, total: float | None = None, done: float = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1, note=None)`, which moves a bar and may change the text beside it.

    Without a total it shows the time so far, and leaves no bar behind.
    """
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=None),
        TaskProgressColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TimeElapsedColumn() if total is None else TimeRemainingColumn(elapsed_when_finished=True),
        console=err,
        disable=not (err.is_terminal or err.is_jupyter),
        transient=total is None,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    display.add_task(title, total=total, completed=done, note="")  # type: ignore[arg-type]
    (task,) = display.tasks

    def advance(amount: float = 1, note: str | None = None) -> None:
        display.advance(task.id, amount)
        task.fields["note"] = note or task.fields["note"]

    with _plain_lines(task) if display.disable else display:
        yield advance


@contextmanager
def _plain_lines(task: Task) -> Iterator[None]:
    """By the clock, since one step may take minutes."""
    ended, file = threading.Event(), err.file

    def write() -> None:
        pauses = chain([FIRST_LINE_SECONDS], repeat(PLAIN_LINE_SECONDS))
        with suppress(OSError):  # not through rich, which answers a broken pipe by discarding standard output
            while not ended.wait(next(pauses)):
                file.write(f"{_plain_line(task)}\n")
                file.flush()

    thread = threading.Thread(target=write, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _plain_line(task: Task) -> str:
    share, left = "" if task.total is None else f"{task.percentage:.0f}%", task.time_remaining
    clock = f"{duration(left)} left" if left else f"{duration(task.elapsed or 0)} so far"
    return f"{task.description}: {', '.join(filter(None, [share, task.fields['note'], clock]))}"


@contextmanager
def only_progress() -> Iterator[None]:
    """Drops what a library prints to standard error."""
    err.file = err.file  # or it would follow `sys.stderr`
    try:
        with redirect_stderr(io.StringIO()):
            yield
    finally:
        err.file = None  # type: ignore[assignment]


def printable(text: str) -> str:
    """Escapes the characters in a user's name that would steer a terminal, or break a row or an SVG."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
