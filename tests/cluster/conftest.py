import json
from pathlib import Path

import pytest

from asc_dist.runs.folder import Run
from asc_dist.workflows.crossval import train_fold
from tests.cluster.tools import ROOT, STEERED
from tests.toys import flags


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    folder = tmp_path / 'Ann\'s "new" $runs 100%j'
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def run(_own_folder):
    return Run(Path.cwd() / "runs" / "lcnn")


@pytest.fixture
def toy(toy_data):
    return ["--data", str(toy_data), *flags(STEERED)]


@pytest.fixture(scope="session")
def uninterrupted(toy_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("uninterrupted")
    return lambda number: train_fold("lcnn", number, data=toy_data, out=out, overrides=STEERED)


@pytest.fixture
def status(command):
    """What `asc-dist status` says of a run, by "fold 1" or "ensemble"."""
    return lambda run: {
        row["name"]: row for row in map(json.loads, command("status", "--json", run.path).stdout.splitlines())
    }
