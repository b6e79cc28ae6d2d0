"""Whole `predict` commands against onnxruntime on our own export."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from asc_dist.inference.onnx_file import INPUT, session_of
from benchmarks.speed.bench import ASC_DIST, RATE, SECONDS, Bench, Result, changed, elapsed, timed, watch
from benchmarks.speed.rows import OURS, Row

FILES, HOURS, TIMED_RUNS = 600, (1, 24), 200
# The few lines that the manual gives, with one session for all files. It imports nothing of ours.
ONNXRUNTIME = """
import json, os, pathlib, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime, soundfile
session = onnxruntime.InferenceSession(sys.argv[1])
classes, audio = json.loads(session.get_modelmeta().custom_metadata_map["classes"]), pathlib.Path(sys.argv[2])
for file in sorted(audio.iterdir()) if audio.is_dir() else [audio]:
    samples, _ = soundfile.read(file, dtype="float32", always_2d=True)
    print(file, classes[session.run(None, {"waveform": samples.mean(1)[None]})[0].argmax()])
"""


def predict(bench: Bench) -> Iterator[Row]:
    fold, exported, folder = bench.finished("lcnn"), bench.work / "lcnn.onnx", bench.work / "predict"
    watch([*ASC_DIST, "export", fold, "--to", exported])
    sources = sorted((bench.data.parent / "audio").iterdir())
    folder.mkdir(exist_ok=True)
    for number in range(FILES):
        if not (file := folder / f"{number}.wav").exists():
            file.hardlink_to(sources[number % len(sources)])

    def contenders(
        timer: Callable[..., Result], audio: Path, models: dict[str, Path]
    ) -> dict[str, Callable[[], Result]]:
        ours = {name: partial(timer, [*ASC_DIST, "predict", model, audio]) for name, model in models.items()}
        return ours | {"onnxruntime": partial(timer, [sys.executable, "-c", ONNXRUNTIME, exported, audio])}

    many = contenders(timed, folder, {OURS: fold, "asc-dist, from the ONNX file": exported})
    yield Row(f"`predict`, {FILES} WAV files, one LCNN", "s", many, 1)
    one = contenders(elapsed, sources[0], {OURS: exported, "asc-dist, from the fold": fold})
    yield Row("`predict`, one file, from an ONNX file", "s", one)


def int8(bench: Bench) -> Iterator[Row]:
    """From samples to probabilities, a clip at a time."""
    fold, file = bench.finished("tiny"), bench.work / "tiny.onnx"
    lenient = changed("asc_dist.inference.quantise", "MOST_LOSS = 1")  # on noise, accuracy moves by chance
    watch([*lenient, "export", fold, "--int8", "--to", file])
    wave = {INPUT: soundfile.read(bench.work / "audio/0.wav", dtype="float32")[0][None]}

    def speed() -> Result:
        session = session_of(file, 1)
        session.run(None, wave)
        start = time.perf_counter()
        for _ in range(TIMED_RUNS):
            session.run(None, wave)
        return Result(TIMED_RUNS * SECONDS / (time.perf_counter() - start), 0, f"{file.stat().st_size / 1e3:.0f} kB")

    yield Row("`tiny` in int8, with its front end, on one thread", "× real time", {OURS: speed})


def timeline(bench: Bench) -> Iterator[Row]:
    """Its point is the memory, which must not grow with the length."""
    fold, noise = bench.finished("fast"), np.random.default_rng(0).integers(-8, 8, 60 * RATE, np.int16) * 256
    for hours in HOURS:
        if not (path := bench.work / f"{hours}h.flac").exists():
            with soundfile.SoundFile(path, "w", RATE, 1, "PCM_S8") as file:
                for _ in range(round(60 * hours)):
                    file.write(noise)
        command = partial(timed, [*ASC_DIST, "predict", fold, path, "--timeline"])
        yield Row(f"`predict --timeline`, {hours} h, one fold of `fast`", "s", {OURS: command}, 1)
