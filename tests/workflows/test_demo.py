from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.workflows.demo import demo


def test_the_demo_learns_reports_and_continues(tmp_path, capsys):
    small = {"locations": (3, 1), "overrides": ["train.epochs=3", "features.bands=20", "features.crop_seconds=0.9"]}
    page = demo(tmp_path, **small).report
    assert "synthetic" in capsys.readouterr().err and "synthetic" in page.read_text(encoding="utf-8").lower()
    figures = ensemble_folder.metrics(tmp_path / "runs/lcnn/ensemble")
    assert figures["scored_on"] == "official test set" and list(figures["folds"]) == ["1", "2", "3", "4"]
    assert 0.2 < figures["pooled_accuracy"] < 0.95

    made = {path: path.stat().st_mtime_ns for kind in ("*.wav", "*.safetensors") for path in tmp_path.rglob(kind)}
    demo(tmp_path, **small)
    assert made == {path: path.stat().st_mtime_ns for path in made}


def test_the_demo_leaves_a_users_folder_alone(tmp_path, command):
    (tmp_path / "scenes").mkdir()
    result = command("demo", "--out", tmp_path)
    assert result.returncode == 1 and "new or empty folder" in result.stderr
    assert [path.name for path in tmp_path.rglob("*")] == ["scenes"]
