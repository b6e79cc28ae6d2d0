"""The manual's commands and examples, run as written. Only the recipes are shrunk."""

import glob
import re
import shlex
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import soundfile
import typer
from numpy.random import default_rng

from asc_dist.cli import app
from asc_dist.data import synth
from asc_dist.data.prepare import prepare
from asc_dist.recipe import load
from asc_dist.recipe.schema import Recipe
from asc_dist.report import charts
from asc_dist.workflows.crossval import cross_validate
from tests.backbones import save_backbone
from tests.toys import RATE, TOY, make_toy_data

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# They need a network or a cluster, or have tests of their own. They are still parsed.
NOT_RUN = re.compile(r"download|archives|--slurm|dcase2020-eval|FSDKaggle|-ast|MIT/|tensorboard|\$|demo|hf://")
TINY = [*TOY, "train.epochs=1", "train.compile=false", "features.hop=256", "cv.folds=2"]

SHRUNK = {("--trials", "20"): "2", ("--epochs", "50"): "1", ("--seeds", "5"): "2"}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(text):
    for line in text.replace("\\\n", "").splitlines():
        for part in line.split("&&"):
            if part.strip().startswith("asc-dist "):
                yield shlex.split(part, comments=True)[1:]


@pytest.fixture(scope="module")
def tiny_recipes(tmp_path_factory):
    resolve, backbone = load._resolve, save_backbone("resnet", tmp_path_factory.mktemp("backbone"))

    def shrunk(path, changes):
        narrow = {"tagger": ["model.width=4"], "probe": [f"model.backbone={backbone}"]}.get(path.stem, [])
        return resolve(path, [*changes, *map(load._override, [*TINY, *narrow])])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(charts, "MOST_EMBEDDED", 10)
        patch.setattr(load, "_resolve", shrunk)
        yield


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny_recipes):
    """What the pages take for granted."""
    folder = tmp_path_factory.mktemp("home")
    synth.synthesise(folder / "scenes", 2, 1)
    data = prepare(folder / "scenes", folder / "data/dcase2020", synthetic=True).path
    make_toy_data(folder / "other")
    for name in ("other", "fsdkaggle2019"):
        shutil.copytree(folder / "other/copy", folder / "data" / name)
    rows = [line.split("\t") for line in (folder / "scenes/meta.csv").read_text().splitlines()[1:]]
    (folder / "labels.csv").write_text(
        "filename,label,location,device\n" + "\n".join("scenes/" + ",".join(r[:4]) for r in rows)
    )
    prepare(folder / "labels.csv", folder / "data/mine")
    soundfile.write(folder / "street.wav", default_rng(0).normal(0, 0.1, 3 * RATE), RATE)
    (folder / "recordings").mkdir()
    shutil.copy(folder / "street.wav", folder / "recordings")
    for name in ("examples", "recipes"):
        shutil.copytree(ROOT / name, folder / name)
    cross_validate(["lcnn", "resnet"], data=data, out=folder / "runs")
    return folder


@pytest.mark.parametrize(
    ("page", "runs"),
    [
        ("README.md", {"lcnn": "lcnn"}),
        ("docs/guide.md", {}),
        ("docs/experiments.md", {}),
        ("docs/data.md", {}),
        ("docs/recipes.md", {}),
        ("docs/papers.md", {}),
        ("docs/ensemble.md", {"lcnn": "lcnn", "resnet": "resnet"}),
        ("docs/report.md", {"lcnn": "lcnn", "resnet": "resnet", "mine": "lcnn"}),
        ("docs/using.md", {"lcnn": "lcnn"}),
        ("docs/extending.md", {}),
    ],
)
def test_a_page_runs_from_top_to_bottom(page, runs, home, tmp_path, command, monkeypatch):
    shutil.copytree(home, tmp_path, ignore=shutil.ignore_patterns("runs"), dirs_exist_ok=True)
    for name, source in runs.items():
        shutil.copytree(home / "runs" / source, tmp_path / "runs" / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    steps, names = [], {}
    for language, text in blocks(ROOT / page):
        if file := re.match(r"# (?:in )?(\w+\.(?:py|toml))\n", text):
            with Path(file[1]).open("a") as target:
                target.write(text)
        elif language == "python":
            steps.append(text)
        else:
            steps += [words for words in commands(text) if not NOT_RUN.search(shlex.join(words))]
    assert steps
    for step in steps:
        if isinstance(step, str):
            exec(step, names)
        else:
            expanded = [path for word in step for path in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
            result = command(*(SHRUNK.get(pair, pair[1]) for pair in pairwise(["", *expanded])))
            assert result.returncode == 0, (step, result.stderr)
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_their_options_and_links_their_targets(page):
    text, root = page.read_text(encoding="utf-8"), typer.main.get_command(app)
    spans = [*(block for _, block in blocks(page)), *re.findall(r"(?<!`)`(asc-dist [^`\n]+)`", text)]
    for words in (words for span in spans for words in commands(span) if not words[0].startswith("-")):
        found = root.commands[words[0]]
        found = getattr(found, "commands", {}).get("".join(words[1:2]), found)
        known = {name for parameter in found.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known | {"--help"}, words
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in headings]


def test_every_recipe_key_is_documented_with_its_default():
    table = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `([\w.]+)` \| (?:`([^`]*)` )?\|", table, re.MULTILINE))
    sections = {name: value for name, value in Recipe().model_dump().items() if isinstance(value, dict)}
    defaults = {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}
    assert {key for key in rows if "." in key} == set(defaults)
    for key, value in defaults.items():
        assert load._override(f"value={rows[key]}")["value"] == ("" if value is None else value), key
