"""What MODEL names on a command line: the networks, with any SVMs, that vote on a recording."""

import re
from pathlib import Path

from asc_dist import audio
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.ensemble.folder import CALIBRATION, Member
from asc_dist.errors import UserError, listing
from asc_dist.models import hub, model_file
from asc_dist.models.classifier import Classifier
from asc_dist.recipe.schema import Features
from asc_dist.runs.folder import ENSEMBLE_FILE, METRICS, MODEL, RUN_FILE, Run
from asc_dist.runs.resolve import EnsembleFolder, model_for_fold, resolve
from asc_dist.system.console import say

HUB = re.compile(r"hf:/+(.+)")  # a Path has only one of the slashes


def find(path: Path, *, trust_code: bool = False) -> list[Member]:
    """Of a model file, a fold, an ensemble, or a run: its ensemble if that is current, and otherwise its folds."""
    if name := HUB.fullmatch(path.as_posix()):
        path = _download(name[1])
    if not path.exists():
        raise UserError(f"There is no model at {path}. Name a fold, a run, an ensemble or a model.safetensors.")
    if path.is_file() and path.suffix.lower() in audio.SUFFIXES:
        raise UserError(f"{path} is audio, not a model. The model comes first, then the audio.")
    match resolve(path):
        case EnsembleFolder():
            return ensemble_folder.load(path, trust_code=trust_code)
        case Run() as run:
            return _of_run(run, trust_code)
        case network:
            if not (file := model_for_fold(network, 0)).is_file():
                raise UserError(f"{path} has no model yet. Repeat the command that trains it.")
            return [Member(str(path), 0, model_file.load(file, trust_code=trust_code), {})]


def _download(name: str) -> Path:
    repository, _, revision = name.partition("@")
    folder = hub.download(repository, revision or None, (ENSEMBLE_FILE, METRICS, CALIBRATION, "members/*.safetensors"))
    if not ensemble_folder.is_ensemble(folder):
        raise UserError(
            f"hf://{name} is no model of asc-dist. Upload an ensemble's folder: `hf upload {repository} RUN/ensemble .`"
        )
    return folder


def _of_run(run: Run, trust_code: bool) -> list[Member]:
    path = run.path
    if ensemble_folder.finished(run.ensemble):
        return ensemble_folder.load(run.ensemble, trust_code=trust_code)
    folds = run.member_folds()
    if not folds:
        raise UserError(f"{path} has a {RUN_FILE} but no folds. Train them with `asc-dist cv RECIPE`.")
    if lacking := [fold.path for fold in folds if not (fold.finished and (fold.path / MODEL).is_file())]:
        ready = [fold.path for fold in folds if fold.path not in lacking]
        other = f", or name a finished fold, such as {ready[0]}" if ready else ""
        raise UserError(f"These folds are unfinished: {listing(lacking)}. Repeat the command that trains them{other}.")
    if len({fold.origin()["fingerprint"] for fold in folds}) > 1:
        raise UserError(f"The folds of {path} trained on different data. Name one of them, or train them again.")
    if ensemble_folder.is_ensemble(run.ensemble):
        say(f"{run.ensemble} is out of date, so the folds vote without SVMs. `asc-dist ensemble` gathers it again.")
    models, how = (model_file.load(fold.path / MODEL, trust_code=trust_code) for fold in folds), run.info()["combine"]
    return [Member(fold.run.info()["name"], fold.number, model, {}, how) for fold, model in zip(folds, models)]


def front_end_key(features: Features) -> str:
    return str(features.spectrogram_settings())


def tagger_key(classifier: Classifier) -> tuple[int, str, float]:
    """Equal for members that get the same output from their tagger, once `Pipeline` has made equal taggers one."""
    return id(classifier.tagger), front_end_key(classifier.features), classifier.features.crop_seconds
