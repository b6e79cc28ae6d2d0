"""Makes one tiny file of each stored format: `python -m tests.samples.make tests/samples/NAME`.

Run it when a format's version rises. A folder that is committed is never made again.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import asc_dist
from asc_dist import models
from asc_dist.engine.fold import train_planned
from asc_dist.recipe.schema import Model
from asc_dist.runs.plan import plan_fold
from tests.toys import RATE, TOY

SETTINGS = [*TOY, "features.crop_seconds=0.1", "model.name=cp_resnet", "model.width=2", "train.batch_size=4"]
SETTINGS += ["train.epochs=4", "train.precision=float32"]


def layout(name):
    """Each weight's name and shape, which stand in for model files too large to keep."""
    settings = Model(name=name, tagger="any" if name == "tagging" else None)
    network = models.build(settings, 10, 128, 251, 1024 if settings.tagger else None)
    return " ".join(f"{key}:{'x'.join(map(str, tensor.shape))}" for key, tensor in network.state_dict().items())


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ASC_DIST_CACHE"] = scratch
        rows, random = ["filename,label,location,device,fold,start,end"], np.random.default_rng(0)
        for clip in range(12):
            tone = np.sin((0.3 + clip % 2) * np.arange(RATE // 6)) + random.normal(0, 0.3, RATE // 6)
            soundfile.write(f"{scratch}/{clip}.wav", tone / 4, RATE)
            rows.append(f"{clip}.wav,{['park', 'café'][clip % 2]},place-{clip},a,{1 + clip // 6}")
        rows[1] += ",0.02,0.15"  # a segment
        for table in (rows[:-1], rows):  # which leaves an earlier state
            Path(scratch, "labels.csv").write_text("\n".join(table), encoding="utf-8")
            asc_dist.prepare(Path(scratch, "labels.csv"), Path("data"), synthetic=True)
        asc_dist.cross_validate("lcnn", data="data", out="finished", overrides=SETTINGS, folds=[1])
        fold = plan_fold("lcnn", 1, "data", "stopped", SETTINGS)
        fold.stop_file.touch()
        try:
            train_planned(fold)
        except asc_dist.Stopped as stop:
            print(stop)
    for origin in Path().rglob("origin.json"):
        origin.write_text(json.dumps(json.loads(origin.read_text()) | {"data": "data"}, indent=2) + "\n")
    for lock in Path().rglob("*.lock"):
        lock.unlink()
    Path("networks.json").write_text(json.dumps({name: layout(name) for name in models.NETWORKS}, indent=2) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
