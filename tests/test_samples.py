"""What earlier releases stored still opens, and still means the same."""

import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest

import asc_dist
from asc_dist.data.copy import Copy
from asc_dist.runs.folder import SCORES, Run
from asc_dist.scoring.scores import Scores
from tests.samples.make import layout


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("samples/format*")), ids=lambda path: path.name)
def sample(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "sample"))


def test_the_data_copy_opens_here_and_in_datasets():
    copy, rows = Copy(Path("data")), datasets.load_from_disk("data")
    assert copy.classes == ["café", "park"] and len(copy.clips) == len(rows) == 12
    assert copy.audio(11) == rows[11]["audio"]["bytes"]


@pytest.mark.parametrize("model", ["finished/fold1", "finished/ensemble"])
def test_a_model_repeats_its_stored_scores(model):
    scores = Scores.read(Path(model, SCORES))
    now = {each.file: each.probabilities for each in asc_dist.load(model).predict_all("data")}
    rows = [[now[clip.filename][name] for name in scores.classes] for clip in scores.clips]
    np.testing.assert_allclose(rows, scores.probabilities, atol=1e-3)


def test_the_checkpoint_continues_to_the_stored_result():
    fold = asc_dist.train_fold("stopped/fold1/recipe.toml", data="data", out="stopped")
    assert fold.log()[-1]["resumed_from_step"] == 1
    stored = Run(Path("finished")).fold(1)
    assert fold.metrics()["log_loss"] == pytest.approx(stored.metrics()["log_loss"], abs=0.01)


def test_the_run_is_still_finished(command):
    states = [json.loads(line)["state"] for line in command("status", "finished", "--json").stdout.splitlines()]
    assert states == ["done", "done"] and "up to date" in command("ensemble", "finished").stderr


def test_every_networks_weights_keep_their_names_and_shapes():
    stored = json.loads(Path("networks.json").read_text())
    assert stored == {name: layout(name) for name in stored}


def test_earlier_states_of_the_data_copy_open():
    states = [Copy("data", path.stem) for path in Path("data").glob("earlier/*.arrow")]
    assert [len(state.clips) for state in states] == [11] * (Copy("data").format > 1)
