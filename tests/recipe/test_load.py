import pytest

from asc_dist.errors import UserError
from asc_dist.recipe.load import dumps, load, load_members, shipped_recipes


def saved(folder, text, name="mine.toml", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def test_lcnn_is_the_papers_system():
    recipe = load("recipes/lcnn.toml")
    features, train = recipe.features, recipe.train
    assert (features.sample_rate, features.pre_emphasis, features.bands) == (44100, 0.97, 128)
    assert (features.fft, features.window, features.hop, features.crop_frames) == (2048, 1764, 882, 251)
    assert (recipe.augment.band_mask, recipe.augment.time_mask, recipe.augment.mixup) == (26, 99, 0.1)
    assert (train.epochs, train.batch_size, train.optimiser, train.learning_rate) == (800, 24, "sgd", 1e-3)
    assert (train.momentum, train.weight_decay, train.period_epochs) == (0.9, 1e-3, 80)
    assert (recipe.model.attention, recipe.published_accuracy) == ("cbam", 70.4)


def test_the_ablations_are_table_3():
    table = {}
    for name in (name for name in shipped_recipes() if name.startswith("ablation/")):
        recipe = load(name)
        row = table.setdefault(recipe.model.attention or recipe.model.name, [None] * 4)
        row[bool(recipe.augment.mixup) + 2 * bool(recipe.augment.time_mask)] = recipe.published_accuracy
    assert table == {
        "se_resnet": [65.1, 65.3, 66.7, 67.3],
        "none": [67.1, 68.4, 69.2, 69.4],
        "se": [68.0, None, None, 69.8],
        "cbam": [68.3, None, None, 70.4],
        "both": [68.2, None, None, None],
    }


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_shipped_recipe_opens_with_its_command_and_survives_being_stored(name, tmp_path):
    assert f"recipes/{name}.toml" in shipped_recipes()[name].read_text(encoding="utf-8").splitlines()[0]
    assert load(saved(tmp_path, dumps(load(name)))) == load(name)


def test_overrides_beat_the_file_which_beats_its_parent(tmp_path):
    path = saved(tmp_path, 'extends = "lcnn"\n[train]\nepochs = 5\nseed = 3')
    recipe = load(path, ["train.epochs=7", "features.scale=log", "ensemble.kernels=[rbf]", "train.compile=False"])
    assert (recipe.train.epochs, recipe.train.seed, recipe.augment.mixup) == (7, 3, 0.1)
    assert (recipe.features.scale, recipe.ensemble.kernels, recipe.train.compile) == ("log", ["rbf"], False)


def test_the_published_figure_stays_with_the_published_settings(tmp_path):
    assert load("lcnn", ["train.seed=1", "train.checkpoint_seconds=5"]).published_accuracy == 70.4
    assert load("lcnn", ["train.epochs=20"]).published_accuracy is None
    assert load("submission1", ["model.tagger=other"]).published_accuracy is None
    assert load("submission1", ["ensemble.kernels=[rbf]"]).published_accuracy is None
    assert load(saved(tmp_path, 'extends = "lcnn"')).published_accuracy is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "Did you mean train.epochs"),
        ("epochs=3", "Did you mean train.epochs"),
        ("train.lr=0.1", "with its overrides: train.lr is not a setting. Choose from: .*learning_rate"),
        ("trian.epochs=3", "Did you mean train"),
        ("model.bands=3", "Did you mean features.bands"),
        ("train.epochs", "section.key=value"),
        ("train.epochs=0", "train.epochs is 0"),
        ("train.epochs=true", "train.epochs is True"),
        ("train.learning_rate=nan", "finite"),
        ("model.name=lcn", "Did you mean lcnn"),
        ("model.width=3", "lcnn takes no width"),
        ("features.window=4096", "must not exceed fft"),
        ("features.bands=900", "no FFT bin"),
        ("features.crop_seconds=0.5", "augment.time_mask"),
        ("train.patience=3", "data.validation"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(UserError, match=message):
        load("lcnn", [override])


def test_files_as_windows_saves_them(tmp_path):
    text = 'extends = "lcnn"\r\ndescription = "café"\r\n'
    assert load(saved(tmp_path, text, encoding="utf-8-sig")).description == "café"
    for encoding in ("utf-16", "cp1252"):
        with pytest.raises(UserError, match="UTF-8"):
            load(saved(tmp_path, text, encoding=encoding))


def test_a_recipe_may_extend_the_shipped_one_of_its_name_but_not_its_own_child(tmp_path):
    assert load(saved(tmp_path, 'extends = "lcnn.toml"', "lcnn.toml")).augment.mixup == 0.1
    saved(tmp_path, 'extends = "mine.toml"', "other.toml")
    with pytest.raises(UserError, match="extends itself"):
        load(saved(tmp_path, 'extends = "other.toml"'))


def test_overrides_reach_the_members_that_take_them():
    members = load_members("submission1", ["train.epochs=2", "model.tagger=there"])
    assert {name: (r.train.epochs, r.model.tagger) for name, r in members.items()} == {
        "tagging": (2, "there"),
        "lcnn": (2, None),
    }
    with pytest.raises(UserError, match=r"no member takes model\.width"):
        load_members("submission1", ["model.width=2"])
