import os
import shutil
import subprocess
import sys

import pytest
import torch

from asc_dist import audio
from asc_dist.data.copy import Copy
from asc_dist.engine import cache
from asc_dist.features.frontend import FrontEnd
from asc_dist.recipe.load import load
from tests.toys import CLASSES, TOY, make_toy_data

FEATURES = load("lcnn", TOY).features
BUILDER = f"""
import os, sys, time
from asc_dist.engine import cache
from asc_dist.data.copy import Copy
from asc_dist.recipe.load import load

class Watched(Copy):
    def audio(self, index):
        if index == 20:
            print("building", flush=True)
            time.sleep(float(sys.argv[2]))
        return super().audio(index)

print(int(cache.spectrograms(Watched(sys.argv[1]), load("lcnn", {TOY}).features).log_mel.long().sum()))
"""


@pytest.fixture
def copy(toy_data, tmp_path):
    return Copy(shutil.copytree(toy_data, tmp_path / "copy", ignore=shutil.ignore_patterns("features")))


def expected(copy, features=FEATURES):
    clips = (audio.blocks(copy.audio(i), features.sample_rate) for i in range(len(copy.clips)))
    return torch.cat([FrontEnd(features).spectrogram(blocks) for blocks in clips])


def test_processes_give_the_front_ends_values_in_order(copy, two_processes):
    assert torch.equal(cache.spectrograms(copy, FEATURES).log_mel, expected(copy))


def test_it_is_keyed_by_the_spectrograms_settings_and_the_audio(copy, tmp_path, monkeypatch):
    monkeypatch.setenv("ASC_DIST_CACHE", str(tmp_path / "cache"))
    other = Copy(make_toy_data(tmp_path / "other", pitch=lambda scene, place: 300))
    finer, rescaled = (FEATURES.model_copy(update=change) for change in ({"hop": 64}, {"scale": "power"}))
    for data, features in [(copy, FEATURES), (copy, finer), (other, FEATURES), (copy, rescaled)]:
        assert torch.equal(cache.spectrograms(data, features).log_mel, expected(data, features))
    assert len(list((tmp_path / "cache").glob("*.rows"))) == 3


@pytest.fixture
def decoded(monkeypatch):
    """The clips whose audio is read."""
    clips, read = [], Copy.audio
    monkeypatch.setattr(Copy, "audio", lambda copy, index: clips.append(index) or read(copy, index))
    return clips


@pytest.mark.parametrize("suffix", ["rows", "jsonl"])
@pytest.mark.parametrize("damage", ["cut", "zeros", "one bit", "gone"])
def test_what_is_damaged_is_made_again(copy, suffix, damage):
    cache.spectrograms(copy, FEATURES)
    file = next(copy.path.glob(f"features/*.{suffix}"))
    content = file.read_bytes()
    start, byte, end = content[:200], content[200], content[201:]
    if damage == "gone":
        file.unlink()
    else:
        rest = {"cut": b"", "zeros": bytes(len(end) + 1), "one bit": bytes([byte ^ 1]) + end}[damage]
        file.write_bytes(start + rest)
    assert torch.equal(cache.spectrograms(copy, FEATURES).log_mel, expected(copy))
    assert file.read_bytes() == content


def test_an_interrupted_build_continues_where_it_was(copy, decoded, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Copy, "audio", lambda copy, index, read=Copy.audio: read(copy, index) if index < 30 else 1 / 0)
        cache.spectrograms(copy, FEATURES)
    decoded.clear()
    log_mel = cache.spectrograms(copy, FEATURES).log_mel
    assert decoded == list(range(30, 48)) and torch.equal(log_mel, expected(copy))


def test_only_new_audio_is_computed_whatever_its_order(copy, decoded, tmp_path, monkeypatch):
    monkeypatch.setenv("ASC_DIST_CACHE", str(tmp_path / "cache"))
    cache.spectrograms(copy, FEATURES)
    larger = Copy(make_toy_data(tmp_path / "larger", classes=[*CLASSES, "airport"]))
    decoded.clear()
    log_mel = cache.spectrograms(larger, FEATURES).log_mel
    assert {larger.clips[index].label for index in decoded} == {"airport"} and torch.equal(log_mel, expected(larger))


def test_a_read_only_copy_uses_the_users_cache(copy, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    copy.path.chmod(0o555)
    if os.geteuid() == 0:  # permissions don't bind root
        monkeypatch.setattr(os, "access", lambda path, mode: path != copy.path)
    assert torch.equal(cache.spectrograms(copy, FEATURES).log_mel, expected(copy))
    assert not (copy.path / "features").exists() and list(tmp_path.glob("home/asc-dist/*.rows"))


def test_when_the_builder_is_killed_one_of_those_waiting_builds(copy):
    def start(pause):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", BUILDER, copy.path, str(pause)], text=True, **pipes)

    doomed = start(600)
    try:
        assert doomed.stdout.readline() == "building\n"
        waiting = [start(0) for _ in range(3)]
        assert all("waiting for another process" in process.stderr.readline() for process in waiting)
    finally:
        doomed.kill()
    outputs = [process.communicate(timeout=120)[0].split() for process in waiting]
    assert [output[-1] for output in outputs] == [str(int(expected(copy).long().sum()))] * 3
    assert sum("building" in output for output in outputs) == 1
    assert not list(copy.path.glob("features/.*.partial"))
