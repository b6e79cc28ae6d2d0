"""The output and meta files of DCASE2020 task 1A."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from asc_dist.data.copy import Copy
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.ensemble.folder import Member
from asc_dist.errors import UserError, listing
from asc_dist.inference import recordings
from asc_dist.inference.evaluate import score
from asc_dist.inference.predictor import Predictor
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger
from asc_dist.recipe.schema import Recipe
from asc_dist.runs.folder import FoldFolder, Run
from asc_dist.runs.published import is_papers_data
from asc_dist.runs.resolve import identify
from asc_dist.scoring.figures import OFFICIAL
from asc_dist.system.console import say
from asc_dist.system.files import write_bytes
from asc_dist.system.tables import csv_line

SCENES = ["airport", "bus", "metro", "metro_station", "park", "public_square", "shopping_mall"]
SCENES += ["street_pedestrian", "street_traffic", "tram"]
CLIPS = 11_880
ABBREVIATION = 10
_LABEL = re.compile(r"((?:[^\W_]|-)+)_((?:[^\W_]|-)+)_task1a_[1-4]")
_AUGMENTATIONS = {
    "mixup": "mixup",
    "band_mask": "SpecAugment",
    "time_mask": "SpecAugment",
    "mixstyle": "Freq-MixStyle",
    "microphone": "microphone responses",
    "gain_db": "random gain",
    "shift": "time shift",
}


@dataclass(frozen=True)
class SubmissionInfo:
    """What only the user knows. An author is "last name, first name, email, institute"; the first corresponds."""

    label: str
    authors: Sequence[str] = ()
    name: str | None = None
    abbreviation: str | None = None
    source_code: str | None = None

    def describe(self, default_name: str) -> dict[str, Any]:
        if not (parts := _LABEL.fullmatch(self.label)):
            raise UserError(
                f"The label {self.label} must be Lastname_Institute_task1a_N, with N from 1 to 4 "
                "and only letters, digits and hyphens in the two names."
            )
        name = self.name or default_name
        if len(abbreviation := self.abbreviation or name[:ABBREVIATION]) > ABBREVIATION:
            raise UserError(f"The abbreviation {abbreviation} is over the challenge's {ABBREVIATION} characters.")
        people = [_author(text) for text in self.authors] or [(parts[1], None, None, parts[2])]
        authors: list[dict[str, Any]] = [
            {"lastname": last, "firstname": first, "email": email, "affiliation": {"institute": institute}}
            for last, first, email, institute in people
        ]
        authors[0]["corresponding"] = True
        return {"label": self.label, "name": name, "abbreviation": abbreviation, "authors": authors}


def write(
    ensemble: str | os.PathLike[str],
    data: str | os.PathLike[str],
    info: SubmissionInfo,
    out: str | os.PathLike[str] = ".",
    *,
    trust_code: bool = False,
) -> tuple[Path, Path]:
    """Returns the output file and the meta file. Every member votes."""
    folder, copy, out = Path(ensemble).expanduser(), Copy(Path(data).expanduser()), Path(out).expanduser()
    folder = target.ensemble if isinstance(target := identify(folder), Run) else folder
    about = ensemble_folder.info(folder)
    heading = info.describe(about["name"])
    if copy.skipped:
        raise UserError(f"{copy.path} lacks {listing(copy.skipped, 3)}, and each file needs a row. Prepare it again.")
    predictor = Predictor(ensemble_folder.load(folder, trust_code=trust_code))
    labelled = (clip for clip in copy.clips if clip.labels)
    if met := [clip.filename for clip in labelled if any(m.trained_on(clip) for m in predictor.members)]:
        raise UserError(
            f"The ensemble trained on {len(met):,} of the labelled clips in {copy.path}, or on their locations. "
            "Give the evaluation set (`asc-dist download dcase2020-eval`), or use `asc-dist evaluate` for a score."
        )
    sources = [FoldFolder(folder / member["source"]) for member in about["members"]]
    recipes = [fold.recipe() for fold in sources if fold.recipe_file.is_file()]
    system = _system(predictor.members, recipes) | {"source_code": info.source_code}
    results = _results(about, ensemble_folder.metrics(folder))
    out.mkdir(parents=True, exist_ok=True)  # before the long part, in case it can't be made

    classes, rows = predictor.classes, score(predictor, recordings.in_copy(copy))
    lines: list[list[Any]] = [["filename", "scene_label", *classes]]
    lines += [[clip.filename, classes[row.argmax()], *row] for clip, row in zip(copy.clips, rows)]
    meta = {"submission": heading, "system": system, "results": {"development_dataset": results}}
    paths = out / f"{info.label}.output.csv", out / f"{info.label}.meta.yaml"
    write_bytes(paths[0], "".join(csv_line(line, "\t") for line in lines).encode())
    _replace_keeping(paths[1], yaml.safe_dump(meta, sort_keys=False, allow_unicode=True).encode())

    for note in _notes(info, meta, classes, copy):
        say(f"Note: {note}")
    if len(recipes) < len(sources):
        say("Note: Some members' runs are gone, so check data_augmentation and external_datasets in the meta file.")
    return paths


def _replace_keeping(path: Path, content: bytes) -> None:
    """Users complete the meta file by hand."""
    if path.is_file() and path.read_bytes() != content:
        path.rename(kept := next(each for n in count(1) if not (each := Path(f"{path}.{n}")).exists()))
        say(f"Note: The earlier meta file differs, and is kept as {kept}.")
    write_bytes(path, content)


def _notes(info: SubmissionInfo, meta: dict[str, Any], classes: list[str], copy: Copy) -> Iterator[str]:
    if note := meta["results"]["development_dataset"].get("note"):
        yield note
    if not info.authors:
        yield "No --author was given, so the meta file has only the label's last name and institute."
    if meta["system"]["external_datasets"]:
        yield "Complete external_datasets in the meta file: each needs its name, address and length in minutes."
    if classes != SCENES:
        yield "The challenge would refuse these files: the classes are not its ten scenes."
    if {clip.filename for clip in copy.clips} != {f"audio/{number}.wav" for number in range(CLIPS)}:
        yield f"The challenge would refuse these files: it expects audio/0.wav to audio/{CLIPS - 1}.wav."


def _author(text: str) -> tuple[str, str | None, str | None, str]:
    parts = [part.strip() for part in text.split(",", 3)]
    if len(parts) < 4 or not all(parts) or "@" not in parts[2]:
        raise UserError(f"Write the author {text!r} as 'last name, first name, email, institute'.")
    return parts[0], parts[1], parts[2], parts[3]


def _system(members: Sequence[Member], recipes: Sequence[Recipe]) -> dict[str, Any]:
    classifiers = [member.classifier for member in members]
    taggers = {id(each.tagger): each.tagger for each in classifiers if each.tagger}.values()
    networks = [part.model if isinstance(part, HubTagger) else part.network for part in (*classifiers, *taggers)]
    parameters = sum(parameter.numel() for network in networks for parameter in network.parameters())
    parameters += sum(values.numel() for member in members for svm in member.svms.values() for values in svm.buffers())
    external, augments = _external_data(classifiers, recipes), [recipe.augment for recipe in recipes]
    augmentation = [name for each in augments for key, name in _AUGMENTATIONS.items() if getattr(each, key)]
    kinds = {"power": "mel energies", "log": "log-mel energies", "decibel": "log-mel energies"}
    methods = [Path(each.model.backbone or each.model.name).name for each in classifiers]
    description = {
        "input_sampling_rate": _joined([f"{each.features.sample_rate / 1000:g}kHz" for each in classifiers]),
        "acoustic_features": _joined([kinds[each.features.scale] for each in classifiers]),
        "embeddings": "audio tagger" if taggers else None,
        "data_augmentation": _joined([*augmentation, *(name for each in augments for name in each.extra)]),
        "machine_learning_method": _joined([*methods, *["SVM"] * any(member.svms for member in members)]),
        "ensemble_method_subsystem_count": sum(len(member.svms) or 1 for member in members),
        "decision_making": "average" if members[0].combine == "mean" else "geometric mean",
        "external_data_usage": _joined(list(external.values())),
    }
    return {
        "description": description,
        "complexity": {"total_parameters": parameters},
        "external_datasets": [{"name": name, "url": None, "total_audio_length": None} for name in external],
    }


def _external_data(classifiers: Sequence[Classifier], recipes: Sequence[Recipe]) -> dict[str, str]:
    """Name -> use. A model doesn't record what its tagger or parent trained on, so the user completes the entries."""
    found = {}
    for classifier in classifiers:
        if tagger := classifier.model.tagger:
            name = Path(tagger).name if Path(tagger).is_absolute() else tagger
            found[f"Training data of the audio tagger {name}"] = "embeddings"
        if backbone := classifier.model.backbone:
            found[f"Training data of the model {Path(backbone).name}"] = "pre-trained model"
        if parent := classifier.model.start_from:
            found[f"Training data of the model {Path(parent).name}"] = "pre-trained model"
    for teacher in filter(None, (recipe.train.teacher for recipe in recipes)):
        found[f"Training data of the teacher {Path(teacher).name}"] = "pre-trained model"
    for copy in filter(None, (recipe.train.unlabelled for recipe in recipes)):
        found[f"Unlabelled recordings ({Path(copy).name})"] = "directly"
    for folder in filter(None, (recipe.augment.microphone_folder for recipe in recipes)):
        found[f"Microphone impulse responses ({Path(folder).name})"] = "directly"
    return found


def _joined(names: Sequence[str]) -> str | None:
    return ", ".join(dict.fromkeys(names)) or None


def _results(about: dict[str, Any], figures: dict[str, Any]) -> dict[str, Any]:
    """The ensemble's own figures, which come from members that never trained on the official test set."""
    if figures["scored_on"] != OFFICIAL:
        note = "No development results: the ensemble has no member that was tested on an official test set."
        return {"note": note, "overall": None, "class_wise": None, "device_wise": None}

    def pair(own: dict[str, Any]) -> dict[str, float]:
        return {"accuracy": round(100 * own["accuracy"], 1), "logloss": round(own["log_loss"], 3)}

    other = "SYNTHETIC audio" if about["synthetic"] else None if is_papers_data(about) else "other data"
    return {
        **({"note": f"The development results are from {other}, not DCASE2020's development set."} if other else {}),
        "overall": pair(figures),
        "class_wise": {name: pair(own) for name, own in figures["per_class"].items()},
        "device_wise": {name: pair(own) for name, own in figures["per_device"].items()},
    }
