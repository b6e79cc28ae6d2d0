"""One ONNX file from waveform to probabilities, checked against the model before it is kept.

The modules that import ONNX's packages are imported late, after the check that those are installed.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from asc_dist.data.copy import Copy
from asc_dist.ensemble import folder as ensemble_folder
from asc_dist.ensemble.calibration import LEAST_FAMILIARITY
from asc_dist.errors import UserError, listing
from asc_dist.inference.onnx_file import INPUT, session_of
from asc_dist.inference.predictor import Predictor, load
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger
from asc_dist.runs.folder import FoldFolder, Run
from asc_dist.runs.resolve import EnsembleFolder, ModelFile, identify, run_around
from asc_dist.scoring.figures import failures
from asc_dist.system.console import progress, say
from asc_dist.system.cpus import granted_cpus
from asc_dist.system.files import Damaged, write_bytes
from asc_dist.system.imports import require_extra

if TYPE_CHECKING:
    from onnx import ModelProto

    from asc_dist.inference.quantise import Int8Accuracy

TOLERANCE = 2e-3  # on any probability
PathName = str | os.PathLike[str]


def export(model: PathName, to: PathName, *, trust_code: bool = False) -> float:
    """Returns the largest difference in a probability between the file and the model, on the check's signals."""
    path, predictor = _destination(to), _load(Path(model).expanduser(), trust_code)
    _, content, difference = _convert(predictor)
    write_bytes(path, content)
    return difference


def export_int8(
    model: PathName, to: PathName, *, data: PathName | None = None, trust_code: bool = False
) -> "Int8Accuracy":
    """With its networks in 8-bit integers. `data` is a labelled copy, by default the one that the model trained on."""
    name = Path(model).expanduser()
    path, predictor, fold = _destination(to), _load(name, trust_code), _source_fold(name)
    from asc_dist.inference.onnx_convert import serialise
    from asc_dist.inference.quantise import Clips, compare, quantise

    copy = Copy(Path(data).expanduser()) if data else _training_data(name, fold)
    clips = checked = Clips.of(copy, predictor.members)
    stand_in = None
    if not clips.held_out and fold and fold.recipe().cv.purpose == "final" and (run := run_around(fold.run.path)):
        say(f"A final model has no held-out clips, so the folds of {run.path} show what int8 costs.")
        stand_in = load(name := run.path, trust_code=trust_code, torch_device="cpu")
        checked = Clips.of(copy, stand_in.members)
    if not checked.held_out:
        raise UserError(
            f"{copy.path} has no clips of this model's classes that it has not trained on, so the accuracy in int8 "
            "can't be checked. Name a labelled data copy that has some with --data."
        )
    converted = _convert(predictor)[0]
    quantised = quantise(converted, clips)
    if stand_in:
        folds = _convert(stand_in)[0]
        accuracy = compare(folds, quantise(folds, checked), checked, name)
    else:
        accuracy = compare(converted, quantised, clips, name)
    if accuracy.loses_much:
        raise UserError(f"{accuracy} That is too much to lose, so the file was not kept. Export without --int8.")
    write_bytes(path, serialise(quantised, predictor, _sample_rate(predictor)))
    return accuracy


def _destination(to: PathName) -> Path:
    require_extra("export", "onnx", "onnxscript", "onnxruntime")
    path = Path(to).expanduser()
    if path.is_dir() or (path.exists() and path.suffix.lower() != ".onnx"):
        raise UserError(f"{path} exists and is no ONNX file. Name the file to write, as in --to model.onnx")
    return path


def _load(path: Path, trust_code: bool) -> Predictor:
    """The file will travel without its scores, so this is the last chance to say that training failed."""
    predictor = load(path, trust_code=trust_code, torch_device="cpu")
    ensemble = target.ensemble if isinstance(target := identify(path), Run) else path
    with suppress(Damaged):  # the model works without them
        if ensemble_folder.finished(ensemble):
            found = failures(ensemble_folder.metrics(ensemble))
        else:
            found = failures(fold.metrics()) if (fold := _source_fold(path)) and fold.finished else []
        if found:
            say(f"Warning: {path} may be of no use: {', '.join(found)}.")
    return predictor


def _source_fold(path: Path) -> FoldFolder | None:
    """A fold that the model comes from, unless it has been moved away from them."""
    match target := identify(path):
        case Run():
            with suppress(UserError):  # its ensemble can do without its members' runs
                path = target.member_folds()[0].path
        case EnsembleFolder():
            path = Path(os.path.normpath(path.resolve() / ensemble_folder.info(path)["members"][0]["source"]))
        case ModelFile():
            path = target.path.parent
    return fold if isinstance(fold := identify(path), FoldFolder) else None


def _training_data(model: Path, fold: FoldFolder | None) -> Copy:
    if not fold or not Path(fold.origin()["data"]).is_dir():
        raise UserError(
            f"--int8 needs audio, and the data that {model} trained on can't be found. Name a labelled data copy "
            "with --data."
        )
    return Copy(fold.origin()["data"], fold.origin()["fingerprint"])


def _convert(predictor: Predictor) -> "tuple[ModelProto, bytes, float]":
    """The graph, its file's content, and how far that is from the model."""
    rate = _sample_rate(predictor)
    say(f"Converting {predictor.summary}. Each network takes some seconds.")
    with progress("Converting"):
        from asc_dist.inference.onnx_convert import convert, serialise

        content = serialise(converted := convert(predictor, rate), predictor, rate)
    with progress("Checking the file against the model"):
        difference = _difference(content, predictor, rate)
    if not difference <= TOLERANCE:
        raise UserError(
            f"The ONNX graph differs from the model by {difference:.2g} in a probability, more than {TOLERANCE:g}, so "
            "it was not kept. A network of your own must not branch on its input or be random in eval mode."
        )
    return converted, content, difference


def _sample_rate(predictor: Predictor) -> int:
    classifiers = [member.classifier for member in predictor.members]
    for tagger in [classifier.tagger for classifier in classifiers]:
        if isinstance(tagger, HubTagger):
            raise UserError(
                f"The tagger {tagger.name} computes its features outside PyTorch, so this model can't become one ONNX "
                "file. Export a system with a tagger from tagger.toml, or use `asc-dist predict`."
            )
        classifiers += [tagger] if isinstance(tagger, Classifier) else []
    rates = sorted({classifier.features.sample_rate for classifier in classifiers})
    if len(rates) > 1:
        raise UserError(
            f"The parts of this model take different sample rates ({listing(rates)}), and an ONNX file has one input. "
            "Train them with the same features.sample_rate, or export each system by itself."
        )
    return rates[0]


def _difference(content: bytes, predictor: Predictor, rate: int) -> float:
    """Over other batch sizes and lengths than were traced: under a frame, under a crop, and several crops."""
    from asc_dist.inference.onnx_convert import longest_crop, unfit

    crop, random, differences = round(longest_crop(predictor) * rate), np.random.default_rng(0), []
    for_check = [_signals(random, *shape) for shape in ((1, 7), (3, crop // 2), (1, crop), (1, crop * 7 // 4))]
    try:
        session = session_of(content, granted_cpus())
        outputs = [session.run(None, {INPUT: waves})[0] for waves in for_check]
    except Exception as error:  # onnxruntime's errors have no base of their own
        raise unfit(error) from error
    for waves, output in zip(for_check, outputs):
        expected = np.array([list(predictor.predict(wave, rate).probabilities.values()) for wave in waves])
        # A calibration flattens the answers to such unfamiliar signals, which would hide a fault.
        scale = (
            np.ptp(expected, axis=1, keepdims=True).clip(LEAST_FAMILIARITY) if predictor.members[0].calibration else 1
        )
        differences.append((np.abs(output - expected) / scale).max())
    return float(np.max(differences))


def _signals(random: np.random.Generator, batch: int, samples: int) -> np.ndarray:
    """A glide in noise, each swelling at its own pace, so that a misplaced crop shows."""
    time = np.arange(samples) / samples
    glide = np.sin(samples * time * (0.1 + random.uniform(0.1, 1.2, (batch, 1)) * time))
    swell = 1.1 + np.sin(random.uniform(5, 30, (2, batch, 1)) * time)
    return (0.05 * glide * swell[0] + random.normal(0, 0.02, (batch, samples)) * swell[1]).astype(np.float32)
