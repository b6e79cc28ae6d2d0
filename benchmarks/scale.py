"""A rehearsal at DCASE's size, and at a tenth of it: the real tables with stand-in audio.

python -m benchmarks.scale FOLDER_WITH_META_CSV --work SCRATCH
python -m benchmarks.scale --long --work SCRATCH

The stand-ins are 10 s, 24-bit WAV files, silent after their first moment and sparse on disk. The copy takes 31 GB.
--long prepares 10 and 100 hours of annotated one-hour recordings (16 kHz, 16 bits) instead, in a copy of 12 GB.
"""

import argparse
import os
import struct
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from asc_dist.data.sources.dcase import EVALUATE, META, TEST, TRAIN
from asc_dist.runs.folder import Run
from benchmarks.speed.bench import ASC_DIST, RATE, SECONDS, Word, watch

CACHE = """
import pathlib, sys
from asc_dist.data.copy import Copy
from asc_dist.engine.cache import spectrograms
from asc_dist.recipe.load import load
from asc_dist.system.allocator import keeping_freed_memory
with keeping_freed_memory():
    spectrograms(Copy(pathlib.Path(sys.argv[1])), load("lcnn").features)
"""


def stand_in(path: Path, seconds: int, rate: int, width: int) -> None:
    size = width * rate * seconds
    fields = b"RIFF", 36 + size, b"WAVEfmt ", 16, 1, 1, rate, width * rate, width, 8 * width, b"data", size
    path.write_bytes(struct.pack("<4sI8sIHHIIHH4sI", *fields) + os.urandom(3000))
    os.truncate(path, 44 + size)


def stand_ins(tables: Path, folder: Path, one_in: int) -> int:
    """Keeps the clips of one location in `one_in`, and returns their number."""
    rows = [line.split("\t") for line in (tables / META).read_text().splitlines()[1:]]
    kept = {row[0] for row in rows if zlib.crc32(row[2].encode()) % one_in == 0}
    for name in (META, TRAIN, EVALUATE, TEST):
        header, *lines = (tables / name).read_text().splitlines()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join([header, *(line for line in lines if line.split("\t")[0] in kept)]))
    (folder / "audio").mkdir()
    for name in kept:
        stand_in(folder / name, SECONDS, RATE, 3)
    return len(kept)


def timed(command: Sequence[Word], enough: Callable[[], bool] = lambda: False) -> str:
    start = time.perf_counter()
    _, peak = watch(command, enough)
    return f"{time.perf_counter() - start:.0f} s, {peak / 1e9:.2f} GB"


def rehearse(tables: Path, work: Path, one_in: int) -> str:
    clips, data, fold = stand_ins(tables, work / "source", one_in), work / "copy", Run(work / "run").fold(1)
    prepared = timed([*ASC_DIST, "prepare", work / "source", "--to", data])
    train = [*ASC_DIST, "train", "lcnn", "--data", data, "--out", fold.run.path, "--set", "train.compile=false"]
    cached = timed([sys.executable, "-c", CACHE, data])
    return f"| {clips:,} | {prepared} | {cached} | {timed(train, lambda: bool(fold.log()))} |"


def prepare_long(work: Path, hours: int) -> str:
    (source := work / "source").mkdir()
    for hour in range(hours):
        stand_in(source / f"{hour}.wav", 3600, 16_000, 2)
        (source / f"{hour}.txt").write_text("".join(f"{120 * i}\t{120 * i + 120}\t{'ab'[i % 2]}\n" for i in range(30)))
    command = [*ASC_DIST, "prepare", source, "--to", work / "copy"]
    first = timed(command)
    (source / "0.txt").write_text("0\t3600\ta\n")
    return f"| {hours} | {first} | {timed(command)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("tables", type=Path, nargs="?")
    source.add_argument("--long", action="store_true")
    parser.add_argument("--work", type=Path, help="where the scratch folder goes")
    options = parser.parse_args()
    if options.long:
        print("| hours | `prepare` | again, with one recording relabelled |\n| --- | --- | --- |")
    else:
        print("| clips | `prepare` | feature cache | training, to its first log line |\n| --- | --- | --- | --- |")
    for one_in in (10, 1):
        with tempfile.TemporaryDirectory(dir=options.work) as scratch:
            work = Path(scratch)
            row = prepare_long(work, 100 // one_in) if options.long else rehearse(options.tables, work, one_in)
            print(row, flush=True)
