import csv
import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from asc_dist import audio
from asc_dist.data.copy import Copy
from asc_dist.data.prepare import prepare
from asc_dist.report import review
from asc_dist.report.excerpts import RATE, excerpt
from asc_dist.report.suspects import rank
from asc_dist.report.systems import read_system
from asc_dist.scoring import metrics
from asc_dist.scoring.scores import Scores
from asc_dist.system.editable import write_unless_edited
from tests.report.made_up import CLASSES, Page, make_clips


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def scores_of(clips, skill, multi_label=False):
    truth = metrics.targets(clips, CLASSES)
    chances = np.exp(skill * truth + np.random.default_rng(0).normal(size=truth.shape))
    chances /= chances + np.exp(skill / 2) if multi_label else chances.sum(1, keepdims=True)
    return Scores.held_out(CLASSES, clips, chances, multi_label)


@pytest.mark.parametrize("multi_label", [False, True])
def test_neighbours_expose_wrong_labels_that_a_weak_model_would_miss(multi_label):
    clips = make_clips(CLASSES, "abcd", 10)
    planted = {clips[i].filename for i in (3, 17, 30)}
    wrong = [replace(clip, labels=("park",)) if clip.filename in planted else clip for clip in clips]
    scores = replace(scores_of(clips, 1.5, multi_label), clips=wrong)
    assert {(each.clip.filename, each.suggestion) for each in rank([scores])[:3]} == {(n, ("bus",)) for n in planted}
    assert {each.clip.filename for each in rank([scores], planted)[-3:]} == planted


def test_neighbours_count_for_nothing_where_a_location_has_every_class():
    clips = [replace(clip, location=clip.location[2:]) for clip in make_clips(CLASSES)]
    ranked = rank([scores_of(clips, 1.5)])
    assert np.diff([each.p_label for each in ranked]).min() > -0.01


def test_a_walk_through_every_class_is_not_doubted_among_locations_of_one_class():
    clips = make_clips(CLASSES, "abcd", 10)
    walk = [replace(clips[0], filename=name, labels=(name,), location="walk") for name in CLASSES]
    assert not any(each.disputed for each in rank([scores_of([*clips, *walk], 4)]) if each.clip.location == "walk")


def test_a_quiet_clip_is_made_audible_and_a_long_one_gives_its_loudest_part():
    samples, file = np.zeros(30 * 8000), io.BytesIO()
    samples[15 * 8000 : 25 * 8000] = 0.002 * np.sin(2 * np.pi * 500 * np.arange(80000) / 8000)
    soundfile.write(file, samples, 8000, format="WAV")
    sound = excerpt(file.getvalue())
    heard = audio.read(sound.mp3, RATE)
    assert sound.span == (15, 25) and sound.gain == pytest.approx(48, abs=0.5) and len(sound.mp3) < 90_000
    assert 0.3 < heard.std() < 0.4 and np.abs(np.fft.rfft(heard[RATE : 2 * RATE])).argmax() == 500
    soundfile.write(file := io.BytesIO(), np.zeros(5), 8000, format="WAV")
    assert excerpt(file.getvalue()).gain == 0


def test_from_the_report_to_a_corrected_copy(made, toy_data, command, tmp_path):
    copy = Copy(shutil.copytree(toy_data, tmp_path / "copy"))
    clips = [replace(clip, fold=1 + int(clip.location[-1]) % 2) for clip in copy.clips]
    run = made("run", clips, skill=0.3, data=str(copy.path), choices={"base": "lcnn", "keys": []})
    shown = command("report", run.path).stdout
    assert "holds the sound of 12 clip(s)" in shown and f"--corrections {run.path}/labels-to-check.csv" in shown
    page, rows = Page(run.path / "report.html"), rows_of(run.path / "labels-to-check.csv")
    assert len(page.files("audio/mpeg")) == len(page.files("image/jpeg")) == 12 and "script" not in page.tags
    assert rows[0]["filename"] in page.texts and len(rows) == len(clips)

    name, other = rows[0]["filename"], next(each for each in copy.classes if each != rows[0]["label"])
    (run.path / "labels-to-check.csv").write_text(f"filename,correct_label\n{name},{other}\n")
    now = prepare(
        toy_data.parent / "labels.tsv", copy.path, corrections=run.path / "labels-to-check.csv", synthetic=True
    )
    assert next(clip.label for clip in now.clips if clip.filename == name) == other
    assert "holds the sound" not in command("report", run.path, "--no-audio").stdout
    assert "audio" not in Page(run.path / "report.html").tags and len(rows_of(run.path / "labels-to-check.csv")) == 1
    last = rows_of(run.path / "labels-to-check-2.csv")[-1]
    assert (last["filename"], last["checked"]) == (name, "yes")

    copy.path.rename(tmp_path / "moved")
    system = read_system(run.path)
    playlist = review.playlist(system, review.suspects_of(system), tmp_path / "t.csv", audio=True)
    assert not playlist.players and "has moved or changed" in playlist.introduction


def test_only_a_file_that_is_as_it_was_written_is_replaced(tmp_path):
    path = tmp_path / "t.csv"
    assert write_unless_edited(path, b"1") == write_unless_edited(path, b"2") == path
    path.write_bytes(b"mine")
    assert write_unless_edited(path, b"3") == write_unless_edited(path, b"4") == tmp_path / "t-2.csv"
    assert (path.read_bytes(), (tmp_path / "t-2.csv").read_bytes()) == (b"mine", b"4")
