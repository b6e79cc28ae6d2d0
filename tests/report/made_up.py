"""Runs whose scores are generated, around the model file of a toy run. They cost no training.

Also the ways to read a report on them.
"""

import base64
import shutil
from html.parser import HTMLParser

import numpy as np

from asc_dist.data.clip import Clip
from asc_dist.recipe.load import load
from asc_dist.report.comparison import compare
from asc_dist.report.contents import contents
from asc_dist.report.document import Table
from asc_dist.runs import training_log
from asc_dist.runs.folder import METRICS, MODEL, SCORES, VALIDATION, Run, write_stored
from asc_dist.scoring import metrics
from asc_dist.scoring.scores import Scores


def make_clips(classes, devices=("a", "b"), locations=6, folds=2, official=False, unseen=()):
    """One clip of each device from each location. Devices in `unseen` are only in fold 1's test set."""
    clips = []
    for k, name in enumerate(classes):
        for place in range(locations):
            fold = 1 + place % folds
            split = ("test" if fold == 1 else "train") if official else None
            for device in (device for device in devices if fold == 1 or device not in unseen):
                file = f"{name}-{place}-{device}.wav"
                clips.append(Clip(file, (name,), f"{k}-{place}", device, fold, split, 10.0, file))
    return clips


def make_run(
    path,
    model,
    clips,
    *,
    skill=2.0,
    seed=0,
    folds=(1, 2),
    recipe="lcnn",
    width=8,
    sets=(),
    validation_skill=None,
    **origin,
):
    classes, random = sorted({label for clip in clips for label in clip.labels}), np.random.default_rng(seed)
    origin = {"data": "nowhere", "data_name": None, "synthetic": False, "fingerprint": "made up"} | origin
    run, truth = Run(path), metrics.targets(clips, classes)
    run.register(path.name, load(recipe, sets), list(folds), origin)
    places = np.unique([clip.location for clip in clips], return_inverse=True)[1]
    shared = np.random.default_rng(0).normal(0, 0.7, (places.max() + 1, len(classes)))[places]
    multi_label = any(len(clip.labels) > 1 for clip in clips)
    for fold in map(run.fold, folds):
        logits = skill * truth + shared + random.normal(0, 0.7, truth.shape)
        probabilities = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True)).astype(np.float32)
        embeddings = (logits @ random.normal(size=(len(classes), width))).astype(np.float32).repeat(3, 0)
        is_test = np.array([clip.fold == fold.number for clip in clips])
        scores = Scores(classes, clips, is_test, probabilities, embeddings, np.full(len(clips), 3), multi_label)
        scores.write(fold.path / SCORES)
        if validation_skill is not None:
            guesses = validation_skill * truth + random.random(truth.shape)
            guesses = (guesses / guesses.sum(1, keepdims=True)).astype(np.float32)
            Scores.held_out(classes, clips, guesses, multi_label).select(~is_test).write(fold.path / VALIDATION)
        shutil.copy(model, fold.path / MODEL)
        for epoch in range(1, 6):
            training_log.append(
                fold.log_file, {"step": 4 * epoch, "epoch": epoch, "loss": 1 / epoch + random.random() / 9, "lr": 1e-3}
            )
        write_stored(fold.path / METRICS, metrics.summarise(scores.test_set(fold.number), intervals=False))
    return run


CLASSES = ["bus", "metro", "park", "tram"]
OFFICIAL = make_clips(CLASSES, ("a", "b", "s1", "s4"), 16, official=True, unseen=["s4"])


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text.strip())

    def files(self, kind):
        return [base64.b64decode(link.partition(",")[2]) for link in self.links if link.startswith(f"data:{kind}")]


def document_of(*runs):
    return contents(compare([run.path for run in runs]), trust_code=False)


def table(document, title):
    parts = (part for section in document.sections for part in section.parts)
    return next(part for part in parts if isinstance(part, Table) and part.title.startswith(title))


def column(document, title, name):
    found = table(document, title)
    return [row[found.columns.index(name)].text for row in found.rows] if name in found.columns else None
