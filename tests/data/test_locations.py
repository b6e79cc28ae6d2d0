import csv
import random
import re
import shutil
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asc_dist.cli.show import data as summary
from asc_dist.data.clip import Clip
from asc_dist.data.folds import make_folds
from asc_dist.data.giveaways import giveaways
from asc_dist.data.locations import infer
from asc_dist.data.prepare import prepare
from asc_dist.data.seen import has_seen, hashes_of_audio, seen_hashes_of
from asc_dist.data.sources.entries import Entry, on_disk
from asc_dist.errors import UserError

BLOB = on_disk(Path("nowhere"))
CLASSES = ["dog", "street_music", "rain"]
PEOPLE = ["ana", "bob", "chen", "dara", "eli", "femi", "gus", "hana", "ivo", "jun", "kai", "lena"]
SITES = ["Site A", "Site B", "site_L", "Site-R", "Plot II", "Plot III", "Site North", "Room A", "Room B", "Harbour"]
# c: the class; r: the recording, counted within its class; g: the same, counted throughout; k: the slice; n: the file
RECORDINGS = ["rec{r}", "b{g:03}", "{g}", "{r}", "{hash}", "{person}", "site_{g}", "Hyde Park {g}", "2023{g:04}_0630"]
SLICES = ["{k}", "{k:03}", "slice{k}", "part_{k}", "{start}_{end}", "{start}", "{start}.0-{end}.0", "{letter}"]
LAYOUTS = ["{c}/{R}/{S}", "{c}/{R}_{S}", "{c}/{c}_{R}_{S}", "{c}/{R}-{c}-{S}", "{c}/audio/{R}/{n}", "{c}/{R}/{R} {S}"]
LAYOUTS += ["{c}/clip_{R}_{S}", "{c}/mic{mic}/{R}_{S}"]
VARIANTS = ["original", "noise", "gain3dB", "clip", "pitch_shift", "aug2", "snr5", "copy", "reverb", "speed0.9"]
PREFIXES = ["", "muffled_", "Copy of ", "aug_0_", "aug_aug_", "my_echo_", "mp3 ", "noisy-", "old_", "v2_"]


def files(pattern, recordings=10, slices=6):
    """Each file's entry, with its true recording."""
    for number, c in enumerate(CLASSES):
        for r in range(recordings):
            g = number * recordings + r
            for k in range(slices):
                words = {"start": 10 * k, "end": 10 * k + 10, "letter": "abcdefghij"[k], "person": PEOPLE[r]}
                words |= {"hash": f"{random.Random(g).getrandbits(32):08x}", "n": g * slices + k, "mic": k % 2}
                words |= {
                    "variant": VARIANTS[k],
                    "prefix": PREFIXES[k],
                    "side": "LR"[k % 2],
                    "half": k // 2,
                    "day": 20230501 + g,
                }
                words |= {"unix": 1683000000 + 900000 * g + 60 * k, "town": chr(0x6771 + g) + "京"}
                words |= {"date": date(2023, 12, 1) + timedelta(3 * g), "site": SITES[r % len(SITES)]}
                words |= {"unique": f"{random.Random(words['n']).getrandbits(32):08x}"}
                yield Entry(pattern.format(c=c, r=r, g=g, k=k, **words) + ".wav", BLOB, "", (c,)), g


@pytest.mark.parametrize("seed", range(80))
def test_meaningless_labels_score_no_better_than_chance(seed):
    """The model remembers each recording's label, which is the most that meaningless labels allow."""
    draw = random.Random(seed)
    pattern = draw.choice(LAYOUTS).replace("{R}", draw.choice(RECORDINGS)).replace("{S}", draw.choice(SLICES))
    entries, truth = zip(*files(pattern, draw.randint(5, 12), draw.randint(3, 10)))
    found = infer(entries)
    clips = [
        Clip(e.filename, e.labels, found.get(e.filename, e.filename), None, None, None, 1, e.filename) for e in entries
    ]
    right = Counter()
    for fold in make_folds(clips):
        known = {truth[i]: clips[i].label for i in fold.train}
        right.update(known.get(truth[i], CLASSES[0]) == clips[i].label for i in fold.test)
    assert right[True] / right.total() == pytest.approx(1 / 3), pattern


@pytest.mark.parametrize(
    "pattern",
    [
        "{c}/slice{k}_rec{g}",
        "{c}/{n:04}_b{g:03}",
        "{c}/{k}_rec{g}",
        "{c}/rec{g}slice{k}",
        "{c}/{g}.{k}",
        "{c}/rec{g}{letter}",
        "{c}/1-{g}0{g}71-{letter}-0",
        "{c}/{hash}_nohash_{k}",
        "{c}/{variant}_{g:03}",
        "{c}/{prefix}{c}_{g:03}",
        "{c}/{prefix}{g}",
        "{c}/{prefix}{hash}",
        "{c}/{side}_take{g}_{k}",
        "{c}/{day}T10{k:02}00",
        "{c}/rec{day}10{k:02}00",
        "{c}/{unix}",
        "{c}/{unix:X}",
        "{c}/{town}{k}",
        "{c}/{unique}_{town}",
        "{c}/1{g:02}a0{k}Fa",
        "{c}/{date}_{k}",
        "{c}/{date}T1{k}-00-00Z",
        "{c}/TASCAM_{g:04}S{k}",
    ],
)
def test_each_recording_is_one_location(pattern):
    entries, truth = zip(*files(pattern))
    found = infer(entries)
    assert len({(found[entry.filename], g) for entry, g in zip(entries, truth)}) == len(set(found.values())) == 30


@pytest.mark.parametrize("pattern", ["{c}/{c}_{person}_{k}", "{c}/{person}{k}", "{c}/{person}/{n}", "{c}/{n}_{person}"])
def test_a_speaker_is_one_location_across_classes(pattern):
    assert set(infer([entry for entry, _ in files(pattern)]).values()) == set(PEOPLE[:10])


@pytest.mark.parametrize(
    "pattern", ["{c}/sentence{k}_speaker{r}", "{c}/{letter}ee_spk_{r}", "{c}/03-0{mic}-0{half}-01-{r:02}"]
)
def test_the_person_wins_wherever_the_name_has_it(pattern):
    entries, truth = zip(*files(pattern, slices=4))
    found = infer(entries)
    assert len({(found[e.filename], g % 10) for e, g in zip(entries, truth)}) == len(set(found.values())) == 10


@pytest.mark.parametrize(("pattern", "sites"), [("{c}/{site}_{k}", 10), ("{c}/{day}_{site}", 2), ("{c}/{site}/{k}", 3)])
def test_each_named_site_is_one_location(pattern, sites):
    entries, truth = zip(*files(pattern, sites))
    found = infer(entries)
    assert len({(found[e.filename], g % sites) for e, g in zip(entries, truth)}) == len(set(found.values())) == sites


def test_a_site_that_a_whole_class_shares():
    entries = [Entry(f"{c}/Site {site}_{k}.wav", BLOB, "", (c,)) for c, site in zip(CLASSES, "ABC") for k in range(3)]
    assert Counter(infer(entries).values()) == {"site a": 3, "site b": 3, "site c": 3}


def test_a_numbered_file_elsewhere_is_no_original():
    entries = [entry for entry, g in files("{c}/{person}_{k}") if g % 2] + [e for e, _ in files("{c}/rec{g}/{k}")]
    found = infer(entries)
    assert found["dog/bob_0.wav"] == found["dog/bob_1.wav"]


def save_chords(folder, heard, people, separator):
    """Two classes of PERSON_NUMBER.wav, whose sound follows the first field, the second or both."""

    def chord(*seed):
        hertz = np.random.default_rng(seed).uniform(100, 7000, (5, 1))
        return 0.05 * np.sin(2 * np.pi * hertz * np.arange(2000) / 16000).sum(0)

    for c, a, b in np.ndindex(2, people, 6):
        sound = chord(0, c, a) * (heard != "second") + chord(1, c, b) * (heard != "first")
        (path := folder / f"c{c}/{PEOPLE[a]}{separator}{b}.wav").parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, sound + np.random.default_rng([c, a, b]).normal(0, 0.002, 2000), 16000)


@pytest.mark.parametrize("heard", ["first", "both"])
def test_a_few_folders_whose_files_are_numbered_alike(tmp_path, heard, capsys):
    def locations(pattern=None):
        copy = prepare(tmp_path / "in", tmp_path / "copy", class_level=1, location_pattern=pattern)
        return {clip.location for clip in copy.clips}

    save_chords(tmp_path / "in", heard, 3, "/")
    assert locations() == (set(PEOPLE[:3]) if heard == "first" else set("012345"))
    assert locations(re.findall("add --location-pattern '(.*)'", capsys.readouterr().err)[0]) == set(PEOPLE[:3])


@pytest.mark.parametrize("heard", ["first", "second", "both"])
def test_the_sound_chooses_between_fields_that_cross(tmp_path, heard):
    save_chords(tmp_path / "in", heard, 5, "_")

    def locations(pattern=None):
        return {clip.location for clip in prepare(tmp_path / "in", tmp_path / "copy", location_pattern=pattern).clips}

    if heard == "both":
        with pytest.raises(UserError) as refusal:
            locations()
        patterns = re.findall("--location-pattern '(.*)'", str(refusal.value))
        assert list(map(locations, patterns)) == [set("012345"), set(PEOPLE[:5])]
    else:
        assert locations() == (set(PEOPLE[:5]) if heard == "first" else set("012345"))


@pytest.mark.parametrize(
    "name",
    [
        "{c}_{r:03}",
        "{g}",
        "{r}",
        "{c}{r}",
        "clip{r}",
        "ZOOM{r:04}",
        "New Recording {r}",
        "{hash}",
        "take {r}",
        "s_{r}_16k",
        "audio/{r}",
        "{c} ({r})",
    ],
)
def test_plainly_numbered_files_stay_apart(name):
    assert infer([entry for entry, _ in files("{c}/" + name, slices=1)]) == {}


def test_inferred_locations_are_shown_and_a_pattern_overrides_them(tmp_path, wav, capsys):
    for entry, _ in files("{c}/b{g}_{person}_{k}", 4, 2):
        wav(entry.filename, tmp_path / "in")

    def locations(pattern):
        copy = prepare(tmp_path / "in", tmp_path / "copy", location_pattern=pattern)
        return {clip.location for clip in copy.clips if clip.has_location}

    assert len(locations(None)) == 12
    assert "b0: dog/b0_ana_0.wav, dog/b0_ana_1.wav" in capsys.readouterr().err
    assert locations(r"_([a-z]+)_\d") == set(PEOPLE[:4])
    assert locations(None) == set(PEOPLE[:4])  # the copy keeps the correction
    assert locations("") == set()
    for pattern, message in [("(", "not a regular expression"), ("_(ana)_", "finds no location in dog/b1_bob_0")]:
        with pytest.raises(UserError, match=message):
            locations(pattern)


def test_real_scenes_in_class_folders_get_their_tables_locations(real_data):
    rows = list(csv.DictReader((real_data / "tut2017/labels.csv").read_text().splitlines()))
    names = [row["filename"].replace("audio", row["label"].replace("/", "_")) for row in rows]
    found = infer([Entry(name, BLOB, "", (name.split("/")[0],)) for name in names])
    assert [found.get(name) for name in names] == [row["location"] for row in rows]


def test_audio_is_recognised_in_another_container_and_a_location_in_another_case(tmp_path, wav):
    for name in "abc":
        wav(f"{name}.wav", tmp_path)
    soundfile.write(tmp_path / "a.flac", *soundfile.read(tmp_path / "a.wav", dtype="int16"))
    (tmp_path / "t.csv").write_text("file,location\na.wav,McKay Park\na.flac,x\nb.wav,mckay park\nc.wav,y")
    first, *others = prepare(tmp_path / "t.csv", tmp_path / "copy", exact_names=True).clips
    hashes = seen_hashes_of([first])
    assert [has_seen(hashes, clip) for clip in others] == [True, True, False]
    assert [bool(hashes & hashes_of_audio(tmp_path / name)) for name in ("a.flac", "b.wav")] == [True, False]


@pytest.mark.parametrize("cue", ["device", "sample rate", "length", "loudness", None])
def test_a_class_that_something_else_gives_away_is_named(cue):
    draw = np.random.default_rng(0)

    def clip(label):
        odd = {cue: label == "b"}.get
        device = "phone" if odd("device") else str(draw.integers(2))
        seconds, level = draw.uniform(2, 5) + 5 * odd("length", 0), draw.normal(-40, 3) + 25 * odd("loudness", 0)
        return Clip("", (label,), "", device, None, None, seconds, "", 16000 if odd("sample rate") else 44100, level)

    assert giveaways([clip(label) for label in "abc" * 20]) == ({cue: ["b"]} if cue else {})


def test_the_summary_lists_sample_rates(tmp_path, wav, capsys):
    for i in range(5):
        wav(f"a/{i}.wav", tmp_path / "in")
    shutil.copytree(tmp_path / "in/a", tmp_path / "in/b")
    for i, path in enumerate((tmp_path / "in/b").iterdir()):
        soundfile.write(path, np.random.default_rng(i).uniform(-0.5, 0.5, 800), 16000)
    summary.show(prepare(tmp_path / "in", tmp_path / "copy"))
    shown = capsys.readouterr().out
    assert "Sample rates in Hz: 8000 (5), 16000 (5)" in shown and "The sample rate alone gives away a, b" in shown
