"""Synthetic scenes in DCASE's layout, for the demo. They imitate the task's structure, not its sound.

A scene is a mix of sources. Each location varies that mix, each moment draws the sources anew, and several devices
record the same moment. So, as in the real data, related scenes overlap and a split by file would leak.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from numpy.random import Generator, default_rng

from asc_dist.data.sources.dcase import EVALUATE, META, TEST, TRAIN
from asc_dist.system.files import write_bytes

RATE, SECONDS = 16_000, 2
TIME = np.arange(RATE * SECONDS) / RATE
HERTZ = np.fft.rfftfreq(len(TIME), 1 / RATE).clip(20)
CITIES = ["barcelona", "helsinki", "lisbon", "london", "lyon", "milan", "paris", "prague", "stockholm", "vienna"]
# Device a is the reference. As in DCASE2020, s4 to s6 are in the test list alone.
REAL, SEEN, UNSEEN = ["b", "c"], ["s1", "s2", "s3"], ["s4", "s5", "s6"]
DEVICES = ["a", *REAL, *SEEN, *UNSEEN]
SCENES = {  # each source's level in dB
    "airport": {"voices": -2, "chime": 0, "hiss": -6},
    "bus": {"rumble": 0, "engine": 2, "voices": -14},
    "metro": {"rumble": 0, "whine": -4, "clatter": -4, "hiss": -4},
    "metro_station": {"rumble": -6, "chime": -6, "steps": -6, "whine": -12},
    "park": {"birds": -2, "hiss": -10, "traffic": -12},
    "public_square": {"birds": -10, "voices": -4, "traffic": -6},
    "shopping_mall": {"voices": 0, "steps": -14, "hiss": -8},
    "street_pedestrian": {"steps": 0, "voices": -6, "traffic": -10},
    "street_traffic": {"traffic": 2, "engine": -8, "rumble": -6},
    "tram": {"rumble": 0, "whine": -10, "clatter": 0, "engine": -10},
}
ABSENT_DB, LOCATION_DB, MOMENT_DB = -24, 5.5, 2.0
Row = dict[str, str]


def _filtered(wave: np.ndarray, gain: np.ndarray) -> np.ndarray:
    return np.fft.irfft(np.fft.rfft(wave) * gain)


def _band(random: Generator, centre: float, octaves: float) -> np.ndarray:
    return _filtered(random.normal(size=len(TIME)), np.exp(-0.5 * (np.log2(HERTZ / centre) / octaves) ** 2))


def _tone(hertz: np.ndarray, harmonics: int = 1) -> np.ndarray:
    phase = (2 * np.pi * np.cumsum(hertz) / RATE).astype(np.float32)
    return np.sum([np.sin(k * phase) / k for k in range(1, harmonics + 1)], 0)


def _cycle(random: Generator, per_second: float) -> np.ndarray:
    """Rises from 0 to 1, again and again."""
    return (TIME * per_second * random.uniform(0.8, 1.25) + random.random()) % 1


def _swell(random: Generator, per_second: float) -> np.ndarray:
    return np.sin(np.pi * _cycle(random, per_second)) ** 2


def _birds(random: Generator, pitch: float) -> np.ndarray:
    call = _cycle(random, 3)
    return _tone(3200 * pitch * (1 + call)) * np.sin(np.pi * np.minimum(2.5 * call, 1))


def _voice(random: Generator, pitch: float) -> np.ndarray:
    return _tone(random.uniform(200, 330) * pitch * (1 + 0.3 * _swell(random, 1.5)), 6) * _swell(random, 3.5) ** 2


# Each takes the location's pitch, a factor near 1.
SOURCES: dict[str, Callable[[Generator, float], np.ndarray]] = {
    "birds": _birds,
    "chime": lambda random, pitch: _tone(np.full(len(TIME), 1100 * pitch), 2) * np.exp(-4 * _cycle(random, 1.5)),
    "clatter": lambda random, pitch: _band(random, 500 * pitch, 0.8) * np.exp(-8 * _cycle(random, 6)),
    "engine": lambda random, pitch: _tone(130 * pitch * (1 + 0.1 * _swell(random, 0.3)), 5),
    "hiss": lambda random, pitch: _band(random, 3000 * pitch, 1.5),
    "rumble": lambda random, pitch: _band(random, 90 * pitch, 1.2),
    "steps": lambda random, pitch: _band(random, 1800 * pitch, 1.2) * np.exp(-20 * _cycle(random, 2)),
    "traffic": lambda random, pitch: _band(random, 800 * pitch, 1.0) * (0.3 + _swell(random, 0.5)),
    "voices": lambda random, pitch: _voice(random, pitch) + _voice(random, pitch),
    "whine": lambda random, pitch: _tone(2100 * pitch * (1 + 0.15 * _swell(random, 0.2))),
}


def _colour(random: Generator, decibels: float) -> np.ndarray:
    """A smooth random frequency response."""
    return 10 ** (np.interp(np.log2(HERTZ), np.arange(5, 14), random.normal(0, decibels, 9)) / 20)


def _moments(random: Generator, scene: str, count: int) -> list[np.ndarray]:
    """What is heard at one new location."""
    levels = {name: SCENES[scene].get(name, ABSENT_DB) + random.normal(0, LOCATION_DB) for name in SOURCES}
    pitches, room = 2 ** random.normal(0, 0.15, len(SOURCES)), _colour(random, 2)
    moments = []
    for _ in range(count):
        mix = 0.1 * _filtered(random.normal(size=len(TIME)), 30 / np.sqrt(HERTZ))
        for (name, source), pitch in zip(SOURCES.items(), pitches):
            wave = source(random, pitch)
            mix += wave / wave.std() * 10 ** ((levels[name] + random.normal(0, MOMENT_DB)) / 20)
        moments.append(_filtered(mix, room))
    return moments


def _record(random: Generator, moment: np.ndarray, device: str) -> np.ndarray:
    decibels = 0 if device == "a" else 3 if device in REAL else 5 if device in SEEN else 7
    wave = _filtered(moment, _colour(default_rng(DEVICES.index(device)), decibels))
    return np.tanh(0.05 * wave / wave.std() + random.normal(0, 0.0002 * (1 + decibels), len(wave)))


def synthesise(folder: Path, train_locations: int = 9, test_locations: int = 4, seed: int = 0) -> None:
    """Write audio/, evaluation_setup/ and, last, meta.csv. The counts are for each scene."""
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    locations = train_locations + test_locations
    train: list[Row] = []
    test: list[Row] = []
    for number, (scene, place) in enumerate((scene, place) for scene in SCENES for place in range(locations)):
        random, tested = default_rng([seed, number]), place >= train_locations
        location = f"{CITIES[number % len(CITIES)]}-{number}"
        real, seen, unseen = (group[place % len(group)] for group in (REAL, SEEN, UNSEEN))
        takes = [["a", seen, unseen], [real, UNSEEN[(place + 1) % 3]]] if tested else [["a", real], ["a", seen]]
        for segment, (moment, devices) in enumerate(zip(_moments(random, scene, len(takes)), takes)):
            for device in devices:
                name = f"audio/{scene}-{location}-{segment}-{device}.wav"
                soundfile.write(folder / name, _record(random, moment, device), RATE)
                row = {"filename": name, "scene_label": scene, "identifier": location, "source_label": device}
                (test if tested else train).append(row)
    _write_table(folder / TRAIN, train, 2)
    _write_table(folder / EVALUATE, test, 2)
    _write_table(folder / TEST, test, 1)
    _write_table(folder / META, train + test, 4)


def _write_table(path: Path, rows: list[Row], columns: int) -> None:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    write_bytes(path, "".join("\t".join(line[:columns]) + "\n" for line in lines).encode())
