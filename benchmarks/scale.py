"""A rehearsal at DCASE's size, and at a tenth of it: the real tables with stand-in audio.

python -m benchmarks.scale FOLDER_WITH_META_CSV --work SCRATCH

The stand-ins are 10 s, 24-bit WAV files, silent after their first moment and sparse on disk. The copy takes 31 GB.
"""

import argparse
import os
import struct
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from asc_dist.data.sources.dcase import EVALUATE, META, TEST, TRAIN
from asc_dist.runs.folder import Run
from benchmarks.speed.bench import ASC_DIST, RATE, SECONDS, Word, watch


def stand_ins(tables: Path, folder: Path, one_in: int) -> int:
    """Keeps the clips of one location in `one_in`, and returns their number."""
    rows = [line.split("\t") for line in (tables / META).read_text().splitlines()[1:]]
    kept = {row[0] for row in rows if zlib.crc32(row[2].encode()) % one_in == 0}
    for name in (META, TRAIN, EVALUATE, TEST):
        header, *lines = (tables / name).read_text().splitlines()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join([header, *(line for line in lines if line.split("\t")[0] in kept)]))
    size = 3 * RATE * SECONDS
    fields = b"RIFF", 36 + size, b"WAVEfmt ", 16, 1, 1, RATE, 3 * RATE, 3, 24, b"data", size
    (folder / "audio").mkdir()
    for name in kept:
        (folder / name).write_bytes(struct.pack("<4sI8sIHHIIHH4sI", *fields) + os.urandom(3000))
        os.truncate(folder / name, 44 + size)
    return len(kept)


def timed(command: Sequence[Word], enough: Callable[[], bool] = lambda: False) -> str:
    start = time.perf_counter()
    _, peak = watch(command, enough)
    return f"{time.perf_counter() - start:.0f} s, {peak / 1e9:.2f} GB"


def rehearse(tables: Path, work: Path, one_in: int) -> str:
    clips, data, fold = stand_ins(tables, work / "source", one_in), work / "copy", Run(work / "run").fold(1)
    prepared = timed([*ASC_DIST, "prepare", work / "source", "--to", data])
    train = [*ASC_DIST, "train", "lcnn", "--data", data, "--out", fold.run.path, "--set", "train.compile=false"]
    cached = timed(train, lambda: any(data.glob("features/*.json")))
    return f"| {clips:,} | {prepared} | {cached} | {timed(train, lambda: bool(fold.log()))} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--work", type=Path, help="where the scratch folder goes")
    options = parser.parse_args()
    print("| clips | `prepare` | feature cache | training, to its first log line |\n| --- | --- | --- | --- |")
    for one_in in (10, 1):
        with tempfile.TemporaryDirectory(dir=options.work) as scratch:
            print(rehearse(options.tables, Path(scratch), one_in), flush=True)
