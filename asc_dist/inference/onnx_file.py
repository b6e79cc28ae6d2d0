"""An export's format: its input, its output and its metadata. Nothing here imports torch."""

import base64
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from asc_dist.errors import UserError
from asc_dist.inference.steps import Threshold
from asc_dist.system.files import check_format

if TYPE_CHECKING:  # an optional extra
    from onnxruntime import InferenceSession

FORMAT = 1
INPUT, OUTPUT = "waveform", "probabilities"


class Metadata(NamedTuple):
    """The first exports have only the fields without a default."""

    classes: list[str]
    sample_rate: int
    multi_label: bool
    threshold: Threshold = None
    crop_seconds: float = 5.0
    seen: np.ndarray = np.zeros(0, "<u4")  # from `shortened`

    def texts(self) -> dict[str, str]:
        about = {"format": FORMAT, **self._asdict(), "seen": base64.b64encode(self.seen.tobytes()).decode()}
        return {key: json.dumps(value) for key, value in about.items()}

    @classmethod
    def read(cls, session: "InferenceSession", path: Path) -> "Metadata":
        texts = session.get_modelmeta().custom_metadata_map  # other tools add keys of their own
        try:
            check_format(path, json.loads(texts["format"]), FORMAT)
            about = {key: json.loads(texts[key]) for key in cls._fields if key in texts}
            about["seen"] = np.frombuffer(base64.b64decode(about.get("seen", "")), "<u4")
            return cls(**about)
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{path} lacks the metadata that `asc-dist export` writes. Export it again.") from None


def shortened(hashes: Iterable[int]) -> np.ndarray:
    """Their low 32 bits, sorted. Whole hashes could outweigh a small network."""
    return np.array(sorted({each & 0xFFFFFFFF for each in hashes}), "<u4")


def session_of(model: Path | bytes, threads: int) -> "InferenceSession":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leaves the cores to the decoder
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
