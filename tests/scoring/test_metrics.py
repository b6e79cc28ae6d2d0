import numpy as np
import pytest
from sklearn import metrics as sk

from asc_dist.data.copy import Clip
from asc_dist.scoring import metrics
from asc_dist.scoring.scores import Scores

CLASSES = ["bus", "park", "tram", "zoo"]


def scores_of(truth, probabilities, devices, multi_label=False):
    clips = [
        Clip(f"{i}.wav", tuple(np.array(CLASSES)[row].tolist()), f"place {i // 3}", str(device), 1, None, 1.0, str(i))
        for i, (row, device) in enumerate(zip(truth, devices))
    ]
    no_crops = np.zeros((0, 0), np.float32), np.zeros(len(clips), int)
    return Scores(CLASSES, clips, np.ones(len(clips), bool), probabilities.astype(np.float32), *no_crops, multi_label)


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("shares", [[0.8, 0.12, 0.05, 0.03], [0.85, 0.1, 0.05, 0]], ids=["all", "one absent"])
def test_figures_agree_with_scikit_learn_on_imbalanced_data(shares):
    random = np.random.default_rng(0)
    labels, devices = random.choice(4, 600, p=shares), random.choice(["a", "s1"], 600, p=[0.8, 0.2])
    odds = np.exp(random.normal(size=(600, 4)) + np.eye(4)[labels] * [3, 1, 0.5, 1])
    probabilities = odds / odds.sum(1, keepdims=True)
    summary = metrics.summarise(scores_of(np.eye(4, dtype=bool)[labels], probabilities, devices))

    parts = [(summary, labels >= 0), *((own, devices == name) for name, own in summary["per_device"].items())]
    parts += [(own, labels == CLASSES.index(name)) for name, own in summary["per_class"].items()]
    assert len(parts) == 3 + np.count_nonzero(shares)
    for own, keep in parts:
        assert own["clips"] == keep.sum()
        assert own["accuracy"] == pytest.approx(sk.balanced_accuracy_score(labels[keep], odds[keep].argmax(1)))
        assert own["log_loss"] == pytest.approx(sk.log_loss(labels[keep], probabilities[keep], labels=range(4)))
        assert own["accuracy_interval"][0] < own["accuracy"] < own["accuracy_interval"][1]
    assert summary["accuracy"] < sk.accuracy_score(labels, odds.argmax(1)) - 0.1


def test_lwlrap_agrees_with_scikit_learn_even_with_ties():
    random = np.random.default_rng(0)
    truth = random.random((300, 4)) < [0.6, 0.2, 0.1, 0.05]
    truth = truth[truth.any(1)]
    probabilities = (0.1 + 0.6 * random.random(truth.shape) + 0.2 * truth).round(1)
    summary = metrics.summarise(scores_of(truth, probabilities, "a" * len(truth), multi_label=True))
    expected = sk.label_ranking_average_precision_score(truth, probabilities, sample_weight=truth.sum(1))
    assert summary["lwlrap"] == pytest.approx(expected)
    assert summary["log_loss"] == pytest.approx(sk.log_loss(truth.ravel(), probabilities.ravel()))


def test_a_certain_mistake_has_a_finite_loss():
    summary = metrics.summarise(scores_of(np.eye(4, dtype=bool), np.eye(4)[::-1], "aaaa"))
    assert summary["accuracy"] == 0 and summary["log_loss"] == pytest.approx(-np.log(1e-15))
