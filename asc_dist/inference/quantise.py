"""Turns an ONNX model's networks into 8-bit integers, and measures what that costs on held-out clips.

The front end, the crops and any SVMs stay in floats: a power spectrum spans far more than 256 levels.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from asc_dist import audio
from asc_dist.data.copy import Copy
from asc_dist.ensemble.folder import Member
from asc_dist.errors import UserError, first_line
from asc_dist.inference.onnx_convert import VOTES, quiet
from asc_dist.inference.onnx_file import INPUT, session_of
from asc_dist.scoring import metrics
from asc_dist.scoring.scores import Scores
from asc_dist.system.console import progress
from asc_dist.system.cpus import granted_cpus

CALIBRATION_CLIPS, CALIBRATION_SECONDS = 32, 10
CHECKED_CLIPS, CHECKED_SECONDS = 2000, 60  # the most: the graph runs all of a clip's crops at once
MOST_LOSS, CHANCE_CLIPS = 0.02, 2  # so many clips change by chance in a small test set
PRODUCTS = {"Conv", "Gemm", "MatMul"}


class Int8Accuracy(NamedTuple):
    """On held-out clips. For tags it is the lwlrap."""

    before: float
    after: float
    clips: int
    multi_label: bool
    model: Path  # that was scored: the one exported, or else the cross-validation behind a final model

    @property
    def loses_much(self) -> bool:
        return not self.before - self.after <= max(MOST_LOSS, (CHANCE_CLIPS + 0.5) / self.clips)

    def __str__(self) -> str:
        return (
            f"{'lwlrap' if self.multi_label else 'Accuracy'} on {self.clips:,} held-out clips of {self.model}: "
            f"{100 * self.before:.1f}% in float32, {100 * self.after:.1f}% in int8."
        )


@dataclass(frozen=True)
class Clips:
    """Those that set the integers' ranges, and those that check the result. None does both."""

    copy: Copy
    members: Sequence[Member]
    calibration: list[int]
    held_out: list[int]

    @classmethod
    def of(cls, copy: Copy, members: Sequence[Member]) -> "Clips":
        """Calibration takes training clips if the copy has any."""
        trainers = [sum(member.trained_on(clip) for member in members) for clip in copy.clips]
        trained = [i for i, count in enumerate(trainers) if count] or list(range(len(trainers)))
        calibration = _spread(trained, min(CALIBRATION_CLIPS, max(1, len(trained) // 4)))
        known = set(members[0].classifier.classes)
        unseen = (i for i, count in enumerate(trainers) if count < len(members) and i not in calibration)
        labelled = [i for i in unseen if (labels := copy.clips[i].labels) and known.issuperset(labels)]
        return cls(copy, members, calibration, _spread(labelled, CHECKED_CLIPS))

    def waves(self, clips: Sequence[int], seconds: float, title: str) -> Iterator[dict[str, np.ndarray]]:
        rate = self.members[0].classifier.features.sample_rate
        with progress(title, len(clips)) as advance:
            for clip in clips:
                yield {INPUT: audio.read(self.copy.audio(clip), rate)[None, : round(seconds * rate)]}
                advance()


def quantise(model: onnx.ModelProto, clips: Clips) -> onnx.ModelProto:
    """Weights get a scale for each channel, and activations one for each tensor, from their range on the clips."""
    if not (nodes := _network_nodes(model.graph)):
        raise UserError("This network has no convolution or linear layer to quantise. Export it without --int8.")
    waves = clips.waves(clips.calibration, CALIBRATION_SECONDS, "Calibrating")

    class Reader(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(waves, None)

    with tempfile.TemporaryDirectory() as folder, quiet():
        onnx.save(model, source := Path(folder, "float32.onnx"))
        try:
            quantize_static(
                source,
                result := Path(folder, "int8.onnx"),
                Reader(),
                op_types_to_quantize=sorted({node.op_type for node in nodes}),
                nodes_to_quantize=[node.name for node in nodes],
                per_channel=True,
                reduce_range=True,  # without VNNI, x86's sums of 8-bit products saturate
                extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},  # logits stay smooth
            )
        except (UserError, OSError):
            raise
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise UserError(f"This model can't be quantised ({first_line(error)}). Leave out --int8.") from error
        return onnx.load(result)


def compare(before: onnx.ModelProto, after: onnx.ModelProto, clips: Clips, name: Path) -> Int8Accuracy:
    """Each clip is scored by the members that never trained on it."""
    sessions = [session_of(each.SerializeToString(), granted_cpus()) for each in (before, after)]
    classifier = clips.members[0].classifier
    scored, rows = [clips.copy.clips[i] for i in clips.held_out], []
    for wave, clip in zip(clips.waves(clips.held_out, CHECKED_SECONDS, "Checking"), scored, strict=True):
        voters = [not member.trained_on(clip) for member in clips.members]
        rows.append([session.run([VOTES], wave)[0][0, voters].mean(0) for session in sessions])
    outcomes = metrics.lwlrap_outcomes if classifier.multi_label else metrics.accuracy_outcomes
    both = (Scores.held_out(classifier.classes, scored, each, classifier.multi_label) for each in np.stack(rows, 1))
    first, second = (float(outcomes(scores).per_seed()[0]) for scores in both)
    return Int8Accuracy(first, second, len(scored), classifier.multi_label, name)


def _network_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The networks' layers with weights, and the sums and ReLUs between them, so that no floats come in between."""
    weights, nodes, integers = {tensor.name for tensor in graph.initializer}, [], set[str]()
    for node in graph.node:
        in_network = any(".network" in entry.value for entry in node.metadata_props if entry.key.endswith("scopes"))
        is_layer = node.op_type in PRODUCTS and node.input[1] in weights and in_network
        if is_layer or (node.op_type in ("Add", "Relu") and integers.issuperset(node.input)):
            nodes.append(node)
            integers.update(node.output if node.op_type not in ("Gemm", "MatMul") else ())
    return nodes


def _spread(clips: list[int], most: int) -> list[int]:
    """Copies tend to list a class at a time."""
    return clips if len(clips) <= most else [clips[i * len(clips) // most] for i in range(most)]
