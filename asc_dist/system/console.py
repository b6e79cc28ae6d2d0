"""Results go to standard output and progress to standard error, in plain lines where that is no terminal."""

import functools
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

# Markup and emoji codes are off because labels and file names are users' text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

PLAIN_LINE_SECONDS = 15
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def say(message: str) -> None:
    """One line of progress, left for the terminal to wrap so that paths and commands can be copied."""
    err.print(message, soft_wrap=True)


say_once = functools.cache(say)  # a fold may be set up twice: to check it, then to train it


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(title: str, total: float, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1, note=None)`, which moves a bar and may change the text beside it."""
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=None),
        TaskProgressColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=err,
        disable=not (err.is_terminal or err.is_jupyter),
        refresh_per_second=2,
        redirect_stdout=False,
    )
    task_id = display.add_task(title, total=total, completed=done, note="")
    task, printed = display.tasks[0], time.monotonic()

    def advance(amount: float = 1, note: str | None = None) -> None:
        nonlocal printed
        display.advance(task_id, amount)
        task.fields["note"] = note or task.fields["note"]
        if display.disable and time.monotonic() - printed > PLAIN_LINE_SECONDS:
            printed = time.monotonic()
            left = f"{duration(task.time_remaining)} left" if task.time_remaining else ""
            say(", ".join(filter(None, [f"{title}: {task.percentage:.0f}%", task.fields["note"], left])))

    with display:
        yield advance


def printable(text: str) -> str:
    """Escapes the characters in a user's name that would steer a terminal, or break a row or an SVG."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
