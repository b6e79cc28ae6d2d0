import tomllib
from pathlib import Path

import pytest

from asc_dist.recipe.load import load, shipped_recipes


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_list_has_every_recipe_with_its_published_figure(command):
    rows = {line.split()[0]: line for line in command("recipes").stdout.splitlines() if line.strip()}
    assert set(shipped_recipes()) <= set(rows) and "70.4" in rows["lcnn"]


def test_show_prints_the_file_or_every_setting(command):
    assert command("recipes", "show", "resnet").stdout == shipped_recipes()["resnet"].read_text(encoding="utf-8")
    full = tomllib.loads(command("recipes", "show", "resnet", "--set", "train.epochs=7").stdout)
    assert (full["train"]["epochs"], full["features"]["bands"], full["model"]["name"]) == (7, 128, "se_resnet")


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_copy_has_the_same_settings_anywhere_and_no_published_figure(name, command):
    Path("lcnn.toml").write_text("[train]\nepochs = 1\n")  # a user's own, which must not become the parent
    assert command("recipes", "copy", name, "mine.toml").returncode == 0
    assert load("mine.toml").training_settings() == load(name).training_settings()
    assert load("mine.toml").published_accuracy is None
    assert command("recipes", "check", "mine.toml").returncode == 0


def test_copy_overwrites_nothing_and_suggests_a_name(command):
    Path("lcnn.toml").write_text("# mine")
    assert "exists already" in command("recipes", "copy", "lcnn").stderr
    assert Path("lcnn.toml").read_text() == "# mine"
    assert "Did you mean resnet?" in command("recipes", "copy", "resent").stderr


def test_check_names_every_fault_including_a_members(command):
    Path("typo.toml").write_text("[train]\nepoch = 3\n")
    Path("team.toml").write_text('[ensemble]\nmembers = ["nobody"]\n')
    result = command("recipes", "check", "typo.toml", "lcnn", "team.toml")
    assert result.returncode == 1 and result.stdout.splitlines()[::2] == ["lcnn: the settings are valid."]
    assert "Did you mean train.epochs?" in result.stderr and "nobody" in result.stderr


def test_check_gives_the_size_and_holds_it_to_the_budget(command):
    assert "45,954 parameters, 91,908 bytes" in command("recipes", "check", "tiny").stdout
    assert "budget.bytes is 128,000" in command("recipes", "check", "tiny", "--classes", 100).stderr
    assert "multiply-adds a second" in command("recipes", "check", "tiny", "--set", "budget.multiply_adds=9").stderr
