"""From a predictor to an ONNX model, and from that to the bytes of a file."""

import base64
import copy
import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
import onnx_ir
import onnxruntime
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript.optimizer import optimize_ir

from asc_dist.errors import UserError, first_line
from asc_dist.inference.onnx_graph import Graph
from asc_dist.inference.predictor import Predictor

FORMAT = 1
OPSET = 18
INPUT, OUTPUT, VOTES = "waveform", "probabilities", "votes"
MOST_BYTES = 2**31 - 2**26  # protobuf's limit on one file, less room for the graph
MOST_FOLDED = 256  # values. A larger constant that the graph can build stays out of the file.


def longest_crop(predictor: Predictor) -> float:
    return max(member.classifier.features.crop_seconds for member in predictor.members)


def convert(predictor: Predictor, rate: int) -> onnx.ModelProto:
    """It has a second output for checks, the members' votes, and its nodes say which module they come from."""
    graph = Graph(predictor.members).eval()
    if sum(tensor.nbytes for tensor in (*graph.parameters(), *graph.buffers())) > MOST_BYTES:
        raise UserError("This model is over 2 GB, the most that one ONNX file holds. Export fewer members.")
    try:
        with torch.no_grad(), graph.in_torch(), quiet():
            program = torch.onnx.export(
                graph,
                (torch.zeros(2, round(3 * longest_crop(predictor) * rate)),),
                input_names=[INPUT],
                output_names=[OUTPUT, VOTES],
                dynamic_shapes=({0: "batch", 1: "samples"},),
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
            assert program is not None
            optimize_ir(program.model, output_size_limit=MOST_FOLDED)
    except torch.onnx.OnnxExporterError as error:
        raise unfit(error.__cause__ or error) from error
    return program.model_proto


def serialise(converted: onnx.ModelProto, predictor: Predictor, rate: int) -> bytes:
    """Names, shapes and stack traces would outweigh a small network, and hold this machine's paths."""
    model = onnx_ir.from_proto(copy.deepcopy(converted))  # it would rename the original's tensors
    graph = model.graph
    graph.outputs.pop()
    RemoveUnusedNodesPass()(model)
    values = list(graph.initializers.values())
    for node in graph.all_nodes():
        node.name = None
        node.metadata_props.clear()
        values += node.outputs
    for number, value in enumerate(values):
        if value.name and not value.is_graph_output():
            value.name = f"_{number:x}"
    model.producer_name, model.producer_version = "asc-dist", version("asc-dist")
    model.metadata_props.clear()
    model.metadata_props.update({key: json.dumps(value) for key, value in _about(predictor, rate).items()})
    proto = onnx_ir.to_proto(model)
    for part in (proto.graph, *proto.graph.input, *proto.graph.output, *proto.graph.initializer):
        part.ClearField("metadata_props")
    proto.graph.ClearField("value_info")
    return proto.SerializeToString()


def _about(predictor: Predictor, rate: int) -> dict[str, Any]:
    seen = {each & 0xFFFFFFFF for member in predictor.members for each in member.classifier.seen_hashes}
    calibration = predictor.members[0].calibration
    return {
        "format": FORMAT,
        "classes": predictor.classes,
        "sample_rate": rate,
        "multi_label": predictor.multi_label,
        "threshold": calibration.threshold if calibration else None,
        "crop_seconds": longest_crop(predictor),
        "seen": base64.b64encode(np.array(sorted(seen), "<u4").tobytes()).decode(),
    }


def session_of(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def unfit(error: BaseException) -> UserError:
    return UserError(
        f"This model can't be expressed in ONNX ({first_line(error)}). "
        "A network of your own must pass torch.export with a dynamic batch size."
    )


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter warns of things that users can't act on, and prints its whole graph when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
