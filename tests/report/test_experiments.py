import csv

import pytest

from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.report import for_print
from asc_dist.report.document import Cell, Document, Table
from asc_dist.report.systems import named_by
from asc_dist.runs.folder import METRICS
from tests.report.made_up import CLASSES, column, document_of, make_clips, table


def test_validation_picks_the_winner_and_the_settings_that_differ_are_shown(made):
    skills = {"a": (1.0, 0.0), "b": (5.0, 0.2), "c": (1.0, 1.0)}
    runs = [
        made(name, skill=test, validation_skill=validation, sets=[f"train.learning_rate={test}", f"train.epochs={i}"])
        for i, (name, (test, validation)) in enumerate(skills.items(), 1)
    ]
    document = document_of(*runs)
    assert document.sections[0].lines[0].startswith("c has the highest validation score")
    assert (
        column(document, "Scores", "validation %")[2] == "100.0" and table(document, "Most confused").columns[2] == "c"
    )
    assert table(document, "Settings").columns == ["run", "train.epochs", "train.learning_rate"]
    assert column(document, "Settings", "train.learning_rate") == ["1", "5", "1"]
    assert column(document_of(runs[2]), "By fold", "validation") == ["100.0"] * 3


def test_a_trial_is_labelled_as_validation_and_folds_have_their_titles(made):
    clips = make_clips(CLASSES)
    trial = document_of(made("trial", clips, folds=[1], sets=["cv.purpose=trial"]))
    assert "validation clips" in trial.subtitle and column(trial, "Scores", "validation accuracy %")
    cities = made("cities", clips, sets=["cv.hold_out=city"], titles={"1": "city Oslo", "2": "city Rome"})
    assert column(document_of(cities), "By fold", "fold") == ["city Oslo", "city Rome", "all"]


@pytest.mark.parametrize(
    ("skills", "answer"), [((0.5, 1, 3), "Yes."), ((1, 9, 9), "Probably not."), ((1, 2, 2), "These")]
)
def test_a_learning_curve_says_whether_to_record_more(made, skills, answer):
    runs = [
        made(str(share), skill=skill, seed=seed, sets=[f"data.share={share}"])
        for share, skill, seed in zip((0.25, 0.5, 1), skills, (0, 2, 1))
    ]
    document = document_of(*runs[::-1])
    assert f"record more? {answer}" in (line := document.sections[0].lines[0]) and "from 50% to 100%" in line
    assert column(document, "Learning curve", "share %") == ["25", "50", "100"]


def test_confidence_is_that_of_the_calibrated_ensemble(toy_run):
    document, figures = document_of(toy_run), ensemble_folder.metrics(toy_run.ensemble)
    assert column(document, "How far", "error") == [f"{100 * figures['calibration_error']:.1f}"]
    assert column(document, "How far", "answered %") == [f"{100 * figures['answered']['share']:.1f}"]


def test_a_final_model_stands_for_its_run(made):
    run, final = made("run"), made("run/final", sets=["cv.purpose=final"], folds=[1])
    assert named_by(final.path) == named_by(final.fold(1).path) == [run.path]


def test_a_folder_of_runs_is_exported(made, command, tmp_path):
    for name, share in {"r10": 1, "r2": 0.5, "r3": 0.7}.items():
        run = made(f"group/{name}", make_clips(CLASSES[:2], "a", 4), folds=[1], sets=[f"data.share={share}"], width=1)
    (run.fold(1).path / METRICS).unlink()
    result = command("report", tmp_path / "group", "--export", tmp_path / "paper")
    assert "r3" in result.stderr and (tmp_path / "group/comparison.html").is_file()
    names = {path.name for path in (tmp_path / "paper").iterdir()}
    assert {"scores.tex", "learning-curve.csv", "score-against-the-amount-of-data.pdf", "r2-reliability.pdf"} <= names
    rows = list(csv.DictReader((tmp_path / "paper/scores.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["run"] for row in rows] == ["r2", "r10"] and float(rows[0]["accuracy % low"]) < float(
        rows[0]["accuracy %"]
    )


def test_users_text_stays_text_in_latex_and_csv():
    rows = [
        [Cell(r"[a_b] \input{x} 5% --"), Cell("-1.5", ("-3.0", "+0.2"))],
        [Cell("=1+1"), Cell("1,200", strong=True)],
    ]
    part = Table("T\n\\bad", ["R&D", "x %"], rows)
    lines = for_print.latex(part, Document("", "", False, [], [])).splitlines()
    assert lines[1:-2] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"R\&D & x \% \\",
        r"\midrule",
        r"{[}a\_b] \textbackslash{}input\{x\} 5\% -{}- & $-$1.5 {\scriptsize ($-$3.0 to +0.2)} \\",
        r"=1+1 & \textbf{1,200} \\",
    ]
    assert for_print.csv(part).splitlines()[::2] == ["R&D,x %,x % low,x % high", "'=1+1,1200,,"]
