"""One ONNX file from waveform to probabilities, checked against the model before it is kept."""

import io
import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asc_dist.errors import UserError, first_line, listing
from asc_dist.inference.onnx_graph import Graph
from asc_dist.inference.predictor import Predictor, load
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger
from asc_dist.system.console import say
from asc_dist.system.files import write_bytes
from asc_dist.system.imports import require_extra

FORMAT = 1
OPSET = 18
TOLERANCE = 2e-3  # on any probability
MOST_BYTES = 2**31 - 2**26  # protobuf's limit on one file, less room for the graph


def export(model: str | os.PathLike[str], to: str | os.PathLike[str], *, trust_code: bool = False) -> float:
    """Returns the largest difference in a probability between the file and the model, on the check's signals."""
    require_extra("export", "onnx", "onnxscript", "onnxruntime")
    path = Path(to).expanduser()
    if path.is_dir() or (path.exists() and path.suffix.lower() != ".onnx"):
        raise UserError(f"{path} exists and is no ONNX file. Name the file to write, as in --to model.onnx")
    predictor = load(model, trust_code=trust_code, torch_device="cpu")
    rate = _sample_rate(predictor)
    say(f"Converting {predictor.summary}. Each network takes some seconds.")
    content = _convert(predictor, rate)
    difference = _difference(content, predictor, rate)
    if not difference <= TOLERANCE:
        raise UserError(
            f"The ONNX graph differs from the model by {difference:.2g} in a probability, more than {TOLERANCE:g}, so "
            "it was not kept. A network of your own must not branch on its input or be random in eval mode."
        )
    write_bytes(path, content)
    return difference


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


def _longest_crop(predictor: Predictor, rate: int) -> int:
    return round(max(member.classifier.features.crop_seconds for member in predictor.members) * rate)


def _convert(predictor: Predictor, rate: int) -> bytes:
    graph = Graph(predictor.members).eval()
    if sum(tensor.nbytes for tensor in (*graph.parameters(), *graph.buffers())) > MOST_BYTES:
        raise UserError("This model is over 2 GB, the most that one ONNX file holds. Export fewer members.")
    try:
        with torch.no_grad(), graph.in_torch(), _quiet():
            program = torch.onnx.export(
                graph,
                (torch.zeros(2, 3 * _longest_crop(predictor, rate)),),
                input_names=["waveform"],
                output_names=["probabilities"],
                dynamic_shapes=({0: "batch", 1: "samples"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise _unfit(error.__cause__ or error) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.graph.metadata_props.clear()
    program.model.producer_name, program.model.producer_version = "asc-dist", version("asc-dist")
    about: dict[str, Any] = {
        "format": FORMAT,
        "classes": predictor.classes,
        "sample_rate": rate,
        "multi_label": predictor.multi_label,
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in about.items()})
    return program.model_proto.SerializeToString()


def _difference(content: bytes, predictor: Predictor, rate: int) -> float:
    """Over other batch sizes and lengths than were traced: under a frame, under a crop, and several crops."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    crop, random, differences = _longest_crop(predictor, rate), np.random.default_rng(0), []
    for_check = [_signals(random, *shape) for shape in ((1, 7), (3, crop // 2), (1, crop), (1, crop * 7 // 4))]
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        outputs = [session.run(None, {"waveform": waves})[0] for waves in for_check]
    except Exception as error:  # onnxruntime's errors have no base of their own
        raise _unfit(error) from error
    for waves, output in zip(for_check, outputs):
        expected = np.array([list(predictor.predict(wave, rate).probabilities.values()) for wave in waves])
        differences.append(np.abs(output - expected).max())
    return float(np.max(differences))


def _signals(random: np.random.Generator, batch: int, samples: int) -> np.ndarray:
    """A glide in noise, each swelling at its own pace, so that a misplaced crop shows."""
    time = np.arange(samples) / samples
    glide = np.sin(samples * time * (0.1 + random.uniform(0.1, 1.2, (batch, 1)) * time))
    swell = 1.1 + np.sin(random.uniform(5, 30, (2, batch, 1)) * time)
    return (0.05 * glide * swell[0] + random.normal(0, 0.02, (batch, samples)) * swell[1]).astype(np.float32)


def _unfit(error: BaseException) -> UserError:
    return UserError(
        f"This model can't be expressed in ONNX ({first_line(error)}). "
        "A network of your own must pass torch.export with a dynamic batch size."
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of things that users can't act on, and prints its whole graph when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
