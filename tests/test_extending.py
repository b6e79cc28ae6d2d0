"""Users' own networks and augmentations, and fine-tuning."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

import asc_dist
from asc_dist.data.copy import Copy
from asc_dist.data.seen import has_seen
from asc_dist.engine.setup import FoldSetup
from asc_dist.models import model_file
from asc_dist.runs.folder import MODEL
from asc_dist.runs.plan import plan_fold
from tests.toys import TOY, flags, make_toy_data

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def own_run(toy_data, tmp_path_factory):
    """The worked example, as a user's mine.py in the working folder. Importing that leaves a file `imported`."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "mine.py").write_text((EXAMPLES / "small_cnn.py").read_text() + "\nopen('imported', 'w').close()\n")
    (folder / "mine.toml").write_text((EXAMPLES / "small-cnn.toml").read_text().replace("examples.small_cnn", "mine"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        asc_dist.cross_validate("mine.toml", data=toy_data, overrides=TOY, folds=[1])
    return folder / "runs/mine"


@pytest.fixture
def imported(own_run, monkeypatch):
    monkeypatch.chdir(own_run.parents[1])
    sys.modules.pop("mine", None)
    Path("imported").unlink(missing_ok=True)
    return Path("imported").exists


def test_the_worked_example_learns_and_predicts(own_run, imported, toy_data):
    model = asc_dist.load(own_run, trust_code=True)
    assert imported() and type(model.members[0].classifier.network).__name__ == "SmallCNN"
    assert model.predict(toy_data.parent / "audio/1-0-a.wav").label == "park"
    assert model.embed(toy_data.parent / "audio/1-0-a.wav").shape == (64,)


def test_no_command_imports_a_models_code_unasked(own_run, imported, command, toy_data):
    for model in (own_run, own_run / "fold1", own_run / "fold1" / MODEL, own_run / "ensemble"):
        with pytest.raises(asc_dist.UserError, match=r"mine:SmallCNN.*trust_code=True"):
            asc_dist.load(model)
    for arguments in (
        ["predict", own_run, toy_data],
        ["evaluate", own_run, "--data", toy_data],
        ["export", own_run, "--to", "model.onnx"],
        ["submission", own_run, "--data", toy_data, "--label", "A_B_task1a_1"],
        ["train", "lcnn", "--data", toy_data, *flags([*TOY, f"model.start_from={own_run}"])],
        ["train", "tagging", "--data", toy_data, *flags([*TOY, f"model.tagger={own_run}"])],
    ):
        result = command(*arguments)
        assert result.returncode == 1 and "importing it runs its code" in result.stderr
    assert command("recipes", "check", own_run / "fold1/recipe.toml").returncode == 0
    assert not imported()
    assert command("predict", own_run, toy_data, "--trust-code").returncode == 0 and imported()


def test_it_is_compared_with_the_lcnn_without_its_code(own_run, imported, toy_run, command, tmp_path):
    shown = command("report", toy_run.path, own_run, "--to", tmp_path).stdout
    assert "Against the baseline, lcnn" in shown and "not counted" in shown and not imported()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.name=nowhere:Net", "nowhere:Net can't be imported"),
        ("model.options={depth=3}", "unexpected keyword argument 'depth'"),
        ("augment.extra=[mine:tlit]", "mine:tlit can't be imported"),
    ],
)
def test_a_mistake_in_naming_code_is_explained(imported, toy_data, tmp_path, override, message):
    with pytest.raises(asc_dist.UserError, match=message):
        asc_dist.train_fold("mine.toml", data=toy_data, out=tmp_path, overrides=[*TOY, override])


@pytest.fixture(scope="module")
def other_data(tmp_path_factory):
    return make_toy_data(tmp_path_factory.mktemp("other"), ["high", "low"], pitch=lambda scene, _: 3300 - 2500 * scene)


@pytest.fixture
def renamed(other_data, tmp_path):
    """Those clips, at locations of their own."""
    source = shutil.copytree(other_data.parent, tmp_path / "source", ignore=shutil.ignore_patterns("copy"))
    (source / "labels.tsv").write_text((source / "labels.tsv").read_text().replace("place-", "elsewhere-"))
    return asc_dist.prepare(source / "labels.tsv", tmp_path / "data").path


def test_fine_tuning_onto_other_classes_keeps_all_but_the_head(toy_run, toy_data, renamed, tmp_path):
    overrides = [*TOY, f"model.start_from={toy_run.path}", "train.epochs=6"]
    fresh = FoldSetup.of(plan_fold("lcnn", 1, renamed, tmp_path / "run", overrides), torch.device("cpu")).classifier
    parent, weights = model_file.load(toy_run.fold(1).path / MODEL), fresh.network.state_dict()
    changed = [name for name, tensor in parent.network.state_dict().items() if not torch.equal(tensor, weights[name])]
    assert changed == ["head.weight", "head.bias"]

    fold = asc_dist.train_fold("lcnn", data=renamed, out=tmp_path / "run", overrides=overrides)
    tuned = model_file.load(fold.path / MODEL)
    assert tuned.classes == ["high", "low"] and fold.metrics()["accuracy"] == 1
    assert [has_seen(tuned.seen_hashes, clip) for clip in Copy(toy_data).clips] == [
        has_seen(parent.seen_hashes, clip) for clip in Copy(toy_data).clips
    ]


def test_a_parent_that_met_the_test_clips_or_has_other_features_is_refused(toy_run, toy_data, renamed, tmp_path):
    start = [*TOY, f"model.start_from={toy_run.fold(1).path}"]
    with pytest.raises(asc_dist.UserError, match="trained on 12 of fold 2's test clips"):
        asc_dist.train_fold("lcnn", 2, data=toy_data, out=tmp_path / "run", overrides=start)
    with pytest.raises(asc_dist.UserError, match=r"trained with features\.hop = 128"):
        asc_dist.train_fold("lcnn", data=renamed, out=tmp_path / "other", overrides=[*start, "features.hop=100"])
