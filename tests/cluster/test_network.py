"""Two hosts of our own, as network namespaces joined by one link, so that the rendezvous is not on loopback."""

import os
import shutil
import subprocess
import sys

import pytest

from asc_dist.engine.fold import train_planned
from asc_dist.errors import Stopped
from asc_dist.runs.plan import plan_fold
from tests.cluster.tools import STEERED

ADDRESSES = ("192.0.2.1", "192.0.2.2")  # reserved for documentation, and here with no route to anywhere else


def ip(*words):
    return subprocess.run(["ip", *words], capture_output=True, text=True)


@pytest.fixture
def hosts():
    names = [f"asc-dist-{os.getpid()}-{rank}" for rank in range(2)]
    try:
        if not shutil.which("ip") or any(ip("netns", "add", name).returncode for name in names):
            pytest.skip("needs iproute2, and the right to make network namespaces")
        ip(
            "-n", names[0], "link", "add", "link0", "type", "veth", "peer", "link0", "netns", names[1]
        ).check_returncode()
        for name, address in zip(names, ADDRESSES):
            ip("-n", name, "address", "add", f"{address}/30", "dev", "link0").check_returncode()
            for link in ("lo", "link0"):
                ip("-n", name, "link", "set", link, "up").check_returncode()
        yield names
    finally:
        for name in names if shutil.which("ip") else ():
            ip("netns", "delete", name)


def on_both(hosts, folds):
    """Each host's exit status and messages."""
    started = []
    for rank, (host, fold) in enumerate(zip(hosts, folds)):
        node = ["job", "node", fold.path.absolute(), "--nodes=2", f"--address={ADDRESSES[0]}", "--port=29500"]
        environment = os.environ | {"SLURM_PROCID": str(rank)}
        command = ["ip", "netns", "exec", host, sys.executable, "-m", "asc_dist", *node]
        started.append(subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True))
    try:
        return [(process.communicate(timeout=180)[1], process.returncode) for process in started]
    finally:
        for process in started:
            process.terminate()


def test_two_hosts_train_one_fold_over_a_network(hosts, toy_data):
    fold = plan_fold("lcnn", 1, toy_data, "run", [*STEERED, "train.epochs=3"])
    results = on_both(hosts, [fold, fold])
    assert [code for _, code in results] == [0, 0], results
    assert fold.finished and {line["world_size"] for line in fold.log()} == {2}


def test_nodes_whose_folders_hold_different_steps_are_refused(hosts, toy_data):
    overrides = [*STEERED, "train.epochs=3"]
    first, second = (plan_fold("lcnn", 1, toy_data, name, overrides) for name in ("first", "second"))
    first.stop_file.touch()
    with pytest.raises(Stopped):
        train_planned(first)
    results = on_both(hosts, [first, second])
    assert all(code == 1 and "at step 1, for process 1 it is at step 0" in said for said, code in results), results
    assert not first.finished and first.checkpoint.exists()
