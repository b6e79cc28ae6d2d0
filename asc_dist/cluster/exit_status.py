"""What the exit status of a training process means."""

import signal

TERMINATED = 128 + signal.SIGTERM


def signal_of(code: int) -> int:
    """The signal that ended it, or 0. Python negates the signal, and shells and srun add 128 to it."""
    return -code if code < 0 else max(code - 128, 0)


def is_orderly(code: int) -> bool:
    """Whether it has finished or was asked to stop, and has not failed."""
    return code == 0 or signal_of(code) in (signal.SIGTERM, signal.SIGINT)


def explain(what: str, code: int) -> str:
    if not (number := signal_of(code)):
        return f"{what} ended with status {code}. Its output has the cause."
    hint = ", which often means too little memory" if number == signal.SIGKILL else ""
    return f"{what} was killed by signal {number}{hint}. Run the same command to continue from the last checkpoint."
