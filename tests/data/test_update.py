import shutil
from pathlib import Path

import datasets
import pytest

from asc_dist import audio
from asc_dist.data import copy as copies
from asc_dist.data import store, survey
from asc_dist.data.copy import Copy
from asc_dist.data.prepare import prepare
from asc_dist.errors import UserError

ROWS = [f"{i}.wav,{'ab'[i % 2]}" for i in range(12)]


def update(rows, to="copy", header="file,label"):
    Path("t.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return prepare("t.csv", to, synthetic=True)


def shards():
    return set(Path("copy").glob("data-*"))


@pytest.fixture
def first(tmp_path, wav, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(store, "SHARD_BYTES", 8000)  # four clips
    for i in range(13):
        wav(f"{i}.wav", tmp_path)
    return update(ROWS)


def test_the_order_of_rows_is_no_change(first):
    before = shards()
    assert update(ROWS[::-1]).fingerprint == update(ROWS[::-1], "other").fingerprint == first.fingerprint
    assert shards() == before


def test_a_corrected_label_decodes_nothing_and_rewrites_one_shard(first, monkeypatch, wav):
    Path("copy/features").mkdir()
    before = shards()
    monkeypatch.delattr(survey, "digest_of")
    now = update(["0.wav,c", *ROWS[1:]])
    assert [clip.digest for clip in now.clips] == [clip.digest for clip in first.clips]
    assert len(shards() - before) == len(before - shards()) == 1
    assert now.clips[0].label == datasets.load_from_disk("copy")[0]["label"] == "c"
    assert Path("copy/features").exists()
    assert first.audio(0) == wav("0.wav")  # which was opened before its shard was replaced


def test_an_update_says_if_it_has_moved_the_folds(first, capsys):
    update([f"{row},phone" for row in ROWS], header="file,label,device")
    assert "folds have changed" not in capsys.readouterr().err
    update([*(f"{i}.wav,b" for i in (0, 2, 4)), *(row for i, row in enumerate(ROWS) if i not in (0, 2, 4))])
    assert "folds have changed" in capsys.readouterr().err


def test_an_earlier_state_opens_with_all_its_audio(first, wav):
    Path("1.wav").write_bytes(wav("another"))
    now = update([*ROWS[1:], "12.wav,a"])
    assert [now.audio(i) for i in (0, 1, 11)] == [wav("another"), wav("2.wav"), wav("12.wav")]
    update(ROWS[2:])
    earlier = Copy("copy", first.fingerprint)
    assert (earlier.fingerprint, earlier.clips) == (first.fingerprint, first.clips)
    assert [earlier.audio(i) for i in range(12)] == [wav(f"{i}.wav") for i in range(12)]


def test_an_interrupted_update_leaves_the_copy_as_it_was(first, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(NameError):
        patch.delattr(copies, "write_json")
        update(ROWS[1:])
    assert Copy("copy").clips == first.clips
    assert len(update(ROWS[1:]).clips) == 11


def test_a_copy_of_format_1_is_up_to_date_until_its_source_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = Copy(shutil.copytree(Path(__file__).parents[1] / "samples/format1/data", "copy"))
    for i, clip in enumerate(old.clips):
        Path(clip.filename).write_bytes(old.audio(i))
    header = "file,label,location,device,fold,split"  # which the first release passed over
    rows = [
        f"{c.filename},{c.label},{c.location},{c.device},{c.fold},{['train', 'test'][c.fold - 1]}" for c in old.clips
    ]
    same = update(rows[::-1], header=header)
    assert (same.format, same.fingerprint) == (1, old.fingerprint)
    assert update([rows[0].replace("park", "bus"), *rows[1:]], header=header).classes == ["bus", "café", "park"]
    earlier = Copy("copy", old.fingerprint)
    assert (earlier.clips, earlier.audio(0)) == (old.clips, Path("0.wav").read_bytes())


@pytest.mark.parametrize("segments", [False, True])
@pytest.mark.parametrize("part", [slice(0, 16), slice(400, -400)])
def test_damaged_audio_is_never_read_and_the_same_prepare_repairs_it(first, segments, part):
    def again():
        rows = [f"{row},0,0.03" for row in ROWS]
        return update(rows, "cut", "file,label,start,end") if segments else update(ROWS)

    def sounds(copy):
        return [audio.read(copy.audio(i), 8000).tolist() for i in range(12)]

    before = sounds(copy := again())
    path = min(copy.path.glob("recordings/*" if segments else "data-*"))
    content = bytearray(path.read_bytes())
    content[part] = bytes(len(content[part]))
    path.write_bytes(content)
    assert sounds(again()) == before
    path.write_bytes(content)
    with pytest.raises(UserError, match=f"damaged.*{path.name}.*prepare"):
        sounds(Copy(copy.path))
    assert (sounds(again()), again().fingerprint) == (before, copy.fingerprint)


def test_a_damaged_manifest_names_the_way_out(first):
    Path("copy/copy.json").write_text("{")
    with pytest.raises(UserError, match="rm -r copy"):
        update(ROWS)
