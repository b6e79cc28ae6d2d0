"""Pretrained backbones, from a recipe to an export."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import asc_dist
from asc_dist import audio
from asc_dist.engine import discriminant, hardware
from asc_dist.engine.acceleration import Acceleration
from asc_dist.engine.optim import make_optimiser
from asc_dist.engine.setup import FoldSetup
from asc_dist.engine.step import Learner
from asc_dist.errors import Stopped, UserError
from asc_dist.features.waveform import WaveFrontEnd
from asc_dist.inference.onnx_extractors import portable
from asc_dist.models import encoders, model_file
from asc_dist.models.classifier import Classifier
from asc_dist.models.encoders.image import ImageEncoder
from asc_dist.recipe.load import load, load_members
from asc_dist.recipe.schema import Features, Model, Waveform
from asc_dist.report.size import size_of
from asc_dist.runs.folder import MODEL, SCORES, Run
from asc_dist.runs.plan import plan_fold
from asc_dist.scoring.scores import Scores
from tests.backbones import save_backbone
from tests.toys import RATE, TOY

SMALL = [key for key in TOY if key.startswith("features") and "scale" not in key and "normalise" not in key]
SMALL += ["train.epochs=2", "train.batch_size=16", "augment.band_mask=2"]
AUDIO_MODELS = ["whisper", "wav2vec2", "ast"]


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    root = tmp_path_factory.mktemp("backbones")
    return lambda kind: root / kind if (root / kind).exists() else save_backbone(kind, root / kind)


def settings(folder, *more):
    return [*SMALL, f"model.backbone={folder}", *more]


def encoder_of(folder, **more):
    return encoders.pretrained(Model(name="backbone", backbone=str(folder), **more))


def predicted(model, data, scores, gain=1.0):
    waves = (audio.read(data.parent / clip.filename, RATE) * gain for clip in scores.clips[::5])
    return np.array([list(model.predict(wave, RATE).probabilities.values()) for wave in waves])


@pytest.mark.parametrize("recipe", ["probe", "backbone"])
@pytest.mark.parametrize("kind", ["resnet", "vit", *AUDIO_MODELS])
def test_a_model_needs_no_backbone_files_and_ignores_the_level(kind, recipe, backbone, toy_data, tmp_path):
    own = shutil.copytree(backbone(kind), tmp_path / kind)
    fold = asc_dist.train_fold(recipe, data=toy_data, out=tmp_path / "run", overrides=settings(own))
    before = encoder_of(own, depth=fold.recipe().model.depth).state_dict()
    shutil.rmtree(own)
    model, scores = asc_dist.load(fold.path), Scores.read(fold.path / SCORES)
    np.testing.assert_allclose(predicted(model, toy_data, scores), scores.probabilities[::5], atol=1e-3)
    np.testing.assert_allclose(predicted(model, toy_data, scores, 0.001), scores.probabilities[::5], atol=0.02)
    after = model.members[0].classifier.backbone.encoder.state_dict()
    assert all(torch.equal(before[name], after[name]) for name in before) == (recipe == "probe")
    assert model_file.read(fold.path / MODEL)[1].backbone["licence"] == "cc-by-4.0"
    assert size_of(fold.path / MODEL).multiply_adds > 0


def test_fast_ignores_the_level_even_beside_digital_silence(toy_data, tmp_path):
    model = asc_dist.load(asc_dist.train_fold("fast", data=toy_data, out=tmp_path, overrides=SMALL).path)
    wave = np.r_[audio.read(toy_data.parent / "audio/0-0-a.wav", RATE)[:3000], np.zeros(3000, np.float32)]
    embeddings = [model.embed(wave * gain, RATE) for gain in (1, 1e-4, 3)]
    np.testing.assert_allclose(embeddings[1:], [embeddings[0]] * 2, atol=2e-3 * embeddings[0].max())


def test_a_probe_learns_and_runs_its_backbone_once_for_all_folds(backbone, toy_data, tmp_path, monkeypatch, command):
    arguments = {"data": toy_data, "overrides": settings(backbone("convnext"), "augment.views=1")}
    asc_dist.train_fold("probe", out=tmp_path / "first", **arguments)
    forward, calls = ImageEncoder.forward, []
    monkeypatch.setattr(ImageEncoder, "forward", lambda self, x: calls.append(len(x)) or forward(self, x))
    run, _ = asc_dist.cross_validate("probe", out=tmp_path / "run", seeds=2, **arguments)
    assert not calls and json.loads((run.ensemble / "metrics.json").read_text())["accuracy"] > 0.9
    model = asc_dist.load(run.path)
    calls.clear()
    model.predict(np.zeros(RATE), RATE)
    assert len(model.members) == 4 and len(calls) == 1
    assert "SVM" not in command("report", run.path).stdout.replace("SVMs or a frozen", "")
    assert "with no SVMs" in command("ensemble", run.path).stdout
    assert "with rbf SVMs" in command("ensemble", run.path, "--kernel", "rbf").stdout


def stop_after_a_step(monkeypatch, out, *arguments, **more):
    learn = Learner.learn
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Learner, "learn", lambda *a: Run(out).fold(1).stop_file.touch() or learn(*a))
        asc_dist.train_fold(*arguments, out=out, **more)


@pytest.mark.parametrize(("recipe", "kind"), [("probe", "resnet"), ("backbone", "wav2vec2")])
def test_a_resumed_run_has_the_same_weights(recipe, kind, backbone, toy_data, tmp_path, monkeypatch):
    arguments = {"data": toy_data, "overrides": settings(backbone(kind), "augment.mixup=0.2", "model.dropout=0.1")}
    stop_after_a_step(monkeypatch, tmp_path / "a", recipe, **arguments)
    resumed, whole = (asc_dist.train_fold(recipe, out=tmp_path / name, **arguments) for name in "ab")
    assert resumed.log()[-1]["resumed_from_step"] == 1
    torch.testing.assert_close(load_file(resumed.path / MODEL), load_file(whole.path / MODEL), rtol=0, atol=0)


def test_a_frozen_backbone_that_has_changed_is_refused_on_resuming(toy_data, tmp_path, monkeypatch):
    arguments = {"data": toy_data, "overrides": settings(save_backbone("resnet", tmp_path / "net"))}
    stop_after_a_step(monkeypatch, tmp_path / "run", "probe", **arguments)
    save_backbone("resnet", tmp_path / "net", seed=1)
    with pytest.raises(UserError, match="backbone has changed"):
        asc_dist.train_fold("probe", out=tmp_path / "run", **arguments)


def test_two_processes_fine_tune_a_network_that_has_unused_weights(backbone, toy_data, tmp_path):
    overrides = settings(backbone("wav2vec2"))
    fold = asc_dist.train_fold("backbone", data=toy_data, out=tmp_path, overrides=overrides, processes=2)
    assert fold.finished and fold.log()[-1]["world_size"] == 2


def test_the_first_layers_freeze_and_the_rest_learn_more_slowly(backbone, toy_data, tmp_path):
    fold = plan_fold("backbone", 1, toy_data, tmp_path, settings(backbone("resnet"), "model.freeze=0.5"))
    network = FoldSetup.of(fold, hardware.CPU).network_to_train().train()
    model = network.encoder.model
    assert not model.bn1.training and not model.bn1.weight.requires_grad and model.layer4[0].bn1.training
    groups = make_optimiser(network, fold.recipe().train).param_groups
    shares = {parameter: group["share"] for group in groups for parameter in group["params"]}
    assert (shares[network.head.weight], shares[model.layer4[0].conv1.weight]) == (1, 0.05)
    assert not Acceleration.choose(fold.recipe(), torch.device("cuda"), 1, 10).whole_step_graph


@pytest.mark.parametrize("kind", AUDIO_MODELS)
def test_an_audio_model_gets_its_extractors_input_and_an_export_the_same(kind, backbone):
    encoder, seen = encoder_of(backbone(kind)), []
    encoder.model.register_forward_pre_hook(lambda _, a, inputs: seen.extend(inputs.values()), with_kwargs=True)
    front_end = WaveFrontEnd(encoder.features(Features(crop_seconds=0.5)))
    wave = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)
    encoder((front_end.spectrogram([wave[:99], wave[99:]]).T / 512)[None, None])
    (expected,) = encoder.extractor(wave, sampling_rate=16000, return_tensors="pt").values()
    torch.testing.assert_close(seen[0], expected)
    torch.testing.assert_close(portable(encoder.extractor, kind)(torch.tensor(wave)[None]), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("recipe", "kind"), [("probe", "resnet"), ("backbone", "whisper")])
def test_a_product_of_folds_is_exported(recipe, kind, backbone, toy_data, tmp_path):
    pytest.importorskip("onnxruntime")
    overrides = settings(backbone(kind), "ensemble.combine=product")
    (run,) = asc_dist.cross_validate(recipe, data=toy_data, out=tmp_path / "run", overrides=overrides, folds=[1, 2])
    scores = Scores.read(run.ensemble / SCORES)
    first, second = (predicted(asc_dist.load(fold.path), toy_data, scores) for fold in run.folds())
    product = np.sqrt(first * second)
    plain = asc_dist.Predictor([member._replace(calibration=None) for member in asc_dist.load(run.path).members])
    together = predicted(plain, toy_data, scores)
    np.testing.assert_allclose(together, product / product.sum(1, keepdims=True), atol=1e-5)
    assert asc_dist.export(run.path, tmp_path / "model.onnx") < 2e-3


def test_microphones_and_the_bandwidth_limit_filter_a_waveform():
    front_end = WaveFrontEnd(Waveform.at(16000, Features(crop_seconds=1.0)))
    tones = torch.sin(2 * torch.pi * torch.tensor([[500.0], [4500.0]]) * torch.arange(16000) / 16000)
    crops, gains = tones.reshape(2, 100, 160).mT, torch.tensor(np.log(0.01) * (front_end.band_tops() > 2000)).float()
    assert front_end.amplify(crops, gains.expand(2, -1)).std((1, 2)).tolist() == pytest.approx([0.707, 0.0707], 0.01)
    front_end.limit(4000)
    assert front_end.scale(crops)[:, :, 5:-5].std((1, 2)).tolist() == pytest.approx([0.707, 0], abs=1e-3)


def started(outputs, labels, locations):
    encoder = encoders.Encoder()
    encoder.size = outputs.shape[1]
    classifier = Classifier(Features(), Model(name="backbone", backbone="x", freeze=1.0), list("abc"), encoder=encoder)
    clips = [SimpleNamespace(labels=(int(label),), location=int(place)) for label, place in zip(labels, locations)]
    discriminant.start_head(classifier, outputs, clips, np.eye(3, dtype=bool)[labels], np.ones(len(labels), int), True)
    return classifier.backbone


def test_a_head_is_unsure_where_its_features_tell_only_locations_apart():
    torch.manual_seed(0)
    locations = torch.arange(240) % 60
    places = torch.randn(60, 200)
    network = started(places[locations] + 0.1 * torch.randn(240, 200), locations % 3, locations)
    assert network.head(network.standardise.eval()(torch.randn(100, 200))).softmax(1).amax(1).mean() < 0.5


@pytest.mark.parametrize("rows", [12, 300])
def test_the_head_starts_as_the_shrunk_discriminant(rows):
    torch.manual_seed(0)
    labels = torch.arange(rows) % 3
    outputs = torch.randn(rows, 40) + torch.randn(3, 40)[labels]
    network = started(outputs, labels, range(rows))
    standard = network.standardise.eval()(outputs)
    centres = torch.stack([standard[labels == label].mean(0) for label in range(3)])
    covariance = (standard - centres[labels]).T.cov(correction=0) + discriminant.SHRINKAGE * torch.eye(40)
    expected = torch.linalg.solve(covariance, centres.T).T
    assert torch.cosine_similarity(network.head.weight.flatten(), expected.flatten(), 0) > 0.9999
    assert torch.equal(network.head(standard).argmax(1), labels)


def test_naming_a_backbone_is_enough_for_a_recipe(tmp_path):
    (tmp_path / "mine.toml").write_text('[model]\nbackbone = "openai/whisper-tiny"\n')
    assert load(tmp_path / "mine.toml").train == load("backbone").train
    assert load("fast", ["model.backbone=x/y"]).model == Model(name="backbone", backbone="x/y")
    (tmp_path / "both.toml").write_text('[ensemble]\nmembers = ["fast", "probe"]\n')
    members = load_members(tmp_path / "both.toml", ["model.backbone=x/y"])
    assert [member.model.backbone for member in members.values()] == [None, "x/y"]


def test_unfit_backbones_are_explained(backbone, toy_data, tmp_path):
    with pytest.raises(UserError, match="is no folder"):
        encoder_of(tmp_path / "missing")
    with pytest.raises(UserError, match=r"no readable config\.json"):
        encoder_of(tmp_path)
    own = shutil.copytree(backbone("resnet"), tmp_path / "net")
    (own / MODEL).write_bytes(b"cut short")
    with pytest.raises(UserError, match="can't be built"):
        encoder_of(own)
    (own / MODEL).rename(own / "pytorch_model.bin")
    with pytest.raises(UserError, match="pickles"):
        encoder_of(own)
    mixed = shutil.copytree(backbone("ast"), tmp_path / "mixed")
    shutil.copy(backbone("wav2vec2") / MODEL, mixed)
    with pytest.raises(UserError, match="weights are not those"):
        encoder_of(mixed)
    with pytest.raises(UserError, match="at most 1 s"):
        encoder_of(backbone("whisper")).features(Features())


@pytest.mark.hub
def test_a_probe_records_the_revision_and_licence_of_its_backbone(toy_data, tmp_path):
    fold = asc_dist.train_fold("probe", data=toy_data, out=tmp_path, overrides=["model.backbone=resnet18"])
    about = model_file.read(fold.path / MODEL)[1].backbone
    assert (len(about["revision"]), about["licence"]) == (40, "apache-2.0") and fold.metrics()["accuracy"] > 0.9


def test_a_probe_trains_on_fewer_clips_than_its_batch(backbone, toy_data, tmp_path):
    overrides = settings(backbone("resnet"), "train.batch_size=64")
    fold = asc_dist.train_fold("probe", data=toy_data, out=tmp_path, overrides=overrides)
    assert fold.metrics()["step"] == 2 and fold.metrics()["accuracy"] > 0.9
