import io
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc

import av
import numpy as np
import pytest
import soundfile

from asc_dist import audio
from asc_dist.audio import AudioError
from asc_dist.audio.completeness import stated_seconds
from asc_dist.audio.measure import measure

RATE = 44100


def tone(seconds=1.0, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * 440 * time) + 0.1 * np.sin(2 * np.pi * 1500 * time)


def encode(samples, rate=RATE, format="WAV", **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format, **options)
    return file.getvalue()


def variable_mp3(rate=RATE, channels=1):
    """Four seconds whose first frames are far larger than the rest."""
    samples = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, rate // 2), tone(3.5, rate)])
    return encode(np.stack([samples] * channels, 1), rate, "MP3", bitrate_mode="VARIABLE", compression_level=0.2)


@pytest.mark.parametrize(
    ("format", "subtype", "loss"),
    [
        *[("WAV", subtype, 1e-4) for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")],
        *[(format, "PCM_24", 1e-4) for format in ("WAVEX", "RF64", "W64", "AIFF", "FLAC")],
        ("OGG", "VORBIS", 0.02),
        ("MP3", None, 0.03),
    ],
)
def test_every_format_gives_the_same_sound(tmp_path, format, subtype, loss):
    content = encode(tone(4), format=format, subtype=subtype)
    (tmp_path / "a.WAV").write_bytes(content)
    samples = audio.read(tmp_path / "a.WAV", RATE)
    assert samples.dtype == np.float32
    assert np.abs(samples - tone(4))[2000:-2000].max() < loss
    assert np.array_equal(samples, audio.read(content, RATE))


@pytest.mark.parametrize("rate", [8000, 22050, 48000, 96000])
@pytest.mark.parametrize("channels", [2, 6])
def test_channels_are_averaged_and_the_rate_converted(rate, channels):
    content = encode(tone(2, rate)[:, None] * np.linspace(0, 2, channels), rate)
    samples = audio.read(content, RATE)
    assert np.abs(samples - tone(2))[500:-500].max() < 1e-3
    assert np.array_equal(samples, np.concatenate(list(audio.blocks(content, RATE))))


@pytest.mark.parametrize(("frames", "expected"), [(1, 1), (479_999, 440_999), (480_001, 441_001)])
def test_silence_of_odd_lengths(frames, expected):
    samples = audio.read(encode(np.zeros(frames), 48000), RATE)
    assert len(samples) == expected
    assert not samples.any()


def test_an_hour_streams_in_little_memory(tmp_path):
    with soundfile.SoundFile(tmp_path / "hour.wav", "w", 8000, 1, "PCM_U8") as file:
        for _ in range(60):
            file.write(np.zeros(60 * 8000, np.int16))
    tracemalloc.start()
    count = sum(len(block) for block in audio.blocks(tmp_path / "hour.wav", 16000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 3600 * 16000
    assert peak < 8 << 20


@pytest.mark.parametrize(("rate", "channels"), [(44100, 1), (48000, 2), (22050, 2), (8000, 1)])
def test_an_mp3_without_a_stated_length_is_read_whole(rate, channels):
    content = variable_mp3(rate, channels)
    bare = content[content.index(content[:2], content.index(b"Xing") + 150) :]
    tagged = b"ID3\x03\0\0\0\0\x01\x00" + bytes(128) + bare + b"TAG" + bytes(125)
    assert audio.seconds(bare) == audio.seconds(tagged) == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize("frames", [0, 40, 10_000])
def test_an_mp3_with_a_wrong_length_is_read_whole(frames):
    content = variable_mp3()
    at = content.index(b"Xing") + 8
    assert audio.seconds(content[:at] + frames.to_bytes(4) + content[at + 4 :]) == pytest.approx(4, abs=0.1)


def test_joined_mp3s_are_read_whole():
    assert audio.seconds(variable_mp3() * 2) == pytest.approx(8, abs=0.11)
    with pytest.raises(AudioError, match="changes its sample rate"):
        audio.seconds(variable_mp3() + variable_mp3(48000))


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_streamed_wav_has_placeholder_sizes(size):
    content, stated = encode(tone()), size.to_bytes(4, "little")
    streamed = content[:4] + stated + content[8:40] + stated + content[44:]
    assert np.array_equal(audio.read(streamed, RATE), audio.read(content, RATE))


def test_a_chained_ogg_is_read_whole_and_a_hole_is_noticed():
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 2 * RATE)
    content = encode(noise, format="OGG")
    assert audio.seconds(content + encode(tone(), format="OGG")) == 3
    with pytest.raises(AudioError, match="damaged"):
        audio.seconds(content[:9000] + bytes(500) + content[9500:])


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_an_ogg_file_that_is_cut_anywhere_in_a_page_is_refused(subtype):
    content = encode(np.random.default_rng(0).uniform(-0.5, 0.5, 4 * 48000), 48000, "OGG", subtype=subtype)
    page = content.index(b"OggS", len(content) // 2)
    for kept in (5, 10, 26, 27, 40, 200, 500, 1500):
        with pytest.raises(AudioError, match="truncated"):
            audio.seconds(content[: page + kept])
    assert audio.seconds(content + b"TAG" + bytes(125)) == audio.seconds(content) == 4


def test_a_streamed_flac_states_no_length():
    content = encode(tone(), format="FLAC")
    assert audio.seconds(content[:22] + bytes(4) + content[26:]) == 1


@pytest.mark.parametrize("format", ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "FLAC", "OGG", "MP3"])
@pytest.mark.parametrize("share", [0.5, 0.95])
def test_a_cut_file_is_refused(format, share):
    content = encode(np.random.default_rng(0).uniform(-0.5, 0.5, 2 * RATE), format=format)
    with pytest.raises(AudioError, match="truncated"):
        audio.read(content[: int(len(content) * share)], RATE)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "is missing"),
        (b"", "is empty"),
        (encode(np.zeros(0)), "is empty"),
        (encode(tone())[:30], "truncated"),
        (b"<html>Not found</html>" * 9, "not audio"),
        (b"\0\0\0\x20ftypM4A " + bytes(500), "not audio"),
        (encode(np.array([0, np.nan, 0]), subtype="FLOAT"), "NaN"),
        (encode(np.array([0, np.inf, 0]), subtype="FLOAT"), "infinite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(AudioError, match=f"bad.wav.*{reason}") as caught:
        audio.read(tmp_path / "bad.wav", RATE)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_find_ignores_litter(tmp_path):
    wanted = ["a/deep/1.WAV", "a/memo.m4a", "b.flac"]
    for name in [*wanted, ".DS_Store", "a/._1.wav", "__MACOSX/a/1.wav", "a/notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/circle").symlink_to(tmp_path)
    assert audio.find(tmp_path) == [tmp_path / name for name in wanted]


@pytest.mark.parametrize(("kind", "endian"), [("WAV", "FILE"), ("WAVEX", "FILE"), ("RF64", "FILE")])
@pytest.mark.parametrize("channels", [1, 2])
def test_24_bit_samples_are_exactly_libsndfiles(tmp_path, kind, endian, channels):
    wave = np.random.default_rng(0).uniform(-1, 1, ((1 << 18) + 101, channels))
    with soundfile.SoundFile(tmp_path / "a.wav", "w", 44100, channels, "PCM_24", endian, kind) as file:
        file.title = "before the samples"
        file.write(wave)
        file.comment = "after them"
    expected = soundfile.read(tmp_path / "a.wav", dtype="float32", always_2d=True)[0].mean(1)
    assert np.array_equal(audio.read(tmp_path / "a.wav", 44100), expected)


def saved_by_ffmpeg(path, codec, samples, rate=48000, **options):
    """`samples` is (channels, frames)."""
    with av.open(str(path), "w", options=options) as file:
        layout = {1: "mono", 2: "stereo", 8: "7.1"}[len(samples)]
        stream = file.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.float32(samples.T).reshape(1, -1).copy(), "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


RECORDERS = {"a.m4a": "aac", "b.m4a": "alac", "a.webm": "libopus", "a.opus": "libopus", "a.aac": "aac"}
RECORDERS |= {"a.mp3": "libmp3lame", "a.flac": "flac", "a.wav": "pcm_s24le"}


@pytest.mark.parametrize("name", RECORDERS)
def test_a_segment_is_that_part_of_the_whole(tmp_path, name):
    time = np.arange(6 * 48000) / 48000
    sweep = 0.3 * np.sin(2 * np.pi * (1 + time / 3) * time)
    path = saved_by_ffmpeg(tmp_path / name, RECORDERS[name], sweep[None])
    whole = audio.read(path, 48000)
    assert len(whole) / 48000 == pytest.approx(6, abs=0.05)
    assert measure(path).seekable
    for start, end in [(4, 5.5), (0, 1), (2.25, 3), (0.25, 2), (5, 6)]:
        part = audio.read(audio.Segment(path, start, end), 48000)
        np.testing.assert_allclose(
            part, whole[int(start * 48000) : int(end * 48000)], atol=0.08 if "webm" in name else 0.02
        )


@pytest.mark.parametrize("name", ["a.m4a", "a.webm"])
@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
def test_a_cut_voice_memo_is_refused(tmp_path, name, options):
    content = saved_by_ffmpeg(tmp_path / name, RECORDERS[name], tone(3, 48000)[None], **options).read_bytes()
    with pytest.raises(AudioError, match="truncated"):
        audio.seconds(content[: len(content) * 2 // 3])


def test_no_format_warns(tmp_path):
    """In a new process, because pytest replaces the filters of this one."""
    paths = [saved_by_ffmpeg(tmp_path / name, codec, tone(1, 48000)[None]) for name, codec in RECORDERS.items()]
    program = "import sys; from asc_dist import audio; [audio.read(open(p, 'rb').read(), 8000) for p in sys.argv[1:]]"
    command = [sys.executable, "-W", "error::UserWarning", "-W", "error::DeprecationWarning", "-c", program, *paths]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize("format", ["WAV", "FLAC", "AIFF"])
def test_tags_in_any_encoding(format):
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", RATE, 1, format=format) as sound:
        sound.title = "Station"
        sound.write(tone())
    content = file.getvalue().replace(b"Station", "Вокзал!".encode("cp1251"))
    assert content != file.getvalue()
    np.testing.assert_allclose(audio.read(content, RATE), tone(), atol=1e-4)


def test_eight_planar_channels(tmp_path):
    path = saved_by_ffmpeg(tmp_path / "a.wv", "wavpack", np.tile(tone(1, 48000), (8, 1)))
    np.testing.assert_allclose(audio.read(path, 48000), tone(1, 48000), atol=0.01)


def test_a_header_that_counts_itself_is_no_cut():
    content = encode(tone())
    assert audio.seconds(content[:40] + len(content).to_bytes(4, "little") + content[44:]) == 1


def test_channels_in_opposite_phase_do_not_cancel():
    content = encode(np.c_[tone(4), -tone(4)], subtype="FLOAT")
    np.testing.assert_allclose(audio.read(content, RATE), tone(4), atol=1e-6)


def test_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[encode(tone(), format="FLAC")]).start()
    assert audio.seconds(tmp_path / "pipe") == 1


def test_samples_have_one_digest_in_every_lossless_container():
    samples = (np.c_[tone(2), tone(2)[::-1]] * 32767).astype(np.int16)
    kinds = [("WAV", "PCM_16"), ("WAV", "PCM_24"), ("FLAC", "PCM_16"), ("AIFF", "PCM_16"), ("CAF", "ALAC_16")]
    files = [encode(samples, format=kind, subtype=subtype) for kind, subtype in kinds]
    assert len({measure(file).samples_digest for file in [*files, encode(samples / 32768, subtype="FLOAT")]}) == 1
    assert measure(encode(samples[1:])).samples_digest != measure(files[0]).samples_digest


@pytest.mark.parametrize("frames", [30, 5000, 80_000])
def test_a_vorbis_file_of_one_page_has_all_its_samples(frames):
    content = encode(np.r_[np.zeros(frames - 30), tone()[:30]], 16000, "OGG")
    np.testing.assert_allclose(audio.read(content, 16000), soundfile.read(io.BytesIO(content))[0], atol=1e-5)


def test_a_segment_does_not_depend_on_those_read_before(tmp_path):
    path = saved_by_ffmpeg(tmp_path / "a.m4a", "aac", np.random.default_rng(0).uniform(-0.3, 0.3, (1, 3 * 48000)))
    first, _, again = (audio.read(audio.Segment(path, start, start + 1), 48000) for start in (1, 2, 1))
    assert np.array_equal(first, again)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT"])
@pytest.mark.parametrize("channels", [1, 2])
def test_big_endian_wav_gives_the_same_samples(subtype, channels):
    big, little = (encode(np.c_[(tone(),) * channels], subtype=subtype, endian=order) for order in ("BIG", "LITTLE"))
    assert np.array_equal(audio.read(big, RATE), audio.read(little, RATE))


def test_aiff_that_was_written_to_a_pipe_is_read():
    file = io.BytesIO()
    soundfile.write(file, tone(), RATE, format="AIFF")
    piped = bytearray(whole := file.getvalue())
    for at in (4, whole.index(b"COMM") + 10, whole.index(b"SSND") + 4):
        piped[at : at + 4] = bytes(4)
    assert np.array_equal(audio.read(bytes(piped), RATE), audio.read(whole, RATE))


def test_audio_is_found_whatever_its_extension(tmp_path):
    (tmp_path / "copy/recordings").mkdir(parents=True)
    for name in ("memo", "x.rec", f"copy/recordings/{'a' * 32}"):
        (tmp_path / name).write_bytes(encode(tone()))
    (tmp_path / "LICENSE").write_text("RIFF is a format")
    assert [path.name for path in audio.find(tmp_path)] == ["memo", "x.rec"]


def test_a_wav_file_past_4_gb_is_read_to_its_end(tmp_path):
    soundfile.write(path := tmp_path / "day.wav", np.zeros(8000), 8000, "PCM_16")
    os.truncate(path, path.stat().st_size + 2**32)  # a hole, which takes no room
    with path.open("rb") as file:
        assert stated_seconds(file) == pytest.approx(1 + 2**32 / 16000)
