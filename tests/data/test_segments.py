from pathlib import Path

import datasets
import numpy as np
import pytest
import soundfile

from asc_dist import audio
from asc_dist.data.prepare import prepare
from asc_dist.data.seen import hashes_of_audio, seen_hashes_of
from asc_dist.errors import UserError

RATE = 1000
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tAnnotation\n"


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Those of set/r.wav, which lasts 72 s."""
    monkeypatch.chdir(tmp_path)
    Path("set").mkdir()
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 72 * RATE).astype(np.float32)
    soundfile.write("set/r.wav", noise, RATE, "FLOAT")
    return noise


def spans(text, name="t.csv", **options):
    Path("set", name).write_text(text)
    return [(clip.start, clip.end, *clip.labels) for clip in prepare("set", "copy", **options).clips]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "file,start,end,label\nr.wav,1.5,4,a\nr.wav,61,63,b"),
        ("t.tsv", "filename\tonset\toffset\tevent_label\nr.wav\t1.5\t4\ta\nr.wav\t61\t63\tb"),
        ("t.csv", "file;Start (s);End (s);label\nr;1,5;4;a\nr;1:01;0:01:03.0;b"),
        ("t.csv", "file,start_ms,end_ms,label\nr,1500,4000,a\nr,61000,63000,b"),
        ("t.csv", "file,offset,duration,label\nr,1.5,2.5,a\nr,61,2,b"),
        (
            "t.txt",
            "Begin File\tBegin Time (s)\tEnd Time (s)\tFile Offset (s)\tSpecies\n"
            "r\t101.5\t104\t1.5\ta\nr\t161\t163\t61\tb",
        ),
        ("t.txt", "r.wav\t1.5\t4\ta\nr.wav\t61\t63\tb"),
        ("r.txt", "1.500000\t4.000000\ta\n\\\t100.0\t200.0\n9.0\t9.0\tmoment\n61.000000\t63.000000\tb\n"),
        (
            "r.Table.1.selections.txt",
            RAVEN + "1\tWave\t1\t1.5\t4\t0\ta\n1\tSpec\t1\t1.5\t4\t0\ta\n2\tSpec\t1\t61\t63\t0\tb",
        ),
    ],
)
def test_every_kind_of_annotation_gives_the_same_segments(samples, name, text):
    assert spans(text, name) == [(1.5, 4, "a"), (61, 63, "b")]


def test_a_stray_line_does_not_hide_a_file_of_labels(samples):
    with pytest.raises(UserError, match="line 3"):
        spans("1.0\t4.0\ta\n5.0\t6.0\tb\nchecked", "r.txt")


def test_a_recording_is_stored_once_and_is_one_location(samples):
    spans("1.5\t4\ta\n61\t63\tb", "r.txt")
    copy = prepare("set", "copy")
    assert [clip.filename for clip in copy.clips] == ["r.wav [0:01.5-0:04]", "r.wav [1:01-1:03]"]
    assert np.array_equal(audio.read(copy.audio(1), RATE), samples[61_000:63_000])
    assert (len({c.location for c in copy.clips}), len({c.digest for c in copy.clips})) == (1, 2)
    assert sum(path.stat().st_size for path in Path("copy").rglob("*")) < 1.1 * samples.nbytes
    row = datasets.load_from_disk("copy")[1]
    assert (Path("copy", row["audio"]["path"]).read_bytes(), row["start"]) == (Path("set/r.wav").read_bytes(), 61)
    assert seen_hashes_of(copy.clips[:1]) & hashes_of_audio(Path("set/r.wav"))


def test_overlaps_are_multi_label_but_a_slip_of_the_hand_is_not(samples):
    assert spans("0\t4\ta\n3\t6.02\tb\n6\t8\ta", "r.txt") == [
        (0, 3, "a"),
        (3, 4, "a", "b"),
        (4, 6, "b"),
        (6.02, 8, "a"),
    ]


@pytest.mark.parametrize(("background", "labels"), [("quiet", ("quiet",)), ("", ())])
def test_unannotated_stretches_are_background_on_request(samples, background, labels):
    assert spans("30\t40\ta", "r.txt", background=background) == [(0, 30, *labels), (30, 40, "a"), (40, 72, *labels)]


@pytest.mark.parametrize(("seconds", "expected"), [(None, [10] * 6 + [6, 6]), (24, [24] * 3), (100, [72])])
def test_a_long_recording_is_cut(samples, seconds, expected):
    copy = prepare("set", "copy", clip_seconds=seconds)
    assert [clip.seconds for clip in copy.clips] == expected
    assert np.array_equal(np.concatenate([audio.read(copy.audio(i), RATE) for i in range(len(expected))]), samples)


def test_joined_files_whose_timestamps_start_again(tmp_path):
    (tmp_path / "set").mkdir()
    with (tmp_path / "set/r.ogg").open("wb") as chain:
        for seed in range(2):
            soundfile.write(tmp_path / "link.ogg", np.random.default_rng(seed).uniform(-0.3, 0.3, 80_000), 8000)
            chain.write((tmp_path / "link.ogg").read_bytes())
    copy = prepare(tmp_path / "set", tmp_path / "copy", clip_seconds=4)
    whole = audio.read(tmp_path / "set/r.ogg", 8000)
    np.testing.assert_allclose(audio.read(copy.audio(3), 8000), whole[96_000:128_000], atol=1e-4)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("r,1500,4000,a", "1500 to 4000 s, but r.wav lasts 72.00 s"),
        ("r,4,1,a", "before the start"),
        ("r,x,1,a", "'x'"),
        ('r,5,"1,200",a', "could be 1.200 or 1200"),
        ('r,"1,203.5","1,204",a', "as in 1203.5"),
    ],
)
def test_wrong_times_are_refused(samples, row, message):
    with pytest.raises(UserError, match=f"line 3: .*{message}"):
        spans(f"file,start,end,label\nr,0,1,b\n{row}")


@pytest.mark.parametrize("start", ["n/a", "", "#REF!"])
def test_a_slip_in_the_first_label_is_not_taken_for_a_header(samples, start):
    with pytest.raises(UserError, match="line 1"):
        spans(f"{start}\t4.0\ta\n5.0\t6.0\tb", "r.txt")
