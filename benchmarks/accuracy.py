"""One row of docs/accuracy.md: a recipe's cross-validated accuracy, and what other levels and microphones cost it.

python -m benchmarks.accuracy probe --data data/tut2017 --out runs/probe --seeds 3 --gain -30 10 --microphones DIR

Run it again to continue. With --validation, fold 1's test clips are left out and the other folds are cross-validated.
"""

import argparse
import csv
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock
from scipy.signal import oaconvolve

import asc_dist
from asc_dist import audio
from asc_dist.data.copy import Copy
from asc_dist.inference.evaluate import score
from asc_dist.inference.recordings import Recording
from asc_dist.runs.folder import SCORES, Run
from asc_dist.scoring import metrics
from asc_dist.scoring.intervals import estimate
from asc_dist.scoring.scores import Scores

RATE = 44100
Change = Callable[[int, np.ndarray], np.ndarray]  # a clip's number and samples -> other samples


def without_fold(data: Copy, number: int, to: Path) -> Copy:
    to.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{to}.lock"), tempfile.TemporaryDirectory() as scratch:
        if (to / "copy.json").exists():
            return Copy(to)
        with (table := Path(scratch, "labels.csv")).open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["filename", "label", "location", "fold"])
            for clip in data.clips:
                if clip.fold and clip.fold != number:
                    Path(scratch, name := clip.digest + Path(clip.filename).suffix).write_bytes(
                        data.content(clip.digest)
                    )
                    writer.writerow([name, clip.label, clip.location, clip.fold - (clip.fold > number)])
        return asc_dist.prepare(table, to)


def at_gain(decibels: float, number: int, wave: np.ndarray) -> np.ndarray:
    """In floating point, so nothing clips or meets the noise of 16 bits."""
    return wave * 10 ** (decibels / 20)


def through(responses: list[np.ndarray], number: int, wave: np.ndarray) -> np.ndarray:
    """The clip as one of the microphones would have recorded it, at the same peak."""
    coloured = oaconvolve(wave, responses[np.random.default_rng(number).integers(len(responses))])[: len(wave)]
    return coloured * np.abs(wave).max() / np.abs(coloured).max()


def rescored(run: Run, data: Copy, change: Change) -> Scores:
    """The held-out clips again, each by the members that never trained on its location."""
    scores, numbers = Scores.read(run.ensemble / SCORES), {clip.filename: i for i, clip in enumerate(data.clips)}

    def changed(number: int) -> bytes:
        return Recording.of(change(number, audio.read(data.audio(number), RATE)), RATE).open()

    found = [Recording(clip.filename, partial(changed, numbers[clip.filename]), clip.seconds) for clip in scores.clips]
    rows = score(asc_dist.load(run.path), found, lambda i, member: not member.trained_on(scores.clips[i]), scores.clips)
    return replace(scores, probabilities=rows)


def accuracy(scores: Scores) -> float:
    return 100 * float(metrics.accuracy_outcomes(scores).per_seed()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--gain", type=float, nargs="*", default=[], metavar="DB")
    parser.add_argument("--microphones", type=Path, help="a folder of impulse responses")
    arguments = parser.parse_args()
    data = Copy(arguments.data)
    if arguments.validation:
        data = without_fold(data, 1, arguments.out.parent / f"{arguments.data.name}-validation")
    runs = asc_dist.cross_validate(
        arguments.recipe, data=data.path, out=arguments.out, overrides=arguments.set, seeds=arguments.seeds
    )
    seeds = [Scores.read(run.ensemble / SCORES) for run in runs]
    each = [metrics.accuracy_outcomes(scores) for scores in seeds]
    value, low, high = np.multiply(100, estimate(replace(each[0], values=np.concatenate([o.values for o in each]))))
    loss = np.mean([metrics.log_losses(scores).mean() for scores in seeds])
    by_seed = ", ".join(f"{accuracy(scores):.1f}" for scores in seeds)
    print(f"{arguments.out}: {value:.1f} ({low:.1f} to {high:.1f}), seeds {by_seed}, log loss {loss:.2f}")
    print(f"{arguments.out}, fold 1: {np.mean([accuracy(scores.test_set(1)) for scores in seeds]):.1f}", flush=True)

    changes: dict[str, Change] = {f"{decibels:+g} dB": partial(at_gain, decibels) for decibels in arguments.gain}
    if arguments.microphones:
        # Every other one helped to shape the invented microphones, or to choose settings. Test clips get the rest.
        paths = audio.find(arguments.microphones)[not arguments.validation :: 2]
        changes["microphones"] = partial(through, [audio.read(path, RATE) for path in paths])
    for name, change in changes.items():
        if not (stored := arguments.out / f"{name}.parquet").exists():
            rescored(runs[0], data, change).write(stored)
        changed = accuracy(Scores.read(stored))
        print(f"{arguments.out}, first seed, {name}: {changed:.1f} ({changed - accuracy(seeds[0]):+.1f})", flush=True)


if __name__ == "__main__":
    main()
