import random
import shutil
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import pytest

from asc_dist.data.clip import Clip
from asc_dist.data.folds import hold_out, make_folds
from asc_dist.data.prepare import prepare
from asc_dist.data.sources import dcase
from asc_dist.errors import UserError


def clip(name, labels, location, **others):
    return replace(Clip(str(name), tuple(labels), str(location), None, None, None, 1.0, str(name)), **others)


def grid(classes="ab", locations=8):
    return [clip(f"{c}{n}-{i}", c, f"{c}{n}") for c in classes for n in range(locations) for i in range(2)]


def random_clips(seed):
    """Uneven locations with some identical audio, and by turns an official split and several labels to a clip."""
    rng, clips = random.Random(seed), []
    for location in range(rng.randint(30, 50)):
        split = ("test", "train", "train", None)[location % 4] if seed % 2 else None
        for _ in range(rng.randint(1, 6)):
            labels = sorted({"abc"[location % 3], *rng.sample("abcd", seed % 3 == 0)})
            digest = rng.choice(clips).digest if clips and rng.random() < 0.03 else str(len(clips))
            clips.append(clip(len(clips), labels, location, split=split, digest=digest))
    return clips


def assert_apart(clips, one, other):
    assert one
    assert other
    for field in ("location", "digest"):
        assert not {getattr(clips[i], field) for i in one} & {getattr(clips[i], field) for i in other}


def names(clips, *sides):
    return [{clips[i].filename for i in side} for side in sides]


@pytest.mark.parametrize("seed", range(30))
def test_folds_never_leak_and_ignore_the_order_of_rows(seed):
    clips, count = random_clips(seed), 2 + seed % 5
    shuffled = random.Random(seed).sample(clips, len(clips))
    folds = make_folds(clips, count)
    assert [fold.number for fold in folds] == list(range(1, count + 1))
    for fold, other in zip(folds, make_folds(shuffled, count)):
        assert_apart(clips, fold.train, fold.test)
        assert names(clips, fold.train, fold.test) == names(shuffled, other.train, other.test)
        kept, held = hold_out(clips, fold.train, 0.2)
        assert_apart(clips, kept, held)
        assert sorted(kept + held) == fold.train
        assert {c for i in kept for c in clips[i].labels} == {c for i in fold.train for c in clips[i].labels}
        assert names(clips, kept, held) == names(shuffled, *hold_out(shuffled, other.train, 0.2))
    tested = Counter(i for fold in folds for i in fold.test)
    assert max(tested.values()) == 1
    assert seed % 2 or len(tested) == len(clips)


def test_classes_are_balanced():
    clips = grid("abc")
    quarters = [fold.test for fold in make_folds(clips)] + [hold_out(clips, range(len(clips)), 0.25)[1]]
    assert [Counter(clips[i].label for i in side) for side in quarters] == [{"a": 4, "b": 4, "c": 4}] * 5
    assert make_folds(clips, 1) == make_folds(clips)[:1]


def test_own_folds_are_used_as_given_but_never_train_on_a_test_sound():
    clips = [clip(i, "ab"[i % 2], i, fold=i // 3 * 2) for i in range(6)]
    clips[5] = replace(clips[5], digest=clips[0].digest)
    assert [(f.number, f.train, f.test) for f in make_folds(clips)] == [(0, [3, 4], [0, 1, 2]), (2, [1, 2], [3, 4, 5])]
    with pytest.raises(UserError, match="2 folds of its own"):
        make_folds(clips, 4)


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        ([clip(1, "", 1)], "no labels"),
        (grid("a"), "only the class a"),
        (grid(locations=1), "2 location.*too few"),
        ([*grid("a"), clip("x", "b", "x")], "would train on only the class a"),
        ([replace(one, fold=1) for one in grid()], "every clip in fold 1"),
    ],
)
def test_data_that_cannot_be_folded(clips, message):
    with pytest.raises(UserError, match=message):
        make_folds(clips)


@pytest.fixture(scope="module", params=[(23_035, 13_962, 2_968), (23_040, 13_965, 2_970)], ids=["current", "earlier"])
def release(request, real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tau") / "development"
    shutil.copytree(real_data / "tau2020/development", folder, copy_function=shutil.copyfile)
    for path in (folder, folder / "evaluation_setup"):
        path.chmod(0o755)
    if request.param[0] == 23_040:
        meta = (folder / "meta.csv").read_text()
        known = {line.split("\t")[0] for line in meta.splitlines()}
        for table in (real_data / "tau2020/earlier-release").iterdir():
            shutil.copyfile(table, folder / "evaluation_setup" / table.name)
            for name, scene in map(str.split, table.read_text().splitlines()):
                if name not in known:
                    meta += f"{name}\t{scene}\t{'-'.join(name.split('-')[1:3])}\t{name[-5]}\n"
        (folder / "meta.csv").write_text(meta)
    (folder / "audio").symlink_to(real_data / "tau2020/sample")
    entries = dcase.read_layout(folder, [], {}, ExitStack())
    clips = [clip(e.filename, e.labels, e.location, device=e.device, split=e.split) for e in entries]
    return entries, clips, request.param


@pytest.mark.parametrize("held_out", [False, True])
def test_the_real_data(release, held_out):
    _, clips, sizes = release
    first, *others = make_folds(clips, hold_out_official_test=held_out)
    assert (len(clips), len(first.train), len(first.test)) == sizes
    assert make_folds(clips, 1) == [first]
    official = {clips[i].location for i in first.test}
    assert sorted(i for f in others for i in f.test) == [i for i, c in enumerate(clips) if c.location not in official]
    for fold in (first, *others):
        assert_apart(clips, fold.train, fold.test)
        assert not {clips[i].device for i in fold.train} & {"s4", "s5", "s6"}
    for fold in others:
        assert bool(official & {clips[i].location for i in fold.train}) != held_out
    scenes = [Counter(clips[i].label for i in fold.test) for fold in others]
    assert all(max(s[name] for s in scenes) < 1.2 * min(s[name] for s in scenes) for name in scenes[0])


def test_dcase2020_is_recognised_by_its_tables_and_its_audio(release, real_data, tmp_path):
    entries, clips, _ = release
    real = [*prepare(real_data / "tau2020/sample", tmp_path / "copy").clips, *clips[1:]]
    assert dcase.recognise(entries, real) == "dcase2020"
    assert dcase.recognise(entries, clips) is None
    assert dcase.recognise(entries[:-1], real[:-1]) is None


def test_esc10_prepares_and_folds_as_it_is(real_data, tmp_path):
    copy = prepare(real_data / "esc10/labels.tsv", tmp_path / "copy")
    assert [(len(fold.train), len(fold.test)) for fold in make_folds(copy.clips)] == [(320, 80)] * 5
