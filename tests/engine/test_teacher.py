import numpy as np
import pytest
import torch
import torch.nn.functional as F

from asc_dist import Stopped, UserError, train_fold
from asc_dist.data.copy import Copy
from asc_dist.data.seen import has_seen
from asc_dist.data.split import splits_of
from asc_dist.engine import hardware, teacher_outputs
from asc_dist.engine.earlier_models import teacher_files
from asc_dist.engine.fold import train_planned
from asc_dist.engine.setup import FoldSetup
from asc_dist.engine.teacher import Student
from asc_dist.models import model_file
from asc_dist.models.cp_mobile import CPMobile
from asc_dist.recipe.load import load
from asc_dist.runs.folder import MODEL, SCORES
from asc_dist.runs.plan import plan_fold
from asc_dist.scoring.scores import Scores
from tests.toys import TOY, make_toy_data


def student(teacher, *more):
    return [*TOY, "model.width=8", "train.epochs=4", f"train.teacher={teacher}", *more]


@pytest.fixture(scope="module")
def other_data(tmp_path_factory):
    """The same tones in other noise, under other classes. Half of the locations have the toy data's names."""
    return make_toy_data(tmp_path_factory.mktemp("other"), ["x", "y", "z"], 16, lambda scene, _: 401 + 900 * scene)


def test_only_networks_that_never_met_the_test_clips_teach(toy_run, toy_data):
    def files(teacher, number, *more):
        copy, recipe = Copy(toy_data), load("tiny", student(teacher, *more))
        return teacher_files(recipe, copy, *splits_of(copy, recipe, [number]))

    assert files(toy_run.path, 2) == [toy_run.fold(2).path / MODEL]
    assert files(toy_run.ensemble, 3) == [toy_run.ensemble / "members/3" / MODEL]
    assert len(files(toy_run.path, 1, "cv.purpose=final")) == 4
    with pytest.raises(UserError, match="has trained on 12 or more of fold 2's test clips"):
        files(toy_run.fold(1).path, 2)
    with pytest.raises(UserError, match="no finished run"):
        files(toy_data, 1)


def test_a_students_crops_get_the_teachers_output_for_the_same_time(toy_run, toy_data):
    teacher, scores = model_file.load(toy_run.fold(1).path / MODEL), Scores.read(toy_run.fold(1).path / SCORES)
    own = scores.embeddings[-scores.crop_counts[-1] :]
    for seconds, expected in ((0.5, own), (1.0, own.mean(0, keepdims=True))):
        features = teacher.features.model_copy(update={"crop_seconds": seconds})
        found = teacher_outputs.outputs(teacher, features, Copy(toy_data), [47])[1]
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_gradient_is_that_of_both_losses():
    torch.manual_seed(0)
    learner, crops, wanted = Student(CPMobile(3, 16, 9, 4), 5, 2.0), torch.randn(4, 1, 16, 9), torch.randn(4, 5)
    torch.nn.init.normal_(learner.projection.weight)
    both = learner.network(crops).square().mean() + 2 * F.mse_loss(
        learner.projection(learner.network.embed(crops)), wanted
    )
    found, expected = (
        torch.autograd.grad(loss, list(learner.parameters())) for loss in (learner(crops, wanted).square().mean(), both)
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def test_unlabelled_clips_get_the_teachers_labels_unless_they_share_a_test_location(
    toy_run, toy_data, other_data, tmp_path
):
    overrides = student(toy_run.path, f"train.unlabelled={other_data}", "train.epochs=20")
    setup = FoldSetup.of(plan_fold("tiny", 1, toy_data, tmp_path, overrides), hardware.CPU)
    batches, others = setup.batches(), Copy(other_data).clips
    used = [others[i - 48] for i in batches.clips[36:]]
    assert {clip.location for clip in others} - {clip.location for clip in used} == {
        setup.copy.clips[i].location for i in setup.split.test
    }
    assert batches.truth[36:].argmax(1).tolist() == ["xyz".index(clip.label) for clip in used]
    for step in range(5):
        assert (batches.draw(step)["targets"].argmax(1) == batches.truth[batches.rows_at(step)].argmax(1)).all()
    fold = train_fold("tiny", data=toy_data, out=tmp_path, overrides=overrides)
    seen = model_file.seen_hashes(fold.path / MODEL)
    assert fold.metrics()["accuracy"] == 1 and all(has_seen(seen, clip) for clip in used)
    assert not any(has_seen(seen, setup.copy.clips[i]) for i in setup.split.test)


def test_a_teacher_of_other_classes_teaches_its_embedding_and_must_stay_the_same(toy_run, toy_data, tmp_path):
    teacher, file = model_file.load(toy_run.fold(1).path / MODEL), tmp_path / MODEL
    teacher.classes, teacher.seen_hashes = ["x", "y", "z"], {7}
    model_file.save(teacher, file)
    whole = train_fold("tiny", data=toy_data, out=tmp_path / "whole", overrides=student(file))
    assert 7 in model_file.seen_hashes(whole.path / MODEL)

    fold = plan_fold("tiny", 1, toy_data, tmp_path / "run", student(file))
    fold.stop_file.touch()
    with pytest.raises(Stopped):
        train_planned(fold)
    kept = file.read_bytes()
    torch.nn.init.ones_(teacher.network.head.bias)
    model_file.save(teacher, file)
    with pytest.raises(UserError, match="have changed since"):
        train_planned(fold)
    file.write_bytes(kept)
    train_planned(fold)
    assert model_file.load(fold.path / MODEL).digest == model_file.load(whole.path / MODEL).digest


def test_a_network_over_its_budget_never_starts(command, toy_data, tmp_path):
    result = command("cv", "tiny", "--data", toy_data, "--out", tmp_path, "--set", "model.width=64")
    assert result.returncode == 1 and "With 3 classes, cp_mobile takes" in result.stderr
    assert not list(tmp_path.rglob("log.jsonl"))
