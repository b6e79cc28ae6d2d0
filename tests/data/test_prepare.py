import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import datasets
import pytest

from asc_dist.cli.show import data as summary
from asc_dist.data import store, survey
from asc_dist.data.copy import Copy
from asc_dist.data.prepare import prepare
from asc_dist.data.sources import entries
from asc_dist.errors import UserError

NAMES = [f"{label}/{i}.wav" for label in ("bus", "park") for i in range(6)]


@pytest.fixture
def source(tmp_path, wav, monkeypatch):
    monkeypatch.setattr(store, "SHARD_BYTES", 8000)  # four clips
    for name in NAMES:
        wav(name, tmp_path / "in")
    return tmp_path / "in"


@pytest.fixture
def to(tmp_path):
    return tmp_path / "copy"


def state(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


def test_the_copy_stands_alone_and_datasets_opens_it(source, to, tmp_path, wav):
    prepare(source, to, synthetic=True)
    shutil.rmtree(source)
    moved = to.rename(tmp_path / "moved")
    before = state(moved)
    copy = pickle.loads(pickle.dumps(Copy(moved)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(copy.audio, range(12))) == [wav(name) for name in NAMES]
    assert (copy.classes, copy.synthetic, copy.clips[0].seconds) == (["bus", "park"], True, 0.05)
    opened = datasets.load_from_disk(moved)
    assert opened.features["audio"] == datasets.Audio(decode=False)
    assert opened[11]["audio"] == {"bytes": wav(NAMES[11]), "path": NAMES[11]}
    assert state(moved) == before


def test_preparing_and_opening_need_no_heavy_imports(source, to):
    code = "import sys; from asc_dist.data.prepare import prepare; prepare(*sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, source, to], text=True).split()
    assert not {"torch", "datasets"} & set(modules)


def test_a_second_run_changes_nothing_even_from_a_moved_source(source, to, tmp_path):
    prepare(source, to)
    before = state(to)
    prepare(source, to)
    prepare(shutil.copytree(source, tmp_path / "moved"), to)
    assert state(to) == before


def test_fingerprints_follow_labels_and_audio(source, to, tmp_path, wav):
    first = prepare(source, to)
    (source / "park").rename(source / "tram")
    relabelled = prepare(source, tmp_path / "relabelled")
    (source / NAMES[0]).write_bytes(wav("another"))
    changed = prepare(source, tmp_path / "changed")
    assert len({first.fingerprint, relabelled.fingerprint, changed.fingerprint}) == 3
    assert first.audio_fingerprint == relabelled.audio_fingerprint != changed.audio_fingerprint


def test_other_folders_and_other_copies_are_left_alone(source, to, wav):
    with pytest.raises(UserError, match="not a data copy"):
        prepare(source, source)
    prepare(source, to)
    before = state(to)
    for name in NAMES:
        (source / name).write_bytes(wav(f"another {name}"))
    with pytest.raises(UserError, match="other data"):
        prepare(source, to)
    assert state(to) == before


def test_an_interrupted_run_continues(source, to, tmp_path, wav, monkeypatch):
    measure, seen, stop_at = survey.measure, [], [wav(NAMES[9])]

    def watched(content):
        if content in stop_at:
            raise KeyboardInterrupt
        seen.append(content)
        return measure(content)

    monkeypatch.setattr(survey, "measure", watched)
    with pytest.raises(KeyboardInterrupt):
        prepare(source, to)
    with pytest.raises(UserError, match="unfinished"):
        Copy(to)
    seen.clear()
    stop_at.clear()
    copy = prepare(source, to)
    assert wav(NAMES[9]) in seen and set(seen) <= {wav(name) for name in NAMES[8:]}
    assert copy.fingerprint == prepare(source, tmp_path / "whole").fingerprint


def test_two_runs_at_once_make_one_copy(source, to):
    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(lambda _: prepare(source, to).fingerprint, range(2)))) == 1


def test_all_bad_files_are_named_at_once_and_skipped_on_request(source, to, wav):
    bad = {NAMES[0]: b"", NAMES[1]: wav("x")[:300], NAMES[2]: b"some text" * 20, NAMES[3]: None, NAMES[11]: b""}
    (source / "labels.csv").write_text("file,label\n" + "".join(f"{name},{name[0]}\n" for name in NAMES))
    for name, content in bad.items():
        (source / name).unlink() if content is None else (source / name).write_bytes(content)
    with pytest.raises(UserError, match=r"(?s)5 of 12.*empty.*truncated.*not audio.*missing.*--skip-bad") as caught:
        prepare(source / "labels.csv", to)
    assert all(name in str(caught.value) for name in bad)
    copy = prepare(source / "labels.csv", to, skip_bad=True)
    assert set(copy.skipped) == set(bad)
    assert [copy.audio(i) for i in range(7)] == [wav(name) for name in NAMES[4:11]]
    assert len(datasets.load_from_disk(to)) == 7


def test_space_and_limits_are_checked_first(source, to, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(UserError, match="disk space"):
        prepare(source, to)
    monkeypatch.setattr(entries, "MAX_CLIPS", 11)
    with pytest.raises(UserError, match="more than 11 clips"):
        prepare(source, to)
    assert not to.exists()


def test_what_is_no_sound_copy_is_explained(source, to):
    with pytest.raises(UserError, match="no data copy at"):
        Copy(to)
    with pytest.raises(UserError, match=f"asc-dist prepare {source}"):
        Copy(source)
    prepare(source, to)
    os.truncate(next(to.glob("data-*")), 100)
    with pytest.raises(UserError, match="incomplete"):
        Copy(to)
    (to / "copy.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        Copy(to)


def test_the_summary_warns(source, to, wav, capsys):
    (source / "[b]Bus").mkdir()
    (source / "[b]Bus/twin.wav").write_bytes(wav(NAMES[0]))
    summary.show(prepare(source, to))
    shown = capsys.readouterr().out
    for part in ["13 clips", "[b]Bus", "imbalance 6.0", "only be by file", "identical", "different labels"]:
        assert part in shown
