"""A recipe that a test can slow down or break from outside, and ways to watch its processes."""

import resource
import signal
import sys
import time
from pathlib import Path

import psutil

from asc_dist.runs.folder import MODEL
from tests.toys import TOY

ROOT = Path(__file__).parents[2]
STEERED = [
    *TOY,
    "train.epochs=60",
    "train.compile=false",
    "model.name=tests.plugins:small",
    "augment.extra=[tests.cluster.tools:steer]",
]
STEPS = 240


def steer(crops, random):
    """An augmentation that obeys files in the folder of the fold that the command line names, or of a run's first."""
    named = [path for path in map(Path, sys.argv[1:]) if path.is_absolute()]
    if sys.argv[0].endswith("local.py"):  # a worker is told its fold, and holds that one's lock
        named = [Path(file.path).parent for file in psutil.Process().open_files() if file.path.endswith(".lock")]
    for fold in [*named, *(run / "fold1" for run in named)]:
        if (fold / "slow").exists():
            time.sleep(0.3)
        if (fold / "fail").exists():
            raise RuntimeError("the tape ran out")
        if (fold / "die-saving").exists():  # the kernel kills it part of the way through its next checkpoint
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
    return crops


def mark(fold, name):
    fold.path.mkdir(parents=True, exist_ok=True)
    (fold.path / name).touch()
    return fold.path / name


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


def attempts(fold):
    """The step that each attempt in the log started from."""
    return sorted({line["resumed_from_step"] for line in fold.log()})


def processes_of(fold):
    """Its ranks and their launchers."""
    return [p for p in psutil.process_iter(["cmdline"]) if str(fold.path.absolute()) in (p.info["cmdline"] or ())]


def ranks_of(fold):
    return {process.environ().get("RANK"): process for process in processes_of(fold)}


def listening(processes):
    return {link.laddr.ip for process in processes for link in process.net_connections() if link.status == "LISTEN"}


def assert_same_weights(fold, other):
    import torch
    from safetensors.torch import load_file

    torch.testing.assert_close(load_file(fold.path / MODEL), load_file(other.path / MODEL), rtol=0, atol=0)
    steps = [line["step"] for line in fold.log()]
    assert steps == sorted(set(steps)) and steps[-1] == STEPS
