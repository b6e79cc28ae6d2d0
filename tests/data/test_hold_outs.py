import csv
from types import SimpleNamespace

import pytest

from asc_dist.data.clip import Clip
from asc_dist.data.copy import Copy
from asc_dist.data.split import location_hashes, splits_of
from asc_dist.errors import UserError
from asc_dist.recipe.load import load


def splits(copy, *settings):
    return splits_of(copy, load("lcnn", ["train.batch_size=2", *settings]))


def places(copy, indices):
    return {copy.clips[i].location for i in indices}


def check(copy, column, value_of):
    """Returns each fold's value and its numbers of training and test clips."""
    sizes = {}
    for split in splits(copy, f"cv.hold_out={column}"):
        (value,) = {value_of(copy.clips[i]) for i in split.test}
        assert split.title == f"{column} {value}" and value not in {value_of(copy.clips[i]) for i in split.train}
        assert places(copy, split.train).isdisjoint(places(copy, split.test))
        sizes[value] = len(split.train), len(split.test)
    return sizes


def test_devices_that_share_their_locations_are_split_by_location_too(toy_data):
    sizes = check(Copy(toy_data), "device", lambda clip: clip.device)
    assert list(sizes) == ["a", "b"] and all(train + test == 24 and train > test for train, test in sizes.values())


def test_any_column_can_be_held_out_and_mistakes_are_named(toy_data):
    copy = Copy(toy_data)
    copy.columns = {"Season": {clip.filename: "wet" if int(clip.location[-1]) < 3 else "dry" for clip in copy.clips}}
    assert check(copy, "season", lambda clip: copy.columns["Season"][clip.filename]) == {
        "dry": (18, 30),
        "wet": (30, 18),
    }
    with pytest.raises(UserError, match="Did you mean season"):
        splits(copy, "cv.hold_out=seasons")
    copy.columns["Season"][copy.clips[0].filename] = "Wet"
    with pytest.raises(UserError, match="Wet, wet"):
        splits(copy, "cv.hold_out=season")


def test_unseen_devices_are_tested_and_never_trained_on(toy_data):
    copy = Copy(toy_data)
    for split in splits(copy, "cv.unseen_devices=[b]"):
        assert [{copy.clips[i].device for i in side} for side in (split.train, split.test)] == [{"a"}, {"a", "b"}]
    with pytest.raises(UserError, match="no device"):
        splits(copy, "cv.unseen_devices=[c]")


def test_shares_are_nested_hold_every_class_and_keep_the_test_clips(toy_data):
    copy = Copy(toy_data)
    firsts = [splits(copy, f"data.share={share}")[0] for share in (0.01, 0.5, 1.0)]
    assert [len(split.train) for split in firsts] == [6, 18, 36]
    assert set(firsts[0].train) < set(firsts[1].train) and firsts[0].test == firsts[2].test


def test_locations_that_chose_the_settings_are_in_no_later_test_set(toy_data):
    copy = Copy(toy_data)
    (trial,), first = splits(copy, "cv.purpose=trial"), splits(copy)[0]
    assert list(trial.test) == trial.validation and set(first.test).isdisjoint(trial.train + trial.validation)
    later = splits(copy, f"cv.tuned_on={location_hashes(copy.clips[i] for i in trial.validation)}")
    assert {i for split in later for i in split.test} == set(range(48)) - set(trial.validation)
    assert all(set(trial.validation) <= set(split.train) for split in later)


def test_dcases_real_tables_by_device_and_by_city(real_data):
    def rows(name):
        with (real_data / "tau2020/development" / name).open() as file:
            return list(csv.DictReader(file, delimiter="\t"))

    lists = {"train": "train", "test": "evaluate"}
    sides = {r["filename"]: side for side, name in lists.items() for r in rows(f"evaluation_setup/fold1_{name}.csv")}
    clips = [
        Clip(
            name := r["filename"],
            (r["scene_label"],),
            r["identifier"],
            r["source_label"],
            None,
            sides.get(name),
            10,
            name,
        )
        for r in rows("meta.csv")
    ]
    copy = SimpleNamespace(clips=clips, columns={}, name="dcase2020", path="tau2020")
    devices, cities = check(copy, "device", lambda c: c.device), check(copy, "city", lambda c: c.location.split("-")[0])
    assert list(devices) == ["a", "b", "c", *(f"s{n}" for n in range(1, 7))] and len(cities) == 10
    assert sum(test for _, test in devices.values()) == sum(side == "test" for side in sides.values())
    assert all(train + test == len(clips) for train, test in cities.values())
