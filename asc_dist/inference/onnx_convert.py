"""From a predictor to an ONNX model, and from that to the bytes of a file."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import onnx
import onnx_ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript.optimizer import optimize_ir

from asc_dist.errors import UserError, first_line
from asc_dist.inference.onnx_file import INPUT, OUTPUT, Metadata, shortened
from asc_dist.inference.onnx_graph import Graph
from asc_dist.inference.predictor import Predictor
from asc_dist.system.console import only_progress

OPSET = 18
VOTES = "votes"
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
        # The exporter prints its whole graph when it fails.
        with torch.no_grad(), graph.in_torch(), quiet(), only_progress():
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
    model.metadata_props.update(_metadata(predictor, rate).texts())
    proto = onnx_ir.to_proto(model)
    for part in (proto.graph, *proto.graph.input, *proto.graph.output, *proto.graph.initializer):
        part.ClearField("metadata_props")
    proto.graph.ClearField("value_info")
    return proto.SerializeToString()


def _metadata(predictor: Predictor, rate: int) -> Metadata:
    seen = shortened(each for member in predictor.members for each in member.classifier.seen_hashes)
    return Metadata(predictor.classes, rate, predictor.multi_label, predictor.threshold, longest_crop(predictor), seen)


def unfit(error: BaseException) -> UserError:
    return UserError(
        f"This model can't be expressed in ONNX ({first_line(error)}). "
        "A network of your own must pass torch.export with a dynamic batch size."
    )


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter and the quantiser warn of things that users can't act on."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
