import csv
import shutil

import numpy as np
import pytest
import yaml

import asc_dist
from asc_dist.data import synth
from asc_dist.ensemble import folder as ensemble_folder
from tests.toys import TOY

LABEL = "Doe_Uni_task1a_3"
HEADER = "filename scene_label airport bus metro metro_station park public_square shopping_mall"
HEADER += " street_pedestrian street_traffic tram"
# What the challenge's validator asks of `system.description`.
DESCRIPTION = "input_sampling_rate acoustic_features embeddings data_augmentation machine_learning_method"
DESCRIPTION += " ensemble_method_subsystem_count decision_making external_data_usage"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Synthetic development and evaluation sets in DCASE's layout, and submission 3 on two folds."""
    folder = tmp_path_factory.mktemp("challenge")
    synth.synthesise(folder / "scenes", 2, 1)
    asc_dist.prepare(folder / "scenes", folder / "development", synthetic=True)
    quick = [*TOY, "train.epochs=1", "features.crop_seconds=2.0", "features.hop=1024", "cv.folds=3"]
    asc_dist.cross_validate(
        "submission3", data=folder / "development", out=folder / "run", overrides=quick, folds=[1, 2]
    )
    names = [f"audio/{number}.wav" for number in range(12)]
    for part in ("audio", "evaluation_setup"):
        (folder / "unlabelled" / part).mkdir(parents=True)
    for name, source in zip(names, sorted((folder / "scenes/audio").iterdir())[::9]):
        shutil.copy(source, folder / "unlabelled" / name)
    (folder / "unlabelled/evaluation_setup/fold1_test.csv").write_text("\n".join(["filename", *names]))
    asc_dist.prepare(folder / "unlabelled", folder / "evaluation")
    return folder


@pytest.fixture
def submit(folder, command, tmp_path):
    usual = ["--data", folder / "evaluation", "--label", LABEL, "--out", tmp_path]
    return lambda *more: command("submission", folder / "run", *usual, *more)


def test_the_output_file_has_every_members_vote_on_each_clip_in_order(submit, folder, tmp_path):
    result = submit()
    assert result.stdout.split() == [str(tmp_path / f"{LABEL}.{end}") for end in ("output.csv", "meta.yaml")]
    header, *rows = csv.reader((tmp_path / f"{LABEL}.output.csv").read_text().splitlines(), delimiter="\t")
    assert header == HEADER.split() and [row[0] for row in rows] == [f"audio/{n}.wav" for n in range(12)]
    for row, prediction in zip(rows, asc_dist.load(folder / "run").predict_all(folder / "evaluation")):
        assert row[1] == prediction.label
        np.testing.assert_allclose(list(map(float, row[2:])), list(prediction.probabilities.values()), atol=1e-6)
    assert "SYNTHETIC" in result.stderr and "expects audio/0.wav to audio/11879.wav" in result.stderr


def test_the_meta_file_has_the_challenges_fields(submit, folder, tmp_path):
    (tmp_path / f"{LABEL}.meta.yaml").write_text("completed by hand")
    submit("--author", "Doe, Jo, jo@example.org, Uni, Ltd", "--author", "No, É: #1, e@example.org, Uni")
    assert (tmp_path / f"{LABEL}.meta.yaml.1").read_text() == "completed by hand"
    meta = yaml.safe_load((tmp_path / f"{LABEL}.meta.yaml").read_text(encoding="utf-8"))
    first, second = meta["submission"].pop("authors")
    assert meta["submission"] == {"label": LABEL, "name": "submission3", "abbreviation": "submission"}
    assert first["corresponding"] and first["affiliation"] == {"institute": "Uni, Ltd"}
    assert second == {
        "lastname": "No",
        "firstname": "É: #1",
        "email": "e@example.org",
        "affiliation": {"institute": "Uni"},
    }
    system, results = meta["system"], meta["results"]["development_dataset"]
    assert list(system) == ["description", "complexity", "external_datasets", "source_code"]
    assert list(system["description"]) == DESCRIPTION.split() and system["external_datasets"] == []
    assert system["description"]["data_augmentation"] == "mixup, SpecAugment"
    networks = [member.classifier.network for member in ensemble_folder.load(folder / "run/ensemble")]
    assert system["complexity"]["total_parameters"] > sum(p.numel() for each in networks for p in each.parameters())
    figures = ensemble_folder.metrics(folder / "run/ensemble")
    assert results["overall"] == {
        "accuracy": round(100 * figures["accuracy"], 1),
        "logloss": round(figures["log_loss"], 3),
    }
    assert list(results["class_wise"]) == HEADER.split()[2:] and list(results["device_wise"]) == list(
        figures["per_device"]
    )


def test_mistakes_are_refused_before_anything_is_written(submit, folder, tmp_path):
    for arguments, message in {
        ("--label", "../Doe_Uni_task1a_1"): "must be Lastname_Institute_task1a_N",
        ("--label", "Doe_Uni_task1a_5"): "N from 1 to 4",
        ("--abbreviation", "elevenchars"): "10 characters",
        ("--author", "Jo Doe"): "last name, first name, email, institute",
        ("--data", folder / "development"): "The ensemble trained on",
    }.items():
        result = submit(*arguments)
        assert result.returncode == 1 and message in result.stderr
    assert not any(tmp_path.iterdir())
