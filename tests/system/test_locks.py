import errno
import fcntl
from types import SimpleNamespace

import psutil
import pytest

from asc_dist.errors import UserError
from asc_dist.system.locks import check_locks
from tests.toys import flags


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK], ids=["Lustre's noflock", "NFS without its daemon"])
def test_training_and_doctor_refuse_a_folder_without_locks(number, command, toy_data, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(number, "no")

    monkeypatch.setattr(fcntl, "flock", refuse)
    for words in (["doctor"], *([name, "lcnn", "--data", toy_data, *flags()] for name in ("train", "cv"))):
        result = command(*words, "--out", tmp_path / "run")
        assert result.returncode == 1 and "can't be locked" in result.stdout + result.stderr


@pytest.mark.parametrize("option", ["localflock", "nolock", "local_lock=all"])
def test_locks_that_bind_one_machine_serve_only_that_machine(option, tmp_path, monkeypatch):
    mounts = {"/": "rw", str(tmp_path): f"rw,{option},noatime", str(tmp_path / "good"): "rw,flock"}
    monkeypatch.setattr(
        psutil, "disk_partitions", lambda all: [SimpleNamespace(mountpoint=k, opts=v) for k, v in mounts.items()]
    )
    (tmp_path / "good").mkdir()
    check_locks(tmp_path / "runs")
    check_locks(tmp_path / "good/runs", across_nodes=True)
    with pytest.raises(UserError, match=option):
        check_locks(tmp_path / "runs", across_nodes=True)
