import signal
from importlib.util import find_spec

import pytest

from asc_dist import Stopped, UserError, train_fold
from tests import plugins
from tests.toys import TOY

QUICK = [*TOY, "train.epochs=4", "model.name=tests.plugins:smooth", "augment.extra=[tests.plugins:disturb]"]


def test_trackers_are_off_by_default(toy_run):
    assert not list(toy_run.path.rglob("*tfevents*"))


def test_tensorboard_gets_the_log_across_a_resume(toy_data, tmp_path, monkeypatch):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    settings = {"data": toy_data, "out": tmp_path, "overrides": [*QUICK, "train.trackers=[tensorboard]"]}

    def stop(crops):
        signal.raise_signal(signal.SIGINT)
        return crops

    monkeypatch.setattr(plugins, "calls", {"count": 0, "at": 7, "action": stop})
    with pytest.raises(Stopped):
        train_fold("lcnn", **settings)
    fold = train_fold("lcnn", **settings)
    events, log = reader.EventAccumulator(str(fold.path / "asc-dist")).Reload(), fold.log()
    assert log[-1]["resumed_from_step"] > 0
    for key in ("loss", "lr", "clips_per_second"):
        assert [event.step for event in events.Scalars(key)] == [line["step"] for line in log]
        assert [event.value for event in events.Scalars(key)] == pytest.approx([line[key] for line in log])


@pytest.mark.skipif(bool(find_spec("mlflow")), reason="mlflow is installed")
def test_a_tracker_that_is_not_installed_names_its_extra(toy_data, tmp_path):
    with pytest.raises(UserError, match="pip install mlflow"):
        train_fold("lcnn", data=toy_data, out=tmp_path, overrides=[*QUICK, "train.trackers=[mlflow]"])
