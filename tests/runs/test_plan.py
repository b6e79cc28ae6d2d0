import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import asc_dist
from asc_dist.data.copy import Copy
from asc_dist.data.split import splits_of
from asc_dist.engine.fold import train_planned
from asc_dist.errors import UserError
from asc_dist.recipe import load as loading
from asc_dist.runs.plan import make_plan
from asc_dist.system import source_code
from tests.toys import TOY

NETWORK = """
from torch import nn
from asc_dist.models import Network
from edited_sizes import WIDTH

class Bands(Network):
    def __init__(self, classes, bands, frames):
        super().__init__()
        self.hidden, self.head = nn.Linear(bands, WIDTH), nn.Linear(WIDTH, classes)

    def embed(self, crops):
        return self.hidden(pool(crops))

def pool(crops):
    return crops.mean((1, 3))

def louder(crops, random):
    return crops + 1
"""


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """The shipped recipes, where a test can change them as a later release would."""
    folder = shutil.copytree(loading.shipped("recipes"), tmp_path / "shipped")
    monkeypatch.setattr(loading, "shipped", lambda _: folder)
    monkeypatch.chdir(tmp_path)
    return folder


def change(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def begin(source, data, overrides, released):
    plan = make_plan([source], data, "run", overrides, [1])
    plan.write()
    (fold,) = plan.recipes()
    fold.job_file.touch()
    if released:
        origin = {key: value for key, value in fold.origin().items() if key not in ("choices", "code")}
        (fold.path / "origin.json").write_text(json.dumps(origin))
        change(fold.recipe_file, 'equal_bandwidth = "auto"\n', "")
        change(fold.recipe_file, 'official_test = "auto"', "official_test = false")
    return fold.recipe()


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("source", ["resnet", "mine.toml", "submission3"])
def test_a_run_continues_by_its_settings_when_what_is_shipped_changes(source, released, shipped, toy_data):
    Path("mine.toml").write_text('extends = "lcnn"\n[train]\nwarmup = 0.25\n')
    stored = begin(source, toy_data, TOY, released)
    change(shipped / "lcnn.toml", "mixup = 0.1", "mixup = 0.3\ngain_db = 3.0")
    for _ in range(2):
        plan = make_plan([source], toy_data, "run", TOY)
        plan.write()
        assert [fold.recipe().training_settings() for fold in plan.recipes()] == [stored.training_settings()] * 4
    assert stored.augment.mixup == 0.1 and stored.data.equal_bandwidth == (False if released else "auto")
    assert next(iter(make_plan([source], toy_data, "new", TOY).recipes().values())).augment.mixup == 0.3


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("source", "overrides", "named"),
    [
        ("mine.toml", [*TOY, "augment.mixup=0.3"], "augment.mixup"),
        ("mine.toml", TOY[:-1], "train.learning_rate"),
        ("mine.toml", [*TOY, "data.equal_bandwidth=true"], "data.equal_bandwidth"),
        ("lcnn", TOY, "train.warmup"),
        ("other.toml", TOY, "model.name"),
    ],
)
def test_what_the_user_changed_added_or_dropped_is_refused(source, overrides, named, released, shipped, toy_data):
    Path("mine.toml").write_text('extends = "lcnn"\n[train]\nwarmup = 0.25\n')
    Path("other.toml").write_text('extends = "resnet"\n[train]\nwarmup = 0.25\n')
    begin("mine.toml", toy_data, TOY, released)
    change(shipped / "lcnn.toml", "mixup = 0.1", "mixup = 0.3")
    with pytest.raises(UserError, match=f"was started with .*{named}"):
        make_plan([source], toy_data, "run", overrides)


@pytest.mark.parametrize("own_folds", [False, True])
def test_no_fold_trains_on_a_users_test_set(own_folds, toy_data):
    copy = Copy(toy_data)
    places = [int(clip.location[-1]) for clip in copy.clips]
    copy.clips = [
        replace(clip, split="test" if place > 5 else "train", fold=1 + place % 3 if own_folds and place < 7 else None)
        for clip, place in zip(copy.clips, places)
    ]
    test, recipe = {i for i, place in enumerate(places) if place > 5}, loading.load("lcnn", TOY)
    for split in splits_of(copy, recipe):
        assert test.isdisjoint(split.train + split.validation) and test <= split.test.keys()
    copy.name = "dcase2020"
    assert not test.isdisjoint(splits_of(copy, recipe)[1].train)


def test_sound_above_the_recipes_range_is_refused_with_a_rate_that_works(tmp_path):
    rows, time = ["filename,label,location"], np.arange(19200) / 192000
    for number in range(16):
        label, hertz = [("bat", 55000), ("bird", 3000)][number % 2]
        soundfile.write(tmp_path / f"{number}.wav", 0.3 * np.sin(2 * np.pi * (hertz + number) * time), 192000)
        rows.append(f"{number}.wav,{label},{number}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    data, settings = asc_dist.prepare(tmp_path / "labels.csv", tmp_path / "copy").path, ["train.batch_size=4"]
    with pytest.raises(UserError, match=r"sound of bat lies above.*--set features.sample_rate=192000"):
        make_plan(["fast"], data, tmp_path / "run", settings)
    assert len(make_plan(["fast"], data, tmp_path / "run", [*settings, "features.sample_rate=192000"]).recipes()) == 4


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("edited.py").write_text(NETWORK)
    Path("edited_sizes.py").write_text("WIDTH = 8\n")
    yield
    for name in ("edited", "edited_sizes"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("edited.py", "crops.mean", "crops.amax", ["edited:Bands"]),
        ("edited_sizes.py", "8", "9", ["edited:Bands"]),
        ("edited.py", "def louder", "Bands.extra = 1\ndef louder", ["edited:Bands"]),
        ("edited.py", "crops + 1", "crops + 2", ["edited:louder"]),
        ("edited.py", "def pool(crops):", "def unrelated(): pass\n\ndef pool( crops ):  # a remark", []),
    ],
)
def test_an_edit_counts_where_it_can_matter(own_code, file, old, new, changed):
    before = source_code.digests(["edited:Bands", "edited:louder"])
    change(file, old, new)
    assert source_code.changed(before) == changed and "edited" not in sys.modules


def test_a_run_and_its_model_notice_that_the_users_code_has_changed(own_code, toy_data):
    settings = [*TOY, "train.epochs=1", "model.name=edited:Bands", "augment.extra=[edited:louder]"]
    fold = asc_dist.train_fold("lcnn", data=toy_data, out="run", overrides=settings)
    queued = make_plan(["lcnn"], toy_data, "run", settings, [2])
    queued.write()

    change("edited.py", "crops + 1", "crops + 2")
    with pytest.raises(UserError, match="other code for edited:louder"):
        make_plan(["lcnn"], toy_data, "run", settings)
    with pytest.raises(UserError, match="code of edited:louder has changed"):
        train_planned(queued.unfinished()[0])

    change("edited.py", "crops.mean((1, 3))", "crops.mean(3)[:, 0]")
    del sys.modules["edited"]
    assert asc_dist.load(fold.path, trust_code=True).classes == ["bus", "park", "tram"]
    change("edited.py", "crops.mean(3)", "crops.amax(3)")
    del sys.modules["edited"]
    with pytest.raises(UserError, match="gives other results"):
        asc_dist.load(fold.path, trust_code=True)
