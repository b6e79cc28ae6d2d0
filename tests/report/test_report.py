import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.errors import UserError
from asc_dist.models import model_file
from asc_dist.models.classifier import Classifier
from asc_dist.recipe.load import load
from asc_dist.report.comparison import compare
from asc_dist.report.contents import contents
from asc_dist.report.size import size_of
from asc_dist.runs.folder import METRICS, MODEL, SCORES
from asc_dist.scoring.intervals import difference, holm
from asc_dist.scoring.scores import Scores
from tests.report.made_up import CLASSES, Page, column, document_of, make_clips, table


def test_a_real_run_gets_its_tables_and_a_page_that_needs_nothing_else(toy_run, command, tmp_path):
    run = shutil.copytree(toy_run.path, tmp_path / "lcnn")
    result, figures = command("report", run), ensemble_folder.metrics(run / "ensemble")
    for name, own in {"SVM": figures, "softmax": figures["softmax"]}.items():
        assert re.search(rf"lcnn +{name} +{100 * own['accuracy']:.1f} \(.*\) +{own['log_loss']:.3f}", result.stdout)
    assert max(len(line) for line in result.stdout.splitlines() if "ynthetic" not in line and "/" not in line) <= 80
    page = Page(run / "report.html")
    titles = {"Confusion matrix", "Training", "t-SNE", "Class × device, accuracy %", "Size"}
    assert titles <= set(page.texts) and any(text.startswith("Synthetic data") for text in page.texts)
    assert "script" not in page.tags and all(link.startswith("data:") for link in page.links)
    for svg in map(ElementTree.fromstring, page.files("image/svg")):
        (mark,) = (element for element in svg.iter() if element.text == "Synthetic data")
        width, height = map(float, svg.get("viewBox").split()[2:])
        assert width / 2 < float(mark.get("x")) < width and height / 2 < float(mark.get("y")) < height
    assert [pdf[:5] for pdf in page.files("application/pdf")] == [b"%PDF-"] * 5
    assert any(b"By class" in svg and b"By device" in svg for svg in page.files("image/svg"))


def test_hostile_names_stay_text(made, command, tmp_path):
    names = ["<script>alert(1)</script>", '"><img src=x>', "$x^$", "[bold]_a", "_hidden", "=1+1", "../up", "café公园"]
    run = made("<b>`run`", make_clips([*names, "\x1b[2J"], ("<i>", "</svg>"), 2), skill=0.5)
    result = command("report", run.path, "--to", tmp_path)
    assert "\x1b" not in result.stdout and all(name in result.stdout for name in names)
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "b", "i", "svg"} and "x" not in page.links
    assert {*names, "<i>", "</svg>", "<b>`run`"} <= set(page.texts)
    drawn = [set(ElementTree.fromstring(svg).itertext()) for svg in page.files("image/svg")]
    assert sum(set(names) <= texts for texts in drawn) == 4  # matrix and t-SNE, each shown and linked


def test_the_tables_say_what_the_scores_hold(made):
    run = made("run", skill=1.0)
    document, test = document_of(run), Scores.read(run.fold(1).path / SCORES).test_set(1)
    assert "official test set" in document.subtitle
    assert column(document, "Scores", "accuracy %") == [f"{100 * run.fold(1).metrics()['accuracy']:.1f}"]
    labels, guesses = [CLASSES.index(clip.label) for clip in test.clips], test.probabilities.argmax(1)
    right, devices = labels == guesses, np.array([clip.device for clip in test.clips])
    for kind, names in {"real": ["a", "b"], "seen": ["s1"], "unseen": ["s4"]}.items():
        assert column(document, "By kind", kind) == [f"{100 * right[np.isin(devices, names)].mean():.1f}"]
    cells = [right[(devices == "s1") & np.equal(labels, k)].mean() for k in range(4)]
    assert column(document, "Class × device", "s1") == [f"{100 * cell:.1f}" for cell in (*cells, np.mean(cells))]
    counts = confusion_matrix(labels, guesses)
    pairs = sorted((counts + counts.T)[np.triu_indices(4, 1)], reverse=True)[:5]
    assert column(document, "Most confused", "clips") == [str(count) for count in (*pairs, sum(pairs))]
    worst = np.argmax(test.probabilities.max(1) - test.probabilities[range(len(labels)), labels])
    assert column(document, "Worst mistakes", "file")[0] == test.clips[worst].filename


def test_the_published_figure_stands_only_beside_dcases_official_test_set(made):
    papers = document_of(made("a", data_name="dcase2020"))
    assert column(papers, "Scores", "published") == ["70.4"] and "Table 3" in table(papers, "Scores").note
    assert column(document_of(made("b", data_name="dcase2020", folds=[2])), "Scores", "published") is None
    assert column(document_of(made("c")), "Scores", "published") is None


def test_runs_are_tested_against_the_baseline_and_corrected_for_their_number(made):
    runs = [made("base", skill=1.0), made("same", skill=1.0, seed=1), made("good", skill=3.0), made("bad", skill=-1.0)]
    compared, document = compare([run.path for run in runs]), document_of(*runs)
    alone = [difference(result.outcomes, compared.baseline.outcomes).p for result in compared.results[1:]]
    assert [gap.p for gap in compared.differences] == holm(alone) != alone
    assert column(document, "Against", "verdict") == ["unclear", "higher", "lower"]
    assert "corrected for 3 comparisons" in table(document, "Against").note
    assert table(document, "Most confused").columns == ["pair", "base", "same", "reduction"]  # never by test score


def test_seeds_give_a_mean_and_spread_and_one_seed_says_what_it_lacks(made):
    seeds = [made("run", skill=1.0)]
    alone = table(document_of(seeds[0]), "Scores")
    seeds += [made(f"run/seed{seed}", skill=1.0 + seed, seed=seed) for seed in (1, 2)]
    document, each = document_of(seeds[0]), [100 * run.fold(1).metrics()["accuracy"] for run in seeds]
    assert column(document, "Scores", "accuracy %") == [f"{np.mean(each):.1f}"]
    assert column(document, "Scores", "SD") == [f"{np.std(each, ddof=1):.1f}"]
    assert "don't cover the luck of training" in alone.note and "cover them too" in table(document, "Scores").note

    (seeds[2].fold(2).path / METRICS).unlink()
    document = document_of(seeds[0])
    assert column(document, "Scores", "seeds") == ["2"] and document.warnings == [
        "run: Unfinished, and left out: seed2."
    ]


def test_runs_are_compared_on_the_same_clips_or_not_at_all(made):
    clips = make_clips(CLASSES)
    both, first, second = made("both", clips), made("first", clips, folds=[1]), made("second", clips, folds=[2])
    assert "24 clips that only some of the runs have scored" in document_of(both, first).warnings[0]
    with pytest.raises(UserError, match="no test clip in common"):
        document_of(first, second)
    with pytest.raises(UserError, match="trained on different data"):
        document_of(both, made("other", clips, fingerprint="other"))


def test_a_tagger_is_reported_by_lwlrap(made):
    run = made("tagger", [replace(clip, labels=(*clip.labels, clip.device)) for clip in make_clips(CLASSES)], folds=[1])
    assert column(document_of(run), "Scores", "lwlrap %") == [f"{100 * run.fold(1).metrics()['lwlrap']:.1f}"]


def test_each_tag_has_its_own_figures_and_clips_may_have_none(made, command):
    tags = {"0": (), "1": ("bus", "wind"), "2": ("park",), "3": ("park", "wind")}
    clips = [replace(clip, labels=tags[clip.location[0]], device=clip.location[0]) for clip in make_clips(CLASSES)]
    run = made("tags", clips, folds=[1])
    document, stored = document_of(run), run.fold(1).metrics()["per_class"]
    names = column(document, "By tag", "tag")
    assert sorted(names) == ["bus", "park", "wind"] and "24 clips" in document.subtitle
    assert column(document, "By tag", "recall %") == [f"{100 * stored[name]['recall']:.1f}" for name in names]
    assert command("report", run.path).returncode == 0


def test_a_run_is_led_by_what_predict_uses_and_its_softmax_is_compared_too(toy_run, tmp_path):
    paths = [shutil.copytree(toy_run.path, tmp_path / name) for name in "ab"]
    document = contents(compare(paths), trust_code=False)
    assert column(document, "Scores", "from") == ["SVM", "softmax"] * 2
    titles = [part.title for part in document.sections[0].parts if part.title.startswith("Against")]
    assert titles == ["Against the baseline, a (SVM)", "Against the baseline without SVMs, a (softmax)"]
    assert "Table 3" not in repr(document)


def test_a_run_at_chance_says_so(made):
    assert "not clearly above chance (25.0%)" in document_of(made("none", skill=0.0)).warnings[0]


def test_a_moved_ensemble_is_reported_with_what_it_holds(toy_run, tmp_path):
    document = contents(compare([shutil.copytree(toy_run.ensemble, tmp_path / "moved")]), trust_code=False)
    assert column(document, "Scores", "from") == ["SVM"] and "have moved" in document.warnings[-1]


def test_the_size_of_the_papers_lcnn(tmp_path):
    recipe = load("lcnn")
    model_file.save(Classifier(recipe.features, recipe.model, list("0123456789")), tmp_path / MODEL)
    size = size_of(tmp_path / MODEL)
    # By Table 1: the positions of each convolution's output, times its weights.
    blocks = [(132 * 62, 32, 48), (66 * 31, 48, 64), (33 * 16, 64, 32), (33 * 16, 32, 32)]
    convolutions = 263 * 124 * 21 * 64 + sum(places * 2 * wide * (wide + 9 * out) for places, wide, out in blocks)
    assert size.parameters == 856_693 and convolutions < size.multiply_adds < 1.01 * convolutions


def test_mistakes_on_the_command_line(made, command, tmp_path):
    run = made("run", folds=[1])
    assert "must end in .html" in command("report", run.path, "--to", run.fold(1).path / METRICS).stderr
    assert "is a file" in command("report", run.path, "--export", run.fold(1).path / METRICS).stderr
    (run.fold(1).path / METRICS).unlink()
    assert "no finished fold yet" in command("report", run.path).stderr
