"""The errors that users see as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake that the user can fix. The message names the cause and the way out."""


class Stopped(UserError):
    """Training saved a checkpoint and stopped because it was asked to."""


class Replaced(UserError):
    """The folder that a process was working in has been deleted or replaced, so it must write nothing more."""


def listing(items: Iterable[object], most: int = 10) -> str:
    """Join items for a message, counting those past `most`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggestion(typed: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the nearest known name, or all of them when none is near."""
    names = list(known)
    nearest = get_close_matches(typed.lower(), names, n=1)
    return f"Did you mean {prefix}{nearest[0]}?" if nearest else f"Choose from: {listing(names, 30)}."


def first_line(error: BaseException) -> str:
    """Of a library's error, which may run to pages."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
