"""Annotated recordings and whole files in one folder."""

import shutil

import pytest
import soundfile

from asc_dist.data.prepare import prepare
from asc_dist.errors import UserError

TIMED = ["0.000000\t0.030000\tbus"]


def facts(**options):
    clips = prepare("set", "copy", **options).clips
    return {clip.source_filename: (clip.label, clip.location) for clip in clips}


@pytest.fixture
def walks(lay_out):
    lay_out("long/walk1.wav long/walk2.wav", {"long/walk1.txt": TIMED, "long/walk2.txt": TIMED})


@pytest.mark.parametrize(
    ("header", "options"), [("file,label", {}), ("file,kind", {"columns": {"label": "kind"}}), (None, {})]
)
def test_memos_with_a_table_or_in_class_folders(walks, lay_out, header, options):
    rows = [header, "memos/Bus/memo1.wav,bus", "memos/park/memo2.wav,park"]
    lay_out("memos/Bus/memo1.wav memos/park/memo2.wav", {"memos.csv": rows} if header else {})
    labels, locations = zip(*facts(**options).values())
    assert labels == ("bus", "bus", "bus", "park")
    assert len(set(locations)) == 4


def test_a_tables_locations_reach_the_recordings(walks, lay_out):
    rows = ["file,label,site", "1.wav,park,Harbour", "2.wav,park,Mill", "long/walk1.wav,,Mill"]
    lay_out("1.wav 2.wav long/harbour_dawn.wav", {"t.csv": rows, "long/harbour_dawn.txt": TIMED})
    found = facts()
    assert (found["long/walk1.wav"], found["long/harbour_dawn.wav"]) == (("bus", "Mill"), ("bus", "Harbour"))
    assert found["long/walk2.wav"][1] not in ("Mill", "Harbour")
    lay_out("bus/walk1-07.wav")
    assert facts()["bus/walk1-07.wav"] == ("bus", "Mill")
    found = facts(location_pattern="^(long|bus)/")
    assert (found["long/walk2.wav"][1], found["1.wav"][1]) == ("long", "Harbour")


def test_a_clip_stays_with_the_recording_that_it_was_cut_from(walks, lay_out):
    lay_out("bus/walk1-07.wav bus/memo.wav")
    found = facts()
    assert found["bus/walk1-07.wav"] == found["long/walk1.wav"] != found["long/walk2.wav"]


def test_an_option_must_fit_some_table(walks, lay_out):
    lay_out("1.wav", {"t.csv": ["file,kind", "1.wav,park"]})
    with pytest.raises(UserError, match=r"No table .* 'knd'.* Did you mean kind"):
        facts(columns={"label": "knd"})


def test_class_level_passes_over_annotation_files(lay_out):
    lay_out("a/1.wav b/2.wav", {"a/1.txt": TIMED})
    assert prepare("set", "copy", class_level=1).classes == ["a", "b"]


def test_labels_that_fit_two_recordings_are_refused(lay_out):
    lay_out("north/ZOOM1.wav south/ZOOM1.wav", {"labels/ZOOM1.txt": TIMED})
    with pytest.raises(UserError, match=r"could label north/ZOOM1\.wav, south/ZOOM1\.wav"):
        facts()
    shutil.move("set/labels", "set/south/labels")
    assert list(facts()) == ["south/ZOOM1.wav"]


def test_an_empty_raven_table_says_that_there_are_no_events(walks, lay_out):
    soundfile.write("set/r.wav", [0.1] * 8000, 8000)
    lay_out("", {"r.Table.1.selections.txt": ["Begin Time (s)\tEnd Time (s)\tBegin File\tSpecies"]})
    assert "r.wav" in {clip.source_filename for clip in prepare("set", "copy", background="quiet").clips}
