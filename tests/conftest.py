import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.toys import make_toy_data

# Tests run side by side, and the same thread count everywhere keeps weights comparable bit for bit.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_configure(config):
    """Only `-m gpu` sees a GPU. The other tests compare weights bit for bit, which holds on a CPU alone."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("ASC_DIST_TEST_DATA")):
        pytest.skip("ASC_DIST_TEST_DATA is not set")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    """A data copy. Its source, labels.tsv and audio/, is in `toy_data.parent`."""
    return make_toy_data(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory, toy_data):
    """A finished run of the toy LCNN on all four folds. Copy it before changing it."""
    from asc_dist.workflows.crossval import cross_validate
    from tests.toys import TOY

    (run,) = cross_validate("lcnn", data=toy_data, out=tmp_path_factory.mktemp("runs") / "lcnn", overrides=TOY)
    return run


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `asc-dist ARGUMENTS` in this process, which saves importing torch again."""
    from asc_dist.cli import main

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["asc-dist", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(arguments, stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def two_processes(monkeypatch):
    """Audio is decoded in two processes, however few the files and the cores are."""
    from asc_dist.system import processes

    monkeypatch.setattr(processes, "granted_cpus", lambda: 2)
    monkeypatch.setattr(processes, "LEAST_JOBS", 1)
