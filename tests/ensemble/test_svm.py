import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from asc_dist.data.clip import Clip
from asc_dist.ensemble import svm_fit
from asc_dist.ensemble.svm import Svm

KERNELS = ["rbf", "sigmoid"]


def blobs(classes, rows, seed=0, size=12, apart=0.6):
    """Overlapping classes, in columns of very different scales."""
    centres = np.random.default_rng(classes).normal(0, apart, (classes, size))
    random = np.random.default_rng(seed)
    labels = random.permutation(rows) % classes
    points = (centres[labels] + random.normal(size=(rows, size))) * np.geomspace(0.01, 100, size) + 5
    return points.astype(np.float32), labels


def fit(points, labels, kernel="rbf", classes=None, parts=None, c=1.0):
    parts = np.arange(len(labels)) % 3 if parts is None else parts
    return svm_fit.fit(points, labels, parts, classes or labels.max() + 1, kernel, c)


def predict(svm, points):
    return svm(torch.from_numpy(points)).numpy()


def clip(name, label, location):
    return Clip(name, (label,), location, None, None, None, 1.0, f"digest of {name}")


@pytest.fixture(params=["together", "pairs", "libsvm's kernel"])
def way(request, monkeypatch):
    monkeypatch.setattr(svm_fit, "granted_cpus", lambda: 2)
    if request.param != "together":
        monkeypatch.setattr(svm_fit, "TOGETHER_ROWS", 0)
    if request.param == "libsvm's kernel":
        monkeypatch.setattr(svm_fit, "MATRIX_ROWS", 10)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", KERNELS)
def test_decision_values_are_those_of_scikit_learn(way, kernel, classes):
    (points, labels), (new, _) = blobs(classes, 240, size=40, apart=0.3), blobs(classes, 50, 1, size=40, apart=0.3)
    points[:, 3] = new[:, 3] = 7  # a dead unit changes gamma
    scaler = StandardScaler().fit(points)
    plain = SVC(kernel=kernel, C=0.7, gamma="scale", decision_function_shape="ovo")
    expected = plain.fit(scaler.transform(points), labels).decision_function(scaler.transform(new))
    ours = fit(points, labels, kernel, c=0.7).decisions(torch.from_numpy(new)).numpy()
    first, second = np.triu_indices(classes, 1)
    np.testing.assert_allclose(ours[first, second].T, -expected[:, None] if classes == 2 else expected, atol=5e-3)


@pytest.mark.parametrize("kernel", KERNELS)
def test_probabilities_are_nearly_as_good_as_the_right_models(way, kernel):
    (points, labels), (new, truth) = blobs(5, 750), blobs(5, 1000, 1)
    scaler = StandardScaler().fit(points)
    best = LogisticRegression().fit(scaler.transform(points), labels).predict_proba(scaler.transform(new))
    ours = predict(fit(points, labels, kernel), new)
    np.testing.assert_allclose(ours.sum(1), 1, atol=1e-5)
    assert (ours.argmax(1) == truth).mean() > (best.argmax(1) == truth).mean() - 0.05
    assert log_loss(truth, ours) < log_loss(truth, best) + 0.15


def test_balance_keeps_rare_classes_from_being_outvoted():
    random, sizes = np.random.default_rng(0), [600, 200, 40, 20]
    centres, labels, new = random.normal(0, 0.3, (4, 32)), np.repeat(range(4), sizes), np.repeat(range(4), 500)
    points, tested = ((centres[y] + random.normal(size=(len(y), 32))).astype(np.float32) for y in (labels, new))
    plain, balanced = (svm_fit.fit(points, labels, np.arange(860) % 3, 4, "rbf", 1.0, flag) for flag in (False, True))
    accuracies = [np.mean(predict(svm, tested).argmax(1) == new) for svm in (plain, balanced)]
    assert accuracies[1] > accuracies[0] + 0.08


def test_the_sigmoid_kernel_sees_standardised_embeddings():
    points, labels = blobs(3, 150, apart=2)
    plain, shifted = (predict(fit(x, labels, "sigmoid"), x) for x in (points, 64 * points + 256))
    np.testing.assert_allclose(plain, shifted, atol=0.01)
    assert (shifted.argmax(1) == labels).mean() > 0.95


def test_calibration_is_not_fooled_by_crops_of_one_location(way):
    """Labels are random, so honest probabilities stay near a half, although every location can be learnt by heart."""
    random = np.random.default_rng(0)
    places = np.repeat(np.arange(60), 6)
    points = (random.normal(size=(60, 30))[places] + random.normal(0, 0.01, (360, 30))).astype(np.float32)
    parts = svm_fit.calibration_parts([clip(str(i), str(place % 2), str(place)) for i, place in enumerate(places)])
    assert predict(fit(points, places % 2, parts=parts), points).max(1).mean() < 0.8
    assert predict(fit(points, places % 2), points).max(1).mean() > 0.95  # what a split by crop would claim


@pytest.mark.parametrize("seed", range(10))
def test_calibration_parts_keep_locations_whole_and_ignore_order(seed):
    random = np.random.default_rng(seed)
    sizes = {"one place": 1, "two": 2, "many": int(random.integers(3, 9))}
    places = [(label, f"{label} {k}") for label, size in sizes.items() for k in range(size)]
    clips = [clip(f"{place} {i}", label, place) for label, place in places for i in range(random.integers(3, 7))]
    parts = dict(zip(clips, svm_fit.calibration_parts(clips)))
    for label, place in places:
        used = {part for c, part in parts.items() if c.location == place}
        assert len(used) == (3 if label == "one place" else 1)
    assert all(len({part for c, part in parts.items() if c.label == label}) > 1 for label in sizes)
    shuffled = [clips[i] for i in random.permutation(len(clips))]
    assert dict(zip(shuffled, svm_fit.calibration_parts(shuffled))) == parts


@pytest.mark.parametrize("seed", range(5))
def test_platts_sigmoid_is_a_logistic_regression_that_never_slopes_down(seed):
    random = np.random.default_rng(seed)
    positive, negative = random.normal(1, 1, 3000), random.normal(-0.5, 1, 1000)
    values, truth = np.concatenate([positive, negative])[:, None], np.arange(4000) < 3000
    plain = LogisticRegression(C=1e6).fit(values, truth)
    # Three pairs at once: as drawn, with the sides swapped, and with one constant value.
    pairs, sides = np.repeat([0, 1, 2], 4000), np.concatenate([truth, ~truth, truth])
    slopes, offsets = svm_fit.platt(np.concatenate([values[:, 0], values[:, 0], np.full(4000, 2.0)]), sides, pairs)
    assert (slopes[0], offsets[0]) == pytest.approx((plain.coef_.item(), plain.intercept_.item()), abs=0.02)
    assert 0 < slopes[1] < 0.01 and np.isfinite([slopes, offsets]).all()


@pytest.mark.parametrize("kernel", KERNELS)
def test_absent_classes_lone_clips_and_constant_embeddings(way, kernel):
    points, labels = blobs(3, 61, apart=3)
    labels = np.array([0, 2, 4])[labels]
    labels[0] = 3  # a class of one crop, which can't be held out
    probabilities = predict(fit(points, labels, kernel, classes=6), points)
    assert (probabilities[:, [1, 5]] == 0).all() and (probabilities.argmax(1) == labels)[1:].mean() > 0.9
    silent = predict(fit(np.ones_like(points), labels, kernel), points)
    np.testing.assert_allclose(silent.sum(1), 1, atol=1e-5)


def test_fifty_classes():
    (points, labels), (new, truth) = blobs(50, 600, apart=3), blobs(50, 200, 1, apart=3)
    assert (predict(fit(points, labels), new).argmax(1) == truth).mean() > 0.95


def test_a_saved_svm_predicts_the_same(tmp_path):
    points, labels = blobs(3, 90)
    svm = fit(points, labels, "sigmoid")
    svm.save(tmp_path / "svm.safetensors")
    np.testing.assert_array_equal(predict(Svm.load(tmp_path / "svm.safetensors"), points), predict(svm, points))


@pytest.mark.parametrize("kernel", KERNELS)
def test_margins_are_the_decision_values_of_each_crops_own_class(kernel):
    points, labels = blobs(7, 100)
    machines, new, own = fit(points, labels, kernel).machines, torch.randn(20, 12), torch.arange(20) % 7
    torch.testing.assert_close(machines.margins(new, own), machines(new)[own, :, torch.arange(20)])
