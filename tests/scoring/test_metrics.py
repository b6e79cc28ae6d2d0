import numpy as np
import pytest
from sklearn import metrics as sk

from asc_dist.data.clip import Clip
from asc_dist.scoring import metrics
from asc_dist.scoring.figures import headline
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


def test_each_tags_figures_agree_with_scikit_learn_and_count_clips_without_a_tag():
    random = np.random.default_rng(0)
    truth = random.random((300, 4)) < [0.5, 0.2, 0.1, 0.05]
    probabilities = (0.1 + 0.5 * random.random(truth.shape) + truth * [0, 0.1, 0.2, 0.3]).round(1)
    summary = metrics.summarise(scores_of(truth, probabilities, np.where(truth.any(1), "a", "b"), multi_label=True))
    assert summary["clips"] == 300 and summary["log_loss"] == pytest.approx(
        sk.log_loss(truth.ravel(), probabilities.ravel())
    )
    assert summary["mean_average_precision"] == pytest.approx(sk.average_precision_score(truth, probabilities))
    for own, present, scores in zip(summary["per_class"].values(), truth.T, probabilities.T):
        assert own["average_precision"] == pytest.approx(sk.average_precision_score(present, scores))
        assert own["precision"] == pytest.approx(sk.precision_score(present, scores >= 0.5))
        assert own["recall"] == pytest.approx(sk.recall_score(present, scores >= 0.5))
        assert own["accuracy"] == pytest.approx(sk.balanced_accuracy_score(present, scores >= 0.5))


def test_a_test_set_without_any_tag_has_a_loss_and_claims_nothing_else():
    summary = metrics.summarise(scores_of(np.zeros((6, 4), bool), np.full((6, 4), 0.5), "aaaaaa", multi_label=True))
    assert summary["log_loss"] == pytest.approx(np.log(2)) and summary["lwlrap_interval"] == [0, 1]
    assert headline(summary).startswith("lwlrap")


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize(("skill", "clips", "at_chance"), [(0, 400, True), (0.4, 400, False), (9, 8, False)])
def test_the_headline_says_when_a_score_is_no_better_than_chance(multi_label, skill, clips, at_chance):
    truth = np.eye(4, dtype=bool)[np.arange(clips) % 4]
    odds = np.random.default_rng(0).random(truth.shape) + skill * truth
    summary = metrics.summarise(scores_of(truth, odds / odds.sum(1, keepdims=True), "a" * clips, multi_label))
    assert ("chance" in headline(summary)) == at_chance
