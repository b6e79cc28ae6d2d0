"""The synthetic inputs, and the ways to time a process on them."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import soundfile
import torch

from asc_dist.runs.folder import Run, read_metrics

ASC_DIST = [sys.executable, "-m", "asc_dist"]
CUDA = torch.cuda.is_available()
RATE, SECONDS, CLASSES = 44_100, 10, 10
# Two folds, so half of them train. On a GPU an epoch must be long enough to time.
CLIPS = 1920 if CUDA else 260
WARM_STEPS, TIMED_CLIPS = (40, 14_400) if CUDA else (2, 120)
TIMED_SECONDS = 0 if CUDA else 5  # or a small network would be judged by a fifth of a second
SHORT_RUNS = 5
RELEASED = "dfa2bcb"
Word = str | int | float | Path


class Result(NamedTuple):
    value: float
    peak_bytes: int
    note: str = ""


def watch(command: Sequence[Word], enough: Callable[[], bool] = lambda: False, **variables: str) -> tuple[str, int]:
    """Run until it ends or has done `enough`. Returns its output and the most private memory of all its processes."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=errors, env=os.environ | variables)
        peak = 0
        try:
            while process.poll() is None and not enough():
                with suppress(psutil.NoSuchProcess):
                    sizes = [each.memory_info() for each in (process, *process.children(recursive=True))]
                    peak = max(peak, sum(size.rss - getattr(size, "shared", 0) for size in sizes))
                time.sleep(0.1)
        finally:
            if (status := process.poll()) is None:
                for each in (*process.children(recursive=True), process):
                    each.kill()
                process.wait()
        output.seek(0), errors.seek(0)
        if status:
            raise RuntimeError(f"{command} failed:\n{errors.read()[-3000:]}")
        return output.read(), peak


def reported(command: Sequence[Word], **variables: str) -> Result:
    """Of a program that times itself and prints JSON last."""
    output, peak = watch(command, **variables)
    figures = json.loads(output.splitlines()[-1])
    return Result(figures.get("clips_per_second") or figures["value"], peak, figures.get("note", ""))


def task(name: str, *arguments: Word, **variables: str) -> Result:
    return reported([sys.executable, "-m", "benchmarks.speed.tasks", name, *arguments], **variables)


def elapsed(command: Sequence[Word]) -> Result:
    """Of a whole command, too short to watch and time at once, or to time only once."""
    run = partial(subprocess.run, list(map(str, command)), check=True, capture_output=True)
    return Result(statistics.median(timeit.repeat(run, number=1, repeat=SHORT_RUNS)), watch(command)[1])


def timed(command: Sequence[Word], **variables: str) -> Result:
    """Of a whole command that takes many seconds."""
    start = time.perf_counter()
    peak = watch(command, **variables)[1]
    return Result(time.perf_counter() - start, peak)


def changed(module: str, assignment: str) -> list[str]:
    """The asc-dist command with one of a module's names replaced, to see what a method is worth."""
    return [sys.executable, "-c", f"import {module}, asc_dist.cli; {module}.{assignment}; asc_dist.cli.main()"]


def flags(settings: Sequence[str]) -> list[str]:
    return [word for setting in settings for word in ("--set", setting)]


@dataclass
class Bench:
    work: Path
    yardstick: Path | None
    autrainer: Path | None
    scenes: Path | None  # a table of real clips: filename, label, location and fold

    @cached_property
    def data(self) -> Path:
        """Noise, in clips of DCASE's length and format. The files are in `audio`, beside the copy."""
        if not (table := self.work / "labels.csv").exists():
            (self.work / "audio").mkdir(parents=True, exist_ok=True)
            random, rows = np.random.default_rng(0), ["filename,label,location,fold"]
            for clip in range(CLIPS):
                noise = random.integers(-(2**28), 2**28, RATE * SECONDS, np.int32)
                soundfile.write(self.work / f"audio/{clip}.wav", noise, RATE, "PCM_24")
                rows.append(f"audio/{clip}.wav,class{clip // 2 % CLASSES},{clip},{1 + clip % 2}")
            table.write_text("\n".join(rows))
        watch([*ASC_DIST, "prepare", table, "--to", self.work / "copy"])
        return self.work / "copy"

    def finished(self, recipe: str, *settings: str) -> Path:
        """Fold 1, after one epoch."""
        run = self.work / "runs" / recipe
        watch([*ASC_DIST, "train", recipe, "--data", self.data, "--out", run, *flags(["train.epochs=1", *settings])])
        return run / "fold1"

    def whole_cv(self, recipe: str, *, released: bool = False) -> Result:
        """From a fresh data copy, with nothing cached or compiled."""
        with tempfile.TemporaryDirectory(dir=self.work) as name:
            folder, variables = Path(name), {"TORCHINDUCTOR_CACHE_DIR": f"{name}/compiled"}
            if released:
                subprocess.run(["git", "archive", RELEASED, "--prefix=code/", "-o", folder / "code.zip"], check=True)
                shutil.unpack_archive(folder / "code.zip", folder)
                variables |= {"PYTHONPATH": f"{name}/code", "PYTHONSAFEPATH": "1"}
            watch([*ASC_DIST, "prepare", str(self.scenes), "--to", folder / "data"], **variables)
            result = timed([*ASC_DIST, "cv", recipe, "--data", folder / "data", "--out", folder / "run"], **variables)
            return result._replace(note=f"accuracy {read_metrics(folder / 'run/ensemble')['accuracy']:.1%}")

    def training(
        self, recipe: str, settings: Sequence[str] = (), processes: int = 1, program: Sequence[str] = ASC_DIST
    ) -> Result:
        """Start `asc-dist train` on the recipe's whole schedule, and read the speed from its log."""
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            fold = Run(Path(folder)).fold(1)

            def warm() -> list[dict[str, float]]:
                log = fold.log()
                return [line for before, line in pairwise(log) if before["step"] >= WARM_STEPS]

            def enough() -> bool:
                if not (lines := warm()):
                    return False
                steps, seconds = (lines[-1][key] - lines[0][key] for key in ("step", "time"))
                return steps * fold.recipe().train.batch_size >= TIMED_CLIPS and seconds >= TIMED_SECONDS

            command = [*program, "train", recipe, "--data", self.data, "--out", folder, "--processes", processes]
            _, peak = watch([*command, *flags(settings)], enough)
            return Result(statistics.median(line["clips_per_second"] for line in warm()), peak)
