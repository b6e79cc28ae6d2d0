import pytest

import asc_dist


@pytest.fixture(scope="module")
def fold(toy_run):
    return toy_run.fold(1).path


@pytest.fixture(scope="module")
def model(fold):
    return asc_dist.load(fold)
