import contextlib
import signal
import time

import pytest

from asc_dist.errors import Stopped, UserError
from asc_dist.system.signals import handling, interrupted_quietly


def library(error):
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    raise error


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    with handling(signal.default_int_handler, (signal.SIGINT,)):
        yield


@pytest.mark.parametrize("error", [ValueError("half imported"), UserError("This model can't be exported.")])
def test_an_error_after_ctrl_c_is_the_interruption(error):
    with pytest.raises(SystemExit) as ended, interrupted_quietly():
        library(error)
    assert ended.value.code == 130


def test_a_ctrl_c_that_python_drops_comes_again():
    class Callback:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), interrupted_quietly():
        Callback()
        time.sleep(60)


def test_other_errors_and_an_orderly_stop_keep_their_message():
    with pytest.raises(ValueError, match="real"), interrupted_quietly():
        raise ValueError("real")
    with pytest.raises(Stopped), interrupted_quietly():
        library(Stopped("Saved."))


def test_a_background_job_goes_on_ignoring_ctrl_c():
    with handling(signal.SIG_IGN, (signal.SIGINT,)), pytest.raises(ValueError, match="real"), interrupted_quietly():
        library(ValueError("real"))
