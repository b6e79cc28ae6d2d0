"""The experiments of docs/accuracy.md. Run it again to continue: whatever is finished is skipped.

python -m benchmarks.accuracy ESC10/labels.tsv MICROPHONES --out runs/accuracy [--only folds]

ESC-10's table has the columns filename, label, fold and source_id. MICROPHONES is a folder of impulse responses.
"""

import argparse
import csv
import os
import resource
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from scipy.signal import fftconvolve

import asc_dist
from asc_dist import audio
from asc_dist.data.copy import Copy
from asc_dist.runs.folder import SCORES, FoldFolder, Run
from asc_dist.scoring import metrics
from asc_dist.scoring.intervals import Outcomes, difference, estimate
from asc_dist.scoring.scores import Scores
from asc_dist.system.files import atomic

RATE = 44100
MICROPHONES_PER_CLIP = 4
PAPER, QUICK = ["train.epochs=80"], ["train.epochs=80", "train.compile=false"]
SHORT, VALIDATION_FOLDS = ["train.epochs=50", "train.compile=false"], (1, 2)
INGREDIENTS = {
    "whole": [],
    "residual": ["features.normalise=residual"],
    "papers-input": ["features.scale=power", "features.normalise=band"],
    "no-microphones": ["augment.microphone=0"],
    "no-mixstyle": ["augment.mixstyle=0"],
    "neither": ["augment.microphone=0", "augment.mixstyle=0"],
    "sgd": ["train.optimiser=sgd", "train.learning_rate=0.001", "train.weight_decay=0.001"],
    "no-shift": ["augment.shift=false"],
    "no-gain": ["augment.gain_db=0"],
    "no-smoothing": ["train.label_smoothing=0"],
    "no-mixup-or-mask": ["augment.mixup=0", "augment.band_mask=0"],
    "average": ["train.average=0.1"],
}


@dataclass(frozen=True)
class Result:
    clean: Outcomes
    coloured: Outcomes  # the same clips, through microphones
    log_loss: float


def timed(recipe: str, number: int, data: Copy, out: Path, overrides: Sequence[str] = ()) -> tuple[FoldFolder, float]:
    """The fold, and the CPU seconds of its whole command on one thread. A run's first fold starts with empty caches."""
    fold = Run(out).fold(number)
    record, cache = out / f"cpu-seconds-{number}.txt", str(out.parent.absolute() / "caches" / out.name)
    if not fold.finished:
        environment = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        environment |= {"ASC_DIST_CACHE": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        command = ["train", recipe, f"--fold={number}", f"--data={data.path}", f"--out={out}"]
        command += [f"--set={override}" for override in overrides]
        out.mkdir(parents=True, exist_ok=True)
        before = _children_seconds()
        try:
            subprocess.run(
                [sys.executable, "-m", "asc_dist", *command],
                env=os.environ | environment,
                check=True,
                stdout=sys.stderr,
            )
        finally:
            with record.open("a") as file:  # a line for each attempt
                print(_children_seconds() - before, file=file)
    return fold, sum(map(float, record.read_text().split()))


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def through(wave: np.ndarray, response: np.ndarray) -> np.ndarray:
    """The clip as a microphone would have recorded it, at the same power unless that would clip."""
    coloured = fftconvolve(wave, response)[: len(wave)]
    return coloured * min(wave.std() / coloured.std(), 1 / np.abs(coloured).max())


def through_microphones(fold: FoldFolder, scores: Scores, data: Copy, microphones: list[Path]) -> np.ndarray:
    """(clips,): how often each clip is classified rightly. Every model meets the same clips and microphones."""
    stored = fold.path / "microphones.txt"
    if not stored.exists():
        model, responses = asc_dist.load(fold.path), [audio.read(path, RATE) for path in microphones]
        rows, right = {clip.filename: row for row, clip in enumerate(data.clips)}, []
        for clip in scores.clips:
            wave = audio.read(data.audio(rows[clip.filename]), RATE)
            chosen = np.random.default_rng(rows[clip.filename]).permutation(len(responses))[:MICROPHONES_PER_CLIP]
            right.append(
                np.mean([model.predict(through(wave, responses[i]), RATE).label == clip.label for i in chosen])
            )
        with atomic(stored) as scratch:
            np.savetxt(scratch, right)
    return np.loadtxt(stored)


def result_of(folds: Sequence[FoldFolder], data: Copy, microphones: list[Path]) -> Result:
    """The networks' own softmax on their held-out clips, pooled."""
    parts = [Scores.read(fold.path / SCORES).test_set(fold.number) for fold in folds]
    coloured = np.concatenate([through_microphones(*each, data, microphones) for each in zip(folds, parts)])
    pooled = replace(
        parts[0],
        clips=[clip for part in parts for clip in part.clips],
        probabilities=np.concatenate([part.probabilities for part in parts]),
    )
    clean = metrics.accuracy_outcomes(pooled)
    return Result(clean, replace(clean, values=coloured[None]), float(metrics.log_losses(pooled).mean()))


def percent(outcomes: Outcomes) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*np.multiply(100, estimate(outcomes)))


def gap(outcomes: Outcomes, baseline: Outcomes) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*np.multiply(100, difference(outcomes, baseline)[:3]))


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def ingredients(table: Path, microphones: list[Path], out: Path) -> None:
    """Short runs on a copy without fold 1's test clips, in new folds by location."""
    with table.open(newline="") as file:
        kept = [line for line in csv.DictReader(file, delimiter="\t") if line["fold"] != "1"]
    lines = [f"{line['filename']}\t{line['label']}\t{line['source_id']}\n" for line in kept]
    (out / "choosing.tsv").write_text("".join(["filename\tlabel\tsource_id\n", *lines]))
    data, results = asc_dist.prepare(out / "choosing.tsv", out / "choosing", audio_dir=table.parent), {}
    for name, changes in INGREDIENTS.items():
        where = {"data": data.path, "out": out / "ingredients" / name, "overrides": [*SHORT, *changes]}
        folds = [asc_dist.train_fold("fast", number, **where) for number in VALIDATION_FOLDS]
        results[name] = result_of(folds, data, microphones)
    whole = results.pop("whole")
    header("change", "clean", "through microphones", "log loss")
    row("none", percent(whole.clean), percent(whole.coloured), f"{whole.log_loss:.2f}")
    for name, each in results.items():
        changes = ", ".join(f"`{change}`" for change in INGREDIENTS[name])
        row(changes, gap(each.clean, whole.clean), gap(each.coloured, whole.coloured), f"{each.log_loss:.2f}")


def five_folds(data: Copy, microphones: list[Path], out: Path) -> None:
    folds, seconds = zip(*(timed("fast", number, data, out / "fast") for number in range(1, 6)))
    header("fold", "clean", "through microphones", "difference", "CPU seconds")
    for name, chosen, cost in [*zip("12345", ([fold] for fold in folds), seconds), ("all", folds, sum(seconds))]:
        each = result_of(chosen, data, microphones)
        row(name, percent(each.clean), percent(each.coloured), gap(each.coloured, each.clean), f"{cost:.0f}")


def against_the_paper(data: Copy, microphones: list[Path], out: Path) -> None:
    runs = {
        "`lcnn`, 80 epochs": timed("lcnn", 1, data, out / "paper", PAPER),
        "`fast`, shortened": timed("fast", 1, data, out / "quick", QUICK),
        "`fast`": timed("fast", 1, data, out / "fast"),
    }
    results = [result_of([fold], data, microphones) for fold, _ in runs.values()]
    paper = results[0]
    header("recipe", "CPU seconds", "clean", "above `lcnn`", "through microphones", "above `lcnn`")
    for (name, (_, seconds)), each in zip(runs.items(), results):
        gaps = ["", ""] if each is paper else [gap(each.clean, paper.clean), gap(each.coloured, paper.coloured)]
        row(name, f"{seconds:.0f}", percent(each.clean), gaps[0], percent(each.coloured), gaps[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("microphones", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/accuracy"))
    parser.add_argument("--only", choices=["ingredients", "folds", "paper"])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    data = asc_dist.prepare(arguments.table, arguments.out / "esc10")
    # No training uses any of them. Half help to choose settings, and the other half are for the test clips alone.
    found = audio.find(arguments.microphones)
    if len(found) < 2:
        parser.error(f"{arguments.microphones} must hold two or more impulse responses")
    if arguments.only in (None, "ingredients"):
        ingredients(arguments.table, found[::2], arguments.out)
    if arguments.only in (None, "folds"):
        five_folds(data, found[1::2], arguments.out)
    if arguments.only in (None, "paper"):
        against_the_paper(data, found[1::2], arguments.out)


if __name__ == "__main__":
    main()
