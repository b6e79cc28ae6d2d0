import pytest

from asc_dist.runs.folder import MODEL
from tests.report.made_up import OFFICIAL, make_run


@pytest.fixture
def made(toy_run, tmp_path):
    model = toy_run.fold(1).path / MODEL
    return lambda name, clips=OFFICIAL, **more: make_run(tmp_path / name, model, clips, **more)
