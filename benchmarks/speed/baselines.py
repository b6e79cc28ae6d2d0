"""Each job as a textbook would do it. Imports and the first call are never timed."""

import csv
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import torch
import torch.nn.functional as F
import torchaudio
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from asc_dist.engine.hardware import default_torch_device, native_bfloat16
from asc_dist.models import NETWORKS
from asc_dist.models.encoders.base import kept
from asc_dist.recipe.load import load
from asc_dist.system.allocator import keeping_freed_memory
from asc_dist.system.cpus import granted_cpus
from benchmarks import plain_models
from benchmarks.speed.bench import CLASSES, CUDA, TIMED_SECONDS
from benchmarks.speed.embeddings import overlapping

Figures = dict[str, float | str]
GUIDE = 64  # the embedding of the narrow tagger that the benchmark trains


def plain_training(source: str, *settings: str, stock: bool = False) -> Figures:
    """Only the step, on one batch that is on the device already."""
    recipe, place = load(source, settings), default_torch_device()
    batch, bands, frames = recipe.train.batch_size, recipe.features.bands, recipe.features.crop_frames
    tagger_embedding = [torch.randn(batch, GUIDE, device=place)] if recipe.model.tagger else []
    model = getattr(plain_models, NETWORKS[recipe.model.name].__name__)(
        CLASSES,
        bands,
        frames,
        *[GUIDE] * len(tagger_embedding),
        **recipe.model.model_dump(include={"regions"}, exclude_none=True),
    ).to(place)
    forward, bfloat16 = model, stock and native_bfloat16(place) and recipe.train.precision != "float32"
    if stock:
        torch.backends.cudnn.benchmark = True
        forward = torch.compile(model.to(memory_format=torch.channels_last), mode="reduce-overhead" if CUDA else None)
    return _steps(model, forward, (batch, bands, frames), tagger_embedding, bfloat16=bfloat16)


def _steps(
    model: torch.nn.Module,
    forward: Callable[..., torch.Tensor],
    shape: tuple[int, int, int],
    tagger_embedding: Sequence[torch.Tensor] = (),
    *,
    bfloat16: bool = False,
) -> Figures:
    (batch, bands, frames), place = shape, default_torch_device()
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, 0.9, weight_decay=1e-3, nesterov=True)
    crops, labels = torch.randn(batch, 1, bands, frames, device=place), torch.randint(CLASSES, [batch], device=place)
    warm, timed, seconds = (20, 100, []) if CUDA else (2, max(2, 96 // batch), [])
    while len(seconds) < warm + timed or sum(seconds[warm:]) < TIMED_SECONDS:
        start = time.perf_counter()
        with torch.autocast(place.type, torch.bfloat16, bfloat16):
            loss = F.cross_entropy(forward(crops, *tagger_embedding), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()
        seconds.append(time.perf_counter() - start)
    return {"value": batch / statistics.median(seconds[warm:])}


@keeping_freed_memory()
def stock_training(source: str, *settings: str) -> Figures:
    """With PyTorch's own switches: channels-last, bfloat16 where it is native, torch.compile, and our allocator."""
    return plain_training(source, *settings, stock=True)


def timm_stages(source: str) -> tuple[str, int]:
    """The name of the recipe's backbone, and how many of its stages the recipe keeps."""
    import timm

    settings = load(source).model
    name = str(settings.backbone).removeprefix("timm/")
    with torch.device("meta"):
        return name, kept(len(timm.create_model(name).feature_info), settings.depth or 1)


def plain_timm(source: str) -> Figures:
    recipe, model = load(source), plain_models.Timm(CLASSES, *timm_stages(source)).to(default_torch_device())
    return _steps(model, model, (recipe.train.batch_size, recipe.features.bands, recipe.features.crop_frames))


@torch.no_grad()
def plain_probe(table: str) -> Figures:
    """The frozen network runs once on each clip's three crops, and a logistic regression is fitted for each fold."""
    with Path(table).open() as file:
        rows, outputs = list(csv.DictReader(file)), []
    body = plain_models.Timm(CLASSES, *timm_stages("probe"), pretrained=True).body.eval()
    mel = torchaudio.transforms.MelSpectrogram(44_100, 4096, 3528, 1764)
    for row in rows:
        wave, rate = soundfile.read(Path(table).parent / row["filename"], dtype="float32", always_2d=True)
        picture = (
            mel(torchaudio.functional.resample(torch.from_numpy(wave.mean(1)), rate, 44_100)).clamp_min(1e-10).log()
        )
        crops = ((picture - picture.mean()) / picture.std()).unfold(1, 126, 62).transpose(0, 1)
        outputs.append(torch.cat([maps.mean((0, 3)).flatten() for maps in body(crops[:, None])]).numpy())
    model, folds = (
        make_pipeline(StandardScaler(), LogisticRegression()),
        PredefinedSplit([int(row["fold"]) for row in rows]),
    )
    return {"value": cross_val_score(model, np.array(outputs), [row["label"] for row in rows], cv=folds).mean()}


def _librosa_mel(path: Path) -> np.ndarray:
    import librosa

    wave = librosa.effects.preemphasis(librosa.load(path, sr=44_100)[0], coef=0.97)
    return librosa.feature.melspectrogram(y=wave, sr=44_100, hop_length=882, win_length=1764, window="hamming")


def librosa_features(folder: str) -> Figures:
    files, cores = sorted(Path(folder).iterdir()), granted_cpus()
    with ProcessPoolExecutor(cores, initializer=threadpool_limits, initargs=[1]) as pool:
        list(pool.map(_librosa_mel, files[: 4 * cores]))
        start = time.perf_counter()
        list(pool.map(_librosa_mel, files, chunksize=4))
        return {"value": len(files) / (time.perf_counter() - start)}


@torch.no_grad()
def plain_scoring(folder: str, count: str) -> Figures:
    place = default_torch_device()
    model = plain_models.LCNN(CLASSES, 128, 251).to(place).eval()
    mel = torchaudio.transforms.MelSpectrogram(44_100, 2048, 1764, 882, window_fn=torch.hamming_window).to(place)

    def classify(path: Path) -> list[float]:
        wave = torch.from_numpy(soundfile.read(path, dtype="float32")[0]).to(place)
        power, votes = mel(torchaudio.functional.preemphasis(wave)), []
        for start in (0, 125, 250):
            crop = power[:, start : start + 251]
            crop = (crop - crop.mean(1, keepdim=True)) / crop.std(1, keepdim=True).clamp_min(1e-3)
            votes.append(model(crop[None, None]).softmax(1))
        return torch.cat(votes).mean(0).tolist()

    files = sorted(Path(folder).iterdir())[: int(count)]
    classify(files[0])
    start = time.perf_counter()
    for path in files:
        classify(path)
    return {"value": len(files) / (time.perf_counter() - start)}


def plain_gather(crops: str) -> Figures:
    scores, start = overlapping(int(crops)), time.perf_counter()
    train, test = scores.select(~scores.is_test), scores.select(scores.is_test)
    labels, sums = np.repeat([clip.label for clip in train.clips], train.crop_counts), 0
    for kernel in ("rbf", "sigmoid"):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            svm = make_pipeline(StandardScaler(), SVC(kernel=kernel, probability=True)).fit(train.embeddings, labels)
        sums = sums + svm.predict_proba(test.embeddings).reshape(len(test.clips), -1, CLASSES).mean(1)
    accuracy = np.mean(svm.classes_[np.argmax(sums, 1)] == [clip.label for clip in test.clips])
    return {"value": time.perf_counter() - start, "note": f"accuracy {accuracy:.1%}"}
