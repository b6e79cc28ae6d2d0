"""What is timed against what. A row's first contender is asc-dist."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from asc_dist.engine.hardware import CPU, native_bfloat16
from asc_dist.recipe.load import load
from benchmarks.speed.baselines import timm_stages
from benchmarks.speed.bench import (
    ASC_DIST,
    CLASSES,
    CLIPS,
    CUDA,
    Bench,
    Result,
    changed,
    elapsed,
    reported,
    task,
    timed,
)

OURS, CLIPS_A_SECOND = "asc-dist", "clips/s"
UNTUNED = {
    "batch 8": ["train.batch_size=8"],
    "batch 128": ["train.batch_size=128"],
    "1 s crops": ["features.crop_seconds=1.0", "augment.time_mask=20"],
    "10 s crops": ["features.crop_seconds=10.0"],
    "64 bands": ["features.bands=64"],
    "256 bands": ["features.bands=256"],
}


class Row(NamedTuple):
    title: str
    unit: str
    contenders: dict[str, Callable[[], Result]]
    most_repeats: int = 100


def _training(bench: Bench, title: str, recipe: str, settings: Sequence[str] = (), most_repeats: int = 100) -> Row:
    contenders = {
        OURS: partial(bench.training, recipe, settings),
        "plain loop": partial(task, "plain_training", recipe, *settings),
    }
    return Row(title, CLIPS_A_SECOND, contenders, most_repeats)


def _autrainer(bench: Bench, recipe: str, network: str) -> dict[str, Callable[[], Result]]:
    settings = load(recipe)
    shape = settings.train.batch_size, settings.features.bands, settings.features.crop_frames
    command = ["-m", "benchmarks.speed.peer", network, *shape]
    return {"autrainer": partial(reported, [bench.autrainer, *command])} if bench.autrainer else {}


def lcnn(bench: Bench) -> Iterator[Row]:
    row = _training(bench, "LCNN training", "lcnn")
    row.contenders["stock switches"] = partial(task, "stock_training", "lcnn")
    if bench.yardstick:
        plain = [sys.executable, bench.yardstick / "plain_loop.py"]
        row.contenders["plain loop with a loader"] = partial(reported, plain)
        row.contenders["stock switches with a loader"] = partial(reported, [*plain, "--stock-tuned"])
    row.contenders.update(_autrainer(bench, "lcnn", "lcnn"))
    row.contenders["asc-dist, uncompiled"] = partial(bench.training, "lcnn", ["train.compile=false"])
    if CUDA:
        for part, program in (
            ("its Triton kernels", changed("asc_dist.models.lcnn", "MOST_KERNEL_VALUES = 0")),
            ("the CUDA graph", changed("asc_dist.engine.cuda_graph", "WARM_UP_STEPS = -1")),
        ):
            row.contenders[f"asc-dist, without {part}"] = partial(bench.training, "lcnn", program=program)
    else:
        row.contenders["asc-dist, two processes"] = partial(bench.training, "lcnn", processes=2)
    yield row


def large_batch(bench: Bench) -> Iterator[Row]:
    if CUDA:
        yield _training(bench, "LCNN training, batch 192", "lcnn-large-batch")


def float32(bench: Bench) -> Iterator[Row]:
    """What a CPU without bfloat16 gets."""
    if not CUDA and native_bfloat16(CPU):  # otherwise that is the first row
        row = _training(bench, "LCNN training in float32", "lcnn", ["train.precision=float32"])
        row.contenders["stock switches"] = partial(task, "stock_training", "lcnn", "train.precision=float32")
        yield row


def fast(bench: Bench) -> Iterator[Row]:
    yield _training(bench, "CP-ResNet training (`fast`)", "fast")


def networks(bench: Bench) -> Iterator[Row]:
    yield _training(bench, "SE-ResNet training", "resnet")
    tagger_embedding = bench.finished("tagger", "model.width=4")
    yield _training(bench, "Tagging system training", "tagging", [f"model.tagger={tagger_embedding}"])


def tagger(bench: Bench) -> Iterator[Row]:
    # 800 epochs of this small data take as many steps as a real tagger's run must, to be compiled.
    yield _training(bench, "Tagger training", "tagger", ["train.epochs=800"])


def sizes(bench: Bench) -> Iterator[Row]:
    """Uncompiled, as a short run is: that is the slower way, and it saves compiling six times."""
    for title, settings in UNTUNED.items():
        yield _training(bench, f"LCNN uncompiled, {title}", "lcnn", [*settings, "train.compile=false"], 1)


def overhead(bench: Bench) -> Iterator[Row]:
    def share() -> Result:
        with tempfile.TemporaryDirectory(dir=bench.work) as run:
            return task("overhead", bench.data, run)

    if not CUDA:  # there they are part of the step
        yield Row("Data, augmentation, log, checkpoints", "% of training", {OURS: share}, 1)


def features(bench: Bench) -> Iterator[Row]:
    def ours() -> Result:
        with tempfile.TemporaryDirectory(dir=bench.work) as cache:
            return task("features", bench.data, cache)

    contenders = {OURS: ours, "librosa on all cores": partial(task, "librosa_features", bench.data.parent / "audio")}
    yield Row("Feature extraction", CLIPS_A_SECOND, contenders)


def scoring(bench: Bench) -> Iterator[Row]:
    fold, audio, clips = bench.finished("lcnn"), bench.data.parent / "audio", CLIPS // 2
    contenders = {
        OURS: partial(task, "scoring", fold, audio, clips),
        "plain loop over crops": partial(task, "plain_scoring", audio, clips),
    }
    yield Row("Scoring WAV files", CLIPS_A_SECOND, contenders)


def operations(bench: Bench) -> Iterator[Row]:
    def count(recipe: str) -> Result:
        with tempfile.TemporaryDirectory(dir=bench.work) as run:
            return task("operations", bench.data, run, recipe)

    for recipe in ("lcnn", "fast"):
        yield Row(f"Making a batch of `{recipe}`", "operations", {OURS: partial(count, recipe)}, 1)


def _gather(bench: Bench, crops: int, classes: int = CLASSES, *, export: bool = False) -> Result:
    with tempfile.TemporaryDirectory(dir=bench.work) as folder:
        gathered = task("gather", bench.finished("lcnn"), run := Path(folder, "run"), crops, classes)
        if not export:
            return gathered
        exported = timed([*ASC_DIST, "export", run, "--to", run / "model.onnx"])
        return exported._replace(note=f"after a gather of {gathered.value:.1f} s")


def gather(bench: Bench) -> Iterator[Row]:
    contenders = {OURS: partial(_gather, bench, 10_000), "scikit-learn SVC": partial(task, "plain_gather", 10_000)}
    yield Row("Gather, 10,000 crops", "s", contenders)
    yield Row("Gather, 42,000 crops", "s", {OURS: partial(_gather, bench, 42_000)}, 1)


def classes(bench: Bench) -> Iterator[Row]:
    for crops in (3900, 4200):
        yield Row(f"Gather, 100 classes, {crops:,} crops", "s", {OURS: partial(_gather, bench, crops, 100)}, 1)
    yield Row("Export, 500 classes, 4,500 crops", "s", {OURS: partial(_gather, bench, 4500, 500, export=True)}, 1)


def pretrained(bench: Bench) -> Iterator[Row]:
    contenders = {OURS: partial(bench.training, "finetune"), "plain timm loop": partial(task, "plain_timm", "finetune")}
    peer = _autrainer(bench, "finetune", "{}:{}".format(*timm_stages("finetune")))
    yield Row("Fine-tuning (`finetune`)", CLIPS_A_SECOND, contenders | peer)
    if bench.scenes:
        plain = partial(timed, [sys.executable, "-m", "benchmarks.speed.tasks", "plain_probe", bench.scenes])
        yield Row(
            "`cv probe` on the scenes", "s", {OURS: partial(bench.whole_cv, "probe"), "plain timm script": plain}, 1
        )


def whole(bench: Bench) -> Iterator[Row]:
    if bench.scenes:
        contenders = {OURS: partial(bench.whole_cv, "fast"), "0.1.0": partial(bench.whole_cv, "fast", released=True)}
        yield Row("`cv fast` on the scenes", "s", contenders, 1)


def commands(bench: Bench) -> Iterator[Row]:
    run = bench.finished("lcnn").parent
    for words in (["--help"], ["status", run], ["recipes"]):
        yield Row(f"`asc-dist {words[0]}`", "s", {OURS: partial(elapsed, [*ASC_DIST, *words])})
