"""Acoustic scene classifiers, trained on one machine or a SLURM cluster.

import asc_dist
model = asc_dist.load("runs/lcnn")
print(model.predict("street.wav").label)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from asc_dist.errors import Stopped, UserError

__all__ = [
    "Prediction",
    "Predictor",
    "Stopped",
    "UserError",
    "cross_validate",
    "evaluate",
    "export",
    "export_int8",
    "load",
    "prepare",
    "train_fold",
    "tune",
]

# Each is imported on first use, because `asc-dist --help` passes through here and can't afford torch.
_HOMES = {
    "Prediction": "inference.predictor",
    "Predictor": "inference.predictor",
    "load": "inference.predictor",
    "evaluate": "inference.evaluate",
    "export": "inference.export",
    "export_int8": "inference.export",
    "prepare": "data.prepare",
    "cross_validate": "workflows.crossval",
    "train_fold": "workflows.crossval",
    "tune": "workflows.tune.local",
}

if TYPE_CHECKING:
    from asc_dist.data.prepare import prepare
    from asc_dist.inference.evaluate import evaluate
    from asc_dist.inference.export import export, export_int8
    from asc_dist.inference.predictor import Prediction, Predictor, load
    from asc_dist.workflows.crossval import cross_validate, train_fold
    from asc_dist.workflows.tune.local import tune
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
