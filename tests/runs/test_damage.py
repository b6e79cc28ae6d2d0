import shutil
from pathlib import Path

import pytest

import asc_dist
from asc_dist.ensemble.gather import gather
from asc_dist.errors import UserError
from asc_dist.report.comparison import compare
from asc_dist.report.contents import contents
from asc_dist.runs import training_log
from asc_dist.runs.folder import METRICS, MODEL, SCORES, Run
from asc_dist.runs.plan import make_plan
from asc_dist.workflows.repair import repair
from tests.toys import TOY

QUICK = [*TOY, "train.epochs=1", "ensemble.kernels=[rbf]"]
MEMBER = ["ensemble/members/1/model.safetensors", "ensemble/members/1/svm-rbf.safetensors"]
ENSEMBLE = [*MEMBER, *(f"ensemble/{name}" for name in ("ensemble.json", METRICS, SCORES, "predictions.csv"))]
RESULTS = [f"fold1/{name}" for name in (MODEL, SCORES, METRICS)]
RECORDS = ["run.json", "fold1/origin.json", "fold1/recipe.toml", "fold1/log.jsonl"]


def zeros_inside(content):
    start, count = len(content) // 3, len(content) // 10
    return content[:start] + bytes(count) + content[start + count :]


HARMS = [zeros_inside, lambda content: content[: len(content) // 2], lambda _: b"", lambda _: b"{}", lambda _: b"[1]"]


@pytest.fixture(scope="module")
def original(toy_data, tmp_path_factory):
    return asc_dist.cross_validate(
        "lcnn", data=toy_data, out=tmp_path_factory.mktemp("run"), overrides=QUICK, folds=[1]
    )[0]


@pytest.fixture
def run(original, tmp_path):
    return Run(shutil.copytree(original.path, tmp_path / "run"))


def repeat_cv(run, data):
    repair(make_plan(["lcnn"], data, run.path, QUICK, [1]).recipes())
    asc_dist.cross_validate("lcnn", data=data, out=run.path, overrides=QUICK, folds=[1])


@pytest.mark.parametrize("name", [*ENSEMBLE, *RESULTS, *RECORDS])
def test_no_damaged_file_ends_in_a_traceback(run, name, toy_data, command):
    whole = (run.path / name).read_bytes()
    for harm in HARMS:
        (run.path / name).write_bytes(harm(whole))
        status = command("status", run.path)
        assert status.returncode == 0 or f"{name} is damaged" in status.stderr
        for use in (
            lambda: asc_dist.load(run.path),
            lambda: contents(compare([run.path]), False),
            lambda: make_plan(["lcnn"], toy_data, run.path, QUICK),
        ):
            try:
                use()
            except UserError as error:
                assert f"{name} is damaged" in str(error)


@pytest.mark.parametrize("harm", HARMS[:2], ids=["zeros", "cut"])
@pytest.mark.parametrize("name", [*ENSEMBLE, *RESULTS, "run.json"])
def test_repeating_cv_makes_a_damaged_file_again_without_training(run, name, harm, toy_data):
    whole, log = (run.path / name).read_bytes(), run.fold(1).log()
    (run.path / name).write_bytes(harm(whole))
    repeat_cv(run, toy_data)
    assert (run.path / name).read_bytes() == whole and run.fold(1).log() == log


@pytest.mark.parametrize("name", MEMBER)
def test_one_changed_bit_is_noticed(run, name):
    content = bytearray((run.path / name).read_bytes())
    content[-9] ^= 1
    (run.path / name).write_bytes(content)
    with pytest.raises(UserError, match=r"checksum is wrong.*asc-dist ensemble"):
        asc_dist.load(run.path)


def test_a_damaged_model_without_a_good_copy_is_never_gathered_and_is_trained_again(run, toy_data):
    model = run.fold(1).path / MODEL
    whole = model.read_bytes()
    model.write_bytes(zeros_inside(whole))
    shutil.rmtree(run.ensemble)
    with pytest.raises(UserError, match=r"model\.safetensors is damaged.*asc-dist cv"):
        gather([run])
    repeat_cv(run, toy_data)
    assert model.read_bytes() == whole == (run.path / MEMBER[0]).read_bytes()


def test_a_released_model_that_differs_from_its_copy_replaces_nothing(tmp_path):
    run = Run(shutil.copytree(Path(__file__).parents[1] / "samples/format1/finished", tmp_path / "run"))
    model = run.fold(1).path / MODEL
    whole = model.read_bytes()
    model.write_bytes(whole[:-40] + bytes(40))
    with pytest.raises(UserError, match="one is damaged"):
        gather([run])
    model.unlink()
    gather([run])
    assert model.read_bytes() == whole == (run.path / MEMBER[0]).read_bytes()


@pytest.mark.parametrize("torn", [bytes(300) + b"{}\n", b'{"step": 9, "ep', b'\xff\xfe{"step": }\n', b"[]\n7\n"])
def test_a_torn_log_line_loses_nothing_else(run, torn):
    fold = run.fold(1)
    (line,) = fold.log()
    with fold.log_file.open("ab") as file:
        file.write(torn)
    training_log.append(fold.log_file, line)
    assert fold.log() == [line, line] and training_log.progress(fold.log_file)[0] == 1


def test_training_that_blew_up_says_so_everywhere(run, command):
    fold = run.fold(1)
    assert "diverged" not in command("status", run.path).stdout
    training_log.append(fold.log_file, fold.log()[-1] | {"loss": 4e6})
    shutil.rmtree(run.ensemble)
    assert "training diverged" in command("ensemble", run.path).stdout
    assert command("status", run.path).stdout.count("training diverged") == 2
    assert any("diverged" in warning for warning in contents(compare([run.path]), False).warnings)
