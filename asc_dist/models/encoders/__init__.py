"""The libraries' pretrained networks, each as a function from crops to one vector a crop."""

import copy
import json
from functools import lru_cache
from typing import Any

import torch

from asc_dist.errors import UserError, first_line
from asc_dist.models import hub
from asc_dist.models.encoders.base import Encoder
from asc_dist.recipe.schema import Model


def pretrained(settings: Model) -> Encoder:
    """`model.backbone`, with its pretrained weights."""
    source = hub.find(_hub_name(settings.backbone or ""))
    weights = sorted(source.folder.glob("*.safetensors"))
    if source.config and not weights:
        raise UserError(
            f"{source.name} has no {hub.WEIGHTS}. Other formats are pickles, which can run code. If you trust the "
            "model, load it with its library, save it as safetensors, and name that folder."
        )
    return copy.deepcopy(_loaded(source, settings.depth or 1.0, tuple(path.stat().st_mtime_ns for path in weights)))


def rebuilt(about: dict[str, Any], settings: Model) -> Encoder:
    """From an encoder's `about`, ready to take a model file's weights. It needs no network."""
    return copy.deepcopy(_empty(json.dumps(about), settings.depth or 1.0))


def _hub_name(name: str) -> str:
    """timm's users know its models without the owner, as resnet18 or resnet18.a1_in1k."""
    if "/" in name or hub.is_folder(name):
        return name
    import timm

    known = timm.models.get_pretrained_cfg(name) if timm.models.is_model_pretrained(name) else None
    return (known and known.hf_hub_id) or name


@lru_cache(1)  # every fold asks for it
def _loaded(source: hub.Source, depth: float, _modified: tuple[int, ...]) -> Encoder:
    about = {"name": source.name, "revision": source.revision, "licence": source.licence, "config": source.config}
    return _build(about, depth, source)


@lru_cache(1)  # every fold of an ensemble asks for it
def _empty(about: str, depth: float) -> Encoder:
    return _build(json.loads(about), depth, None)


def _build(about: dict[str, Any], depth: float, source: hub.Source | None) -> Encoder:
    kind: Any
    if "architecture" in about["config"]:  # each library takes seconds to import
        from asc_dist.models.encoders.image import ImageEncoder as kind
    else:
        from asc_dist.models.encoders.audio import AudioEncoder as kind
    try:
        with torch.random.fork_rng([]):
            return kind(about, depth, source).eval()
    except UserError:
        raise
    except Exception as error:  # whatever the library makes of damaged files or an unusual model
        raise UserError(
            f"The backbone {about['name']} can't be built ({first_line(error)}). Fetch it again, or choose another."
        ) from error
