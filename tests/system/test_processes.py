import os
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

import asc_dist
from asc_dist.audio import AudioError
from asc_dist.data.copy import Copy
from asc_dist.system.processes import in_processes
from tests.toys import make_toy_data


def test_a_closure_runs_elsewhere_and_its_errors_arrive_whole(two_processes):
    def compute(name):
        if name != known:
            raise AudioError("is missing", name)
        return os.getpid()

    known = "a.wav"
    with in_processes(compute, 2) as elsewhere:
        pid = elsewhere(known)
        with pytest.raises(AudioError, match=r"^b\.wav is missing\.$"):
            elsewhere("b.wav")
    assert pid != os.getpid() and not psutil.pid_exists(pid)


def test_a_killed_process_gives_a_message(two_processes):
    with (
        in_processes(lambda _: os.kill(os.getpid(), signal.SIGKILL), 2) as elsewhere,
        pytest.raises(asc_dist.UserError, match="was killed"),
    ):
        elsewhere(None)


def test_they_end_with_a_parent_that_is_killed():
    program = (
        "from asc_dist.system import processes\nprocesses.granted_cpus = lambda: 3\n"
        "with processes.in_processes(int, 100): print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        assert len(psutil.Process(parent.pid).children()) == 3
        parent.kill()
        assert parent.communicate(timeout=60)[0] == b""  # the pipe stays open while any of them lives


def test_preparing_and_predicting_give_what_one_process_does(toy_data, toy_run, tmp_path, request):
    model = asc_dist.load(toy_run.path)
    make_toy_data(tmp_path)
    files = sorted(tmp_path.rglob("*.wav"))[:6]
    alone = list(model.predict_all(files))
    request.getfixturevalue("two_processes")
    assert len(files) == 6 and list(model.predict_all(files)) == alone
    for file in tmp_path.glob("audio/*.wav"):
        file.rename(file.with_suffix(".flac"))  # its name alone decides where it is measured
    (table := tmp_path / "labels.tsv").write_text(table.read_text().replace(".wav", ".flac"))
    found, expected = asc_dist.prepare(table, tmp_path / "again").clips, Copy(toy_data).clips
    assert [replace(clip, filename="") for clip in found] == [replace(clip, filename="") for clip in expected]
