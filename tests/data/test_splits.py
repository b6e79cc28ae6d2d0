"""A test set is found however it is marked, and never becomes a class."""

import pytest

from asc_dist.data.prepare import prepare
from asc_dist.errors import UserError

SIDES = [("cat", "test"), ("cat", "train"), ("dog", "test"), ("dog", "train")]


def names(*patterns):
    return " ".join(pattern.format(c=c) + ".wav" for pattern in patterns for c in ("cat", "dog"))


def sides(**options):
    return sorted({(clip.label, clip.split) for clip in prepare("set", "copy", **options).clips})


@pytest.mark.parametrize(
    "patterns",
    [
        "train/{c}/0 test1/{c}/0 test2/{c}/1",
        "train/{c}/0 testA/{c}/0",
        "Trainingsdaten/{c}/0 Testdaten/{c}/0",
        "TrainDataset/{c}/0 testset/{c}/0",
        "{c}/0 test/{c}/0",
        "{c}/train_0 {c}/test_0",
        "{c}/{c}_0 {c}/{c}_test0",
        "esc_train/{c}/0 esc_train/{c}/1 esc_test/{c}/0 esc_test/{c}/1",
    ],
)
def test_a_split_in_the_paths(lay_out, patterns):
    lay_out(names(*patterns.split()))
    assert sides() == SIDES
    assert not prepare("set", "copy").has_locations


def test_words_that_only_look_like_a_split(lay_out):
    lay_out("train/train_0.wav train/1.wav bus/bus_0.wav bus/mic_test.wav tram/dev1.wav tram/2.wav")
    assert sides() == [("bus", None), ("train", None), ("tram", None)]


@pytest.mark.parametrize(
    ("column", "train", "test"),
    [("usage", "Training", "Test"), ("fold", "train", "test"), ("is_test", 0, 1), ("isTrain", "True", "False")],
)
def test_a_split_in_any_column(lay_out, column, train, test):
    rows = [f"{c}{i}.wav,{c},{side}" for c in ("cat", "dog") for i, side in enumerate((train, test))]
    lay_out(names("{c}0", "{c}1"), {"t.csv": [f"file,label,{column}", *rows]})
    assert sides() == SIDES
    assert [clip.split for clip in prepare("set", "copy").clips] == ["train", "test"] * 2


@pytest.mark.parametrize(
    ("patterns", "advice", "level"),
    [
        ("site0/{c}/0 site1/{c}/0", "--class-level 2", 2),
        ("2024-05-01/{c}/0 2024-05-02/{c}/0", "--class-level 2", 2),
        ("{c}/ana/0 {c}/bob/0", "--class-level 1", 1),
        ("train/{c}/0 prueba/{c}/0", "rename", None),
        ("{c}/0 test/x{c}", "Move a test folder", None),
        ("train/{c}/0 test/x{c}", "asc-dist prepare set/train --to", None),
    ],
)
def test_folders_that_could_be_read_two_ways_are_refused(lay_out, patterns, advice, level):
    lay_out(names(*patterns.split()))
    with pytest.raises(UserError, match=advice):
        prepare("set", "copy")
    if level:
        assert prepare("set", "copy", class_level=level).classes == prepare("set", "copy").classes == ["cat", "dog"]


def test_a_folder_of_background_noise_is_no_class(lay_out, capsys):
    lay_out(names("{c}/0", "_background_noise_/{c}"))
    assert prepare("set", "copy").classes == ["cat", "dog"]
    assert "_background_noise_ were left out" in capsys.readouterr().err
    assert len(prepare("set", "copy", class_level=1).classes) == 3


@pytest.mark.parametrize("times", ["from,to", "t_min,t_max", "Segment Start (s),Segment End (s)"])
@pytest.mark.parametrize("group", ["patient_id", "Site Name"])
def test_other_names_for_times_and_locations(lay_out, times, group):
    lay_out("a.wav", {"t.csv": [f"file,label,{times},{group}", "a.wav,dog,0,0.03,p"]})
    assert [(clip.start, clip.end, clip.location) for clip in prepare("set", "copy").clips] == [(0, 0.03, "p")]
