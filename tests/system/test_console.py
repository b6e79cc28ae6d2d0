import io
import os
import pty
import subprocess
import sys
import threading

import pytest

from asc_dist.system import console
from asc_dist.system.console import only_progress, progress, say


class Watched(io.StringIO):
    def __init__(self):
        super().__init__()
        self.changed = threading.Condition()

    def flush(self):
        with self.changed:
            self.changed.notify_all()

    def wait_for(self, text):
        with self.changed:
            assert self.changed.wait_for(lambda: text in self.getvalue(), 60), self.getvalue()


@pytest.fixture
def watch(monkeypatch):
    """To call in the test, since pytest replaces `sys.stderr` after the fixtures."""

    def start():
        monkeypatch.setattr(console, "FIRST_LINE_SECONDS", 0)
        monkeypatch.setattr(console, "PLAIN_LINE_SECONDS", 0.01)
        monkeypatch.setattr(sys, "stderr", Watched())
        return sys.stderr

    return start


def test_a_log_gets_lines_during_a_long_step_and_none_after_the_end(watch):
    log, threads = watch(), threading.active_count()
    with progress("Fitting [bold]", 4) as advance:
        log.wait_for("Fitting [bold]: 0%, 0:00:0")
        advance(note="fold 2")
        log.wait_for("Fitting [bold]: 25%, fold 2, ")
    assert threading.active_count() <= threads


def test_progress_goes_on_while_a_library_is_silenced(watch):
    log = watch()
    with progress("Converting"), only_progress():
        print("the whole graph", file=sys.stderr)
        say("Ours.")
        log.wait_for(" so far\n")
    assert "Ours." in log.getvalue() and "graph" not in log.getvalue() and "%" not in log.getvalue()
    later = watch()
    say("Afterwards.")
    assert later.getvalue() == "Afterwards.\n"


PROGRAM = """
import time
from asc_dist.system import console
console.FIRST_LINE_SECONDS = 0
with console.progress("Converting"), console.only_progress():
    time.sleep(1.6)
print("result", flush=True)
"""


def test_a_terminal_shows_the_time_so_far():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(
        [sys.executable, "-c", PROGRAM], stdout=subprocess.DEVNULL, stderr=theirs, env=environment, check=True
    )
    shown = os.read(ours, 1 << 16).decode(errors="replace")
    os.close(ours), os.close(theirs)
    assert "Converting" in shown and "0:00:00" in shown and "so far" not in shown


def test_results_are_kept_when_nobody_reads_the_progress():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, stderr=writer)
    os.close(writer)
    assert done.stdout == b"result\n"
