"""Every shipped recipe, and the taggers that guide some of them."""

import shutil

import numpy as np
import pytest
import torch

import asc_dist
from asc_dist import audio
from asc_dist.data.copy import Copy
from asc_dist.data.prepare import prepare
from asc_dist.engine import cache
from asc_dist.engine.tagging import embed_audio
from asc_dist.errors import UserError
from asc_dist.inference.evaluate import score
from asc_dist.inference.recordings import Recording, in_copy
from asc_dist.models import model_file
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger, weights_digest
from asc_dist.recipe.load import load, shipped_recipes
from asc_dist.runs.folder import MODEL, SCORES
from asc_dist.scoring.scores import Scores
from asc_dist.workflows.crossval import cross_validate, train_fold
from tests.backbones import save_backbone
from tests.toys import RATE, TOY

TINY = [*(key for key in TOY if key.startswith("features") and "scale" not in key and "normalise" not in key)]
TINY += ["train.epochs=1", "train.batch_size=16", "augment.time_mask=4", "augment.band_mask=2"]
NARROW = [*TINY, "model.width=2", "features.hop=100"]


@pytest.fixture(scope="module")
def tagger(toy_data, tmp_path_factory):
    return train_fold("tagger", data=toy_data, out=tmp_path_factory.mktemp("tagger"), overrides=NARROW).run.path


@pytest.fixture(scope="module")
def small_ast(tmp_path_factory):
    return save_backbone("ast", tmp_path_factory.mktemp("ast"))


def probabilities(model, data, clip):
    (prediction,) = next(model.stream([in_copy(Copy(data))[clip]])).predictions
    return np.array(list(prediction.probabilities.values()))


def assert_reloads(fold, data):
    again = probabilities(asc_dist.load(fold.path), data, 3)
    np.testing.assert_allclose(again, Scores.read(fold.path / SCORES).probabilities[3], atol=1e-5)


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_shipped_recipe_trains_saves_reloads_and_scores(name, toy_data, tmp_path, request):
    overrides, recipe = NARROW if name == "tagger" else TINY, load(name)
    if recipe.model.tagger or "tagging.toml" in recipe.ensemble.members:
        overrides = [*TINY, f"model.tagger={request.getfixturevalue('small_ast' if 'ast' in name else 'tagger')}"]
    if recipe.model.backbone or name == "best":
        overrides = [*TINY, f"model.backbone={save_backbone('ast' if name == 'ast' else 'resnet', tmp_path / 'net')}"]
    (run,) = cross_validate(name, data=toy_data, out=tmp_path / "run", overrides=overrides, folds=[1])
    assert len(run.member_folds()) == (len(recipe.ensemble.members) or 1)
    assert (run.ensemble / "metrics.json").exists()
    for fold in run.member_folds():
        assert fold.metrics()["clips"] == 12
        assert_reloads(fold, toy_data)


def test_the_tagging_system_depends_on_a_tagger_that_it_carries_frozen(tagger, toy_data, tmp_path):
    own = shutil.copytree(tagger, tmp_path / "tagger")
    fold = train_fold("tagging", data=toy_data, out=tmp_path / "run", overrides=[*TINY, f"model.tagger={own}"])
    shutil.rmtree(own)
    model = asc_dist.load(fold.path)
    classifier = model.members[0].classifier
    assert classifier.tagger.digest == model_file.load(tagger / "fold1" / MODEL).digest
    before = probabilities(model, toy_data, 0)
    with torch.no_grad():
        classifier.tagger.network.hidden[3].bias += 5
    assert abs(probabilities(model, toy_data, 0) - before).max() > 1e-4


def test_a_tagger_guided_ensemble_predicts_and_exports_what_training_scored(tagger, toy_data, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    overrides = [*TINY, f"model.tagger={tagger}"]
    (run,) = cross_validate("submission1", data=toy_data, out=tmp_path / "run", overrides=overrides, folds=[1])
    scores, model = Scores.read(run.ensemble / SCORES), asc_dist.load(run.path)
    files = [toy_data.parent / clip.filename for clip in scores.clips]
    predicted = [list(prediction.probabilities.values()) for prediction in model.predict_all(files)]
    # The stored scores have the temperatures that left their own locations out.
    held_out = score(model, [Recording.of(file) for file in files], clips=scores.clips)
    np.testing.assert_allclose(held_out, scores.probabilities, atol=1e-4)
    asc_dist.export(run.path, tmp_path / "model.onnx")
    waves = np.stack([audio.read(file, RATE) for file in files])
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"waveform": waves})
    np.testing.assert_allclose(exported, predicted, atol=1e-3)


def test_tagger_outputs_are_computed_once(tagger, toy_data, monkeypatch):
    arguments = Copy(toy_data), load("lcnn", TINY).features, model_file.load(tagger / "fold1" / MODEL)
    first = cache.spectrograms(*arguments)
    monkeypatch.delattr(Classifier, "forward")
    assert torch.equal(cache.spectrograms(*arguments).tagger_embeddings, first.tagger_embeddings)
    assert len(first.tagger_embeddings) == first.crop_counts.sum()


def test_a_hub_tagger_takes_batches_across_clips_and_resumes(small_ast, toy_data, tmp_path, monkeypatch):
    monkeypatch.setenv("ASC_DIST_CACHE", str(tmp_path))
    copy = Copy(shutil.copytree(toy_data, tmp_path / "copy", ignore=shutil.ignore_patterns("features")))
    tagger, features, sizes = HubTagger(str(small_ast)), load("lcnn", TINY).features, []

    def count(_, arguments, inputs):
        sizes.append(len(inputs["input_values"]))
        assert len(sizes) != 10, "interrupted"

    tagger.model.register_forward_pre_hook(count, with_kwargs=True)
    with pytest.raises(AssertionError, match="interrupted"):
        cache.spectrograms(copy, features, tagger)
    found = cache.spectrograms(copy, features, tagger)
    assert sizes[0] > found.crop_counts[0] and sum(sizes) <= found.crop_counts.sum() + 2 * sizes[0]
    last = embed_audio(tagger, copy.audio(47), features, int(found.lengths[47]))
    torch.testing.assert_close(found.tagger_embeddings[-len(last) :], last)


def test_a_hub_taggers_digest_does_not_depend_on_the_order_of_its_tensors(small_ast, monkeypatch):
    tagger = HubTagger(str(small_ast))
    kind, released = type(tagger.model), weights_digest(tagger.model.state_dict().values())
    assert tagger.matches(released) and not tagger.matches(released[::-1]) and not tagger.matches(tagger.digest + "0")
    in_order = kind.state_dict
    monkeypatch.setattr(kind, "state_dict", lambda *a, **k: dict(reversed(in_order(*a, **k).items())))
    assert HubTagger(str(small_ast)).digest == tagger.digest


def test_a_tagger_that_has_trained_on_a_folds_test_clips_is_refused(tagger, toy_data, tmp_path):
    with pytest.raises(UserError, match="trained on 12 of fold 2's test clips"):
        train_fold("tagging", 2, data=toy_data, out=tmp_path, overrides=[*TINY, f"model.tagger={tagger}"])


def test_a_missing_tagger_is_explained(toy_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="asc-dist train tagger"):
        train_fold("tagging", data=toy_data, overrides=TINY)


def test_the_tagger_learns_several_tags_from_fsdkaggles_table(toy_data, tmp_path):
    rows = [f'{c.filename[6:]},"{c.label},device {c.device}"' for c in Copy(toy_data).clips]
    (tmp_path / "train_curated.csv").write_text("\n".join(["fname,labels", *rows]))
    data = prepare(
        tmp_path / "train_curated.csv", tmp_path / "copy", audio_dir=toy_data.parent / "audio", location_pattern=""
    )
    fold = train_fold("tagger", data=data.path, out=tmp_path / "run", overrides=NARROW)
    assert 0 < fold.metrics()["lwlrap"] <= 1 and len(fold.metrics()["per_class"]) == 5
    assert (Scores.read(fold.path / SCORES).probabilities.sum(1) > 1.5).all()


@pytest.mark.hub
def test_a_pretrained_model_from_the_hub_guides(toy_data, tmp_path):
    name = "openai/whisper-tiny"
    fold = train_fold("tagging", data=toy_data, out=tmp_path, overrides=[*TINY, f"model.tagger={name}"])
    assert len(model_file.load(fold.path / MODEL).tagger.revision) == 40
    assert_reloads(fold, toy_data)
