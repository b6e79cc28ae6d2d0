"""Jobs that time themselves: `python -m benchmarks.speed.tasks NAME ARGUMENT...` prints the figures as JSON."""

import json
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import asc_dist
from asc_dist.data.copy import Copy
from asc_dist.engine import cache
from asc_dist.engine.setup import FoldSetup
from asc_dist.engine.step import Learner
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.ensemble import svm_fit  # noqa: F401 (so that importing it is not timed)
from asc_dist.ensemble.gather import gather as gather_runs
from asc_dist.models import model_file
from asc_dist.models.classifier import Classifier
from asc_dist.recipe.load import load
from asc_dist.runs.folder import MODEL, SCORES, Run
from asc_dist.runs.plan import plan_fold
from asc_dist.system.allocator import keeping_freed_memory
from benchmarks.speed import baselines
from benchmarks.speed.baselines import Figures
from benchmarks.speed.bench import WARM_STEPS
from benchmarks.speed.embeddings import overlapping

OVERHEAD_SECONDS = 20


@keeping_freed_memory()  # as under any command
def features(data: str, scratch: str) -> Figures:
    """From the data copy to the finished cache on disk."""
    os.environ["ASC_DIST_CACHE"] = str(Path(scratch) / "cache")
    shutil.copytree(data, Path(scratch) / "copy", ignore=shutil.ignore_patterns("features"), copy_function=os.link)
    copy, start = Copy(Path(scratch) / "copy"), time.perf_counter()
    cache.spectrograms(copy, load("lcnn").features)
    return {"value": len(copy.clips) / (time.perf_counter() - start)}


def scoring(fold: str, folder: str, count: str) -> Figures:
    model, files = asc_dist.load(fold), sorted(Path(folder).iterdir())[: int(count)]
    model.predict(files[0])
    start = time.perf_counter()
    return {"value": len(list(model.predict_all(files))) / (time.perf_counter() - start)}


def _with_made_up_scores(fold: str, path: str, crops: int, classes: int) -> Run:
    """A real LCNN fold, with other scores and a head to match."""
    run, scores = Run(Path(shutil.copytree(Path(fold).parent, path))), overlapping(crops, classes)
    scores.write(run.fold(1).path / SCORES)
    trained = model_file.load(run.fold(1).path / MODEL)
    model_file.save(Classifier(trained.features, trained.model, sorted(scores.classes)), run.fold(1).path / MODEL)
    return run


@keeping_freed_memory()
def gather(fold: str, path: str, crops: str, classes: str) -> Figures:
    run, start = _with_made_up_scores(fold, path, int(crops), int(classes)), time.perf_counter()
    accuracy = ensemble_folder.metrics(gather_runs([run]))["accuracy"]
    return {"value": time.perf_counter() - start, "note": f"accuracy {accuracy:.1%}"}


def operations(data: str, path: str, recipe: str) -> Figures:
    """What one step asks of the host before its network runs, which limits a GPU and can be counted without one."""
    batches = FoldSetup.of(plan_fold(recipe, 1, data, path, []), torch.device("cpu")).batches()
    draws = {name: torch.as_tensor(values) for name, values in batches.draw(0).items()}
    with torch.profiler.profile() as profile:
        batches.make(draws)
    count = sum(event.name.startswith("aten::") and not event.cpu_parent for event in profile.events())
    return {"value": count, "note": f"on {len(draws)} arrays; on one GPU they are one copy and one graph"}


def overhead(data: str, path: str) -> Figures:
    """The time between the steps, with checkpoints twelve times as often as by default."""
    learn, spans = Learner.learn, list[tuple[float, float]]()

    def timed(learner: Learner, *batch: torch.Tensor) -> Any:
        start, loss = time.perf_counter(), learn(learner, *batch)
        if learner.step > WARM_STEPS:
            spans.append((start, time.perf_counter()))
            if spans[-1][1] - spans[0][0] > OVERHEAD_SECONDS + 1:
                Run(Path(path)).fold(1).stop_file.touch()
        return loss

    with patch.object(Learner, "learn", timed), suppress(asc_dist.Stopped):
        asc_dist.train_fold("lcnn", data=data, out=path, overrides=["train.checkpoint_seconds=10"])
    return {"value": 100 * (1 - sum(end - start for start, end in spans) / (spans[-1][1] - spans[0][0]))}


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    print(json.dumps((vars(baselines) | globals())[name](*arguments)))
