"""Trains one of the plain networks through autrainer, the nearest other toolkit, and prints its speed as JSON.

It runs in an environment that has autrainer, and imports nothing of asc-dist. The inputs are autrainer's own random
tensors, with no features to compute and no augmentation, which favours it.

python -m benchmarks.speed.peer NETWORK BATCH BANDS FRAMES
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import torch
from autrainer.models import AbstractModel

from benchmarks import plain_models

CLASSES = 10
STEPS, WARM_STEPS = (120, 20) if torch.cuda.is_available() else (10, 2)
TIMES = "times.txt"


class Timed(AbstractModel):
    """`network` is "lcnn", or a timm model and its number of stages, as resnet18:4."""

    def __init__(self, output_dim: int, network: str, bands: int, frames: int) -> None:
        super().__init__(output_dim)
        self.network, self.bands, self.frames = network, bands, frames
        name, _, stages = network.partition(":")
        self.plain = (
            plain_models.Timm(CLASSES, name, int(stages)) if stages else plain_models.LCNN(CLASSES, bands, frames)
        )

    def embeddings(self, features: torch.Tensor) -> torch.Tensor:
        return self.plain(features)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        if self.training:
            with Path(TIMES).open("a") as file:
                file.write(f"{time.monotonic()}\n")
        return self.plain(features)


def settings(network: str, batch: int, bands: int, frames: int) -> dict[str, dict[str, object]]:
    """By the name of each file. A fifth of the clips go to validation, and as many to the test."""
    chosen = {"+seed": 0, "+batch_size": batch, "+learning_rate": 1e-3, "dataset": "noise", "model": "timed"}
    return {
        "config": {
            "defaults": ["_autrainer_", "_self_"],
            "results_dir": "results",
            "experiment_id": "peer",
            "iterations": 1,
            "device": "cuda:0" if torch.cuda.is_available() else "cpu",
            "reproducible": False,
            "hydra": {"sweeper": {"params": chosen | {"optimizer": "SGD"}}},
        },
        "model/timed": {"id": "timed", "_target_": "benchmarks.speed.peer.Timed", "transform": {"type": "raw"}}
        | {"network": network, "bands": bands, "frames": frames},
        "dataset/noise": {
            "id": "noise",
            "_target_": "autrainer.datasets.ToyDataset",
            "task": "classification",
            "size": STEPS * batch * 5 // 3,
            "num_targets": CLASSES,
            "feature_shape": [1, bands, frames],
            "dev_split": 0.2,
            "test_split": 0.2,
            "criterion": "autrainer.criterions.CrossEntropyLoss",
            "metrics": ["autrainer.metrics.Accuracy"],
            "tracking_metric": "autrainer.metrics.Accuracy",
            "transform": {"type": "raw"},
        },
    }


def main(network: str, batch: int, bands: int, frames: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in settings(network, batch, bands, frames).items():
            (file := Path(folder, "conf", f"{name}.yaml")).parent.mkdir(exist_ok=True)
            file.write_text(json.dumps(content))  # which is YAML too
        command, variables = [Path(sys.executable).with_name("autrainer"), "train"], {"PYTHONPATH": str(Path.cwd())}
        subprocess.run(command, cwd=folder, env=os.environ | variables, stdout=sys.stderr, check=True)
        times = [float(line) for line in Path(folder, TIMES).read_text().split()][WARM_STEPS:STEPS]
    print(json.dumps({"value": batch / statistics.median(later - sooner for sooner, later in pairwise(times))}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
