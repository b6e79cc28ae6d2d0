import shlex
import subprocess
from pathlib import Path

import pytest

from asc_dist.cluster.slurm.profile import load_profile, seconds, shipped_profiles
from asc_dist.workflows.crossval import train_fold
from tests.toys import TOY, flags


@pytest.fixture
def dry_run(command, toy):
    def run(profile, *arguments):
        Path("mine.toml").write_text(profile)
        return command("cv", "lcnn", *toy, "--slurm", "mine.toml", "--dry-run", *arguments)

    return run


def sbatch_calls(text):
    return [shlex.split(line) for line in text.splitlines() if line.startswith("sbatch ")]


def test_the_folder_of_several_runs_shows_nothing_but_runs_to_the_shell(dry_run):
    (script,) = [word for word in sbatch_calls(dry_run("cpus = 1", "resnet").stdout)[0] if word.endswith(".sbatch")]
    assert Path(script).relative_to(Path.cwd() / "runs").parts[0].startswith(".")


def test_a_dry_run_prints_every_request_and_writes_nothing(dry_run):
    profile = """
        partition = "gpu"
        account = "lab"
        time = "1-00"
        nodes = 2
        gpus = 2
        gpu_type = "a100"
        cpus = 8
        memory = "32G"
        at_once = 3
        setup = ["module load cuda"]
        options = ["--comment=it's $(mine)"]
        [gather]
        partition = "cpu"
    """
    text = dry_run(profile, "--seeds=2").stdout
    cache, array, *gathers = sbatch_calls(text)
    shared = {"--account=lab", "--time=1-00", "--mem=32G", "--cpus-per-task=8", "--comment=it's $(mine)"}
    assert {*shared, "--partition=gpu", "--array=0-7%3", "--nodes=2", "--gpus-per-node=a100:2"} <= set(array)
    assert len(gathers) == 2 and {*shared, "--partition=cpu", "--kill-on-invalid-dep=yes"} <= set(gathers[0])
    assert not any("--gpus" in word for word in cache + gathers[0])
    assert text.count("\nmodule load cuda\n") == 3 and not Path("runs").exists()
    assert subprocess.run(["bash", "-n"], input=text, text=True).returncode == 0


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ('partiton = "gpu"', "Did you mean partition?"),
        ("", "is empty"),
        ('partition = ""', "leave its line out"),
        ('time = "4h"', "hours:minutes:seconds"),
        ('time = "00:05:00"', "lower warning_seconds"),
        ('memory = "16"', "unit"),
        ('options = ["--out=log"]', "clash"),
        ('options = ["--time=5"]', "Use the key time"),
        ('options = ["-p gpu"]', "one long option"),
        ("gpus = 4", "cover its 4 processes"),
        ("gpus = 3\ncpus = 3", "evenly"),
    ],
)
def test_a_mistake_in_a_profile_gets_one_message(dry_run, profile, message):
    result = dry_run(profile)
    assert result.returncode == 1 and message in result.stderr


def test_time_limits_are_read_as_slurm_reads_them():
    forms = {"90": 5400, "90:30": 5430, "2:00:30": 7230, "1-2": 93600, "1-2:30": 95400, "1-0:0:5": 86405, "x": 0}
    assert {text: seconds(text) for text in forms} == forms


def test_shipped_profiles_load_by_name_and_a_copy_overwrites_no_edit(command):
    assert set(shipped_profiles()) == {"local", "one-gpu", "several-gpus", "several-nodes"}
    assert command("profiles", "--to", "mine").returncode == 0
    for name in shipped_profiles():
        assert load_profile(name) == load_profile(f"slurm/{name}.toml") == load_profile(f"mine/{name}.toml")
    Path("mine/local.toml").write_text("cpus = 2\n")
    assert "would be overwritten" in command("profiles", "--to", "mine").stderr
    assert load_profile("mine/local.toml").cpus == 2


def test_the_cache_job_gets_a_folds_gpu_only_for_a_tagger(command, toy_data):
    def cache_job(recipe, *more):
        lines = command("cv", recipe, "--data", toy_data, "--slurm=one-gpu", "--dry-run", *flags(), *more).stdout
        return next(line for line in lines.splitlines() if line.startswith("sbatch") and "features-" in line)

    tagger = train_fold("tagger", data=toy_data, overrides=[*TOY, "train.epochs=1", "model.width=1"])
    assert "--gpus-per-node=1" in cache_job("tagging", "--fold=1", f"--set=model.tagger={tagger.path}")
    assert "--gpus" not in cache_job("lcnn")


@pytest.mark.parametrize("pattern", ["ablation/*", "recipes/ablation/*.toml"])
def test_a_pattern_names_shipped_recipes_outside_a_checkout(pattern, command, toy_data):
    lines = command("cv", pattern, "--data", toy_data, "--fold=1", "--out=table3", "--dry-run").stdout.splitlines()
    assert len(lines) == 2 * 13 and "train table3/resnet-mixup/fold1" in lines
