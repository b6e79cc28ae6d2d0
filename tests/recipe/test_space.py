import pytest

from asc_dist.errors import UserError
from asc_dist.recipe.load import flatten, load
from asc_dist.recipe.space import Range, Space


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("train.batch_size = 16, 32,16", [16, 32]),
        ("ensemble.kernels=[],[rbf],[rbf,sigmoid]", [[], ["rbf"], ["rbf", "sigmoid"]]),
        ("model.name=mine:Net,lcnn", ["mine:Net", "lcnn"]),
        ("model.start_from='a,b',c", ["a,b", "c"]),
        ("augment.shift=true,False", [True, False]),
    ],
)
def test_a_list_holds_any_values(text, values):
    assert [own.values for own in Space.parse([text]).keys.values()] == [values]


@pytest.mark.parametrize(
    ("text", "expected", "log"),
    [
        ("train.learning_rate=1e-4:.1", Range(1e-4, 0.1, whole=False), True),
        ("augment.mixup=0:1", Range(0, 1, whole=False), False),
        ("train.epochs=10:1e2", Range(10, 100, whole=True), True),
        ("model.options.layers=2:6", Range(2, 6, whole=True), False),
    ],
)
def test_a_range_has_its_keys_type_and_a_log_scale_if_wide(text, expected, log):
    (found,) = Space.parse([text]).keys.values()
    assert (found, found.log) == (expected, log)


def test_drawn_values_are_short_but_distinct_in_a_narrow_range():
    assert Range(1e-4, 0.1, whole=False).text(0.0123456) == "0.0123"
    assert Range(0.999, 0.9999, whole=False).text(0.99912345) == "0.999123"


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([], "Say what to search"),
        (["train.epochs"], "needs a key and a list"),
        (["train.epochs=1,,2"], "must be either"),
        (["train.epochs=1:9:2"], "must be either"),
        (["train.epochs=9:1"], "smaller number first"),
        (["train.epochs=1:2.5"], "whole numbers"),
        (["train.epochs=1,2", "train.epochs=3"], "twice"),
        (["cv.folds=2,3"], "which clips are scored"),
        (["data.validation=0.1:0.3"], "which clips are scored"),
    ],
)
def test_a_faulty_space_is_explained(texts, message):
    with pytest.raises(UserError, match=message):
        Space.parse(texts)


def test_a_flattened_recipe_needs_none_of_the_users_files(tmp_path):
    (tmp_path / "parent.toml").write_text('extends = "fast"\n[train]\nepochs = 3\nseed = 1\n')
    (tmp_path / "child.toml").write_text('extends = "parent.toml"\n[train]\nseed = 2\n')
    expected = {"extends": "fast", "train": {"epochs": 3, "seed": 2, "batch_size": 4}}
    assert flatten(tmp_path / "child.toml", ["train.batch_size=4"]) == expected
    assert Space.parse(["train.seed=0:5", "model.name=lcnn,cp_resnet"]).find(load(tmp_path / "child.toml")) == {
        "train.seed": "2",
        "model.name": "cp_resnet",
    }
