"""Kills training with SIGKILL again and again, and checks that nothing is lost.

    python benchmarks/soak.py [--kills 50] [--out DIR]

It trains the LCNN on a few synthetic scenes, with a checkpoint after every step. The kills are spread evenly over the
run. Every third is aimed at a save, and some of the rest come during start-up.
Exits 1 unless the weights equal those of a run that was left alone.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from asc_dist.data import synth
from asc_dist.data.prepare import prepare
from asc_dist.engine import checkpoint
from asc_dist.runs.folder import MODEL, FoldFolder, Run
from asc_dist.system import tensor_file
from asc_dist.workflows.demo import SETTINGS

STEPS_PER_EPOCH = 10


def start(data: Path, run: Path, epochs: int) -> subprocess.Popen[bytes]:
    overrides = [*SETTINGS, "train.checkpoint_seconds=0", "train.batch_size=8", f"train.epochs={epochs}"]
    command = [sys.executable, "-m", "asc_dist", "train", "lcnn", f"--data={data}", f"--out={run}"]
    with run.with_suffix(".log").open("a") as log:
        return subprocess.Popen([*command, *(f"--set={each}" for each in overrides)], stdout=log, stderr=log)


def wait_for(condition: Callable[[], object], process: subprocess.Popen[bytes], pause: float) -> None:
    while not condition():
        require(process.poll() is None, f"training ended by itself, with status {process.returncode}")
        time.sleep(pause)


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {otherwise}.")


def kill_once(
    fold: FoldFolder, process: subprocess.Popen[bytes], chance: random.Random, step: int, *, aimed: bool
) -> bool:
    """At `step` or soon after, unless it is during start-up. Returns whether that left a checkpoint half written."""

    def saving() -> bool:
        return any(fold.checkpoint.parent.glob(f".*.{process.pid}.partial"))

    try:
        if not aimed and chance.random() < 0.2:  # while it imports, plans, computes features or restores
            time.sleep(chance.uniform(0, 4))
        else:
            wait_for(saving, process, 0.001)
            wait_for(
                lambda: fold.log_file.exists() and len(fold.log_file.read_bytes().splitlines()) >= step, process, 0.005
            )
            time.sleep(chance.uniform(0, 0.05))
        if aimed:
            wait_for(saving, process, 0.0002)
        require(process.poll() is None, f"training ended by itself, with status {process.returncode}")
    finally:
        process.kill()
        process.wait()
    return saving()


def soak(folder: Path, kills: int, seed: int) -> None:
    synth.synthesise(folder / "scenes", 2, 2)
    data, epochs = prepare(folder / "scenes", folder / "data", synthetic=True).path, kills + 2
    alone, killed = (Run(folder / name).fold(1) for name in ("alone", "killed"))
    chance, step, mid_save = random.Random(seed), 0, 0
    for kill in range(1, kills + 1):
        target = (kill - 1) * STEPS_PER_EPOCH + chance.randrange(STEPS_PER_EPOCH)
        mid_save += kill_once(killed, start(data, killed.run.path, epochs), chance, target, aimed=kill % 3 == 0)
        saved = tensor_file.read(killed.checkpoint, checkpoint.FORMAT)[1]["step"] if killed.checkpoint.exists() else 0
        logged = max((line["step"] for line in killed.log()), default=0)
        require(saved >= max(step, logged - 1), f"the checkpoint is at step {saved}, after {max(step, logged)}")
        print(f"kill {kill}: the checkpoint is at step {(step := saved)}", file=sys.stderr)
    for fold in (killed, alone):
        require(start(data, fold.run.path, epochs).wait() == 0, f"{fold.path} did not finish")
    require((killed.path / MODEL).read_bytes() == (alone.path / MODEL).read_bytes(), "the models differ")
    losses = [[(line["step"], line["loss"]) for line in fold.log()] for fold in (killed, alone)]
    require(losses[0] == losses[1], "the logs differ")
    require(not any(killed.path.rglob("*.partial")), "a half-written file is left")
    print(
        f"{kills} kills, {mid_save} of them during a save, over the first {step} of {len(losses[0])} steps. "
        "The model file and every step's loss equal those of the uninterrupted run."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="of the moments to kill at")
    parser.add_argument("--out", type=Path, help="a new folder to keep the runs and logs in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        soak(arguments.out or Path(scratch), arguments.kills, arguments.seed)
