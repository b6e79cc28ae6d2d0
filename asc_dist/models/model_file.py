"""model.safetensors: a classifier's weights, classes, front end and tagger."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from asc_dist.errors import UserError
from asc_dist.models import encoders
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger
from asc_dist.recipe.schema import Features, Model
from asc_dist.system import source_code, tensor_file
from asc_dist.system.files import Damaged
from asc_dist.system.tensor_file import Tensors

FORMAT = 2  # 1 had no `top_hz`, and its readers would ignore it
PROBE_TOLERANCE = 0.01  # of the largest value, which allows for a GPU's TF32


def save(classifier: Classifier, path: Path) -> None:
    tensors = classifier.state_dict() | {"marks": torch.tensor(sorted(classifier.seen_hashes), dtype=torch.int64)}
    tensors |= {"probe": _probe(classifier)} if classifier.code else {}
    tensor_file.write(path, tensors, _describe(classifier), FORMAT)


class Header(NamedTuple):
    features: Features
    model: Model
    classes: list[str]
    multi_label: bool
    tagger_size: int | None
    tagger: "Header | None"  # one of ours, whose weights are in the file too
    hub_tagger: dict[str, Any] | None  # `name`, `revision` and `digest`
    top_hz: float | None
    by_file: bool | None
    code: dict[str, str]
    backbone: dict[str, Any] | None  # `name`, `revision`, `licence`, and the settings that build it


def read(path: Path) -> tuple[Tensors, Header]:
    """The file's contents, without building or importing anything."""
    tensors, about = tensor_file.read(path, FORMAT)
    if "classes" not in about:
        raise UserError(f"{path} is not a finished model. Name a fold's model.safetensors, or its folder.")
    if "marks" not in tensors:
        raise Damaged(path, "it lacks marks")
    return tensors, _header(about, path)


def seen_hashes(path: Path) -> set[int]:
    return set(read(path)[0]["marks"].tolist())


def load(path: Path, *, trust_code: bool | str = False) -> Classifier:
    """On the CPU, ready to score. A user's own class is imported only if `trust_code` is True or is its name."""
    tensors, header = read(path)
    with torch.random.fork_rng([]):
        classifier = _build(header, path, trust_code)
    classifier.seen_hashes = set(tensors.pop("marks").tolist())
    probe = tensors.pop("probe", None)
    try:
        classifier.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(f"The weights in {path} don't fit {classifier.model.name} as it is now. {error}") from None
    if probe is not None and source_code.changed(header.code) and not _agrees(_probe(classifier), probe):
        raise UserError(
            f"The code of {classifier.model.name} has changed since {path} was trained, and gives other results with "
            "its weights. Restore that code, or train again."
        )
    return classifier.eval()


@torch.no_grad()
def _probe(classifier: Classifier) -> torch.Tensor:
    """What the network makes of fixed noise, which tells an edit that matters from one that doesn't."""
    shape = 2, 1, classifier.features.bands, classifier.features.crop_frames
    noise = torch.from_numpy(np.random.RandomState(0).standard_normal(shape)).float()  # a stream that never changes
    embeddings = classifier.eval().network.embed(noise.to(classifier.torch_device))
    return torch.cat([embeddings, classifier.network.head(embeddings)], 1).cpu()


def _agrees(found: torch.Tensor, stored: torch.Tensor) -> bool:
    return found.shape == stored.shape and bool((found - stored).abs().max() <= PROBE_TOLERANCE * stored.abs().max())


def _describe(classifier: Classifier) -> dict[str, Any]:
    about = {
        "features": classifier.features.model_dump(),
        "model": classifier.model.model_dump(exclude_none=True),
        "classes": classifier.classes,
        "multi_label": classifier.multi_label,
        "guide_size": classifier.tagger_size,
        "top_hz": classifier.front_end.top_hz,
        "by_file": classifier.by_file,
        "code": classifier.code,
    }
    if classifier.model.backbone:
        about["backbone"] = classifier.backbone.encoder.about
    if isinstance(tagger := classifier.tagger, HubTagger):
        return about | {"hub_tagger": {"name": tagger.name, "revision": tagger.revision, "digest": tagger.digest}}
    return about | ({"tagger": _describe(tagger)} if tagger else {})


def _header(about: dict[str, Any], path: Path) -> Header:
    features, model = Features.parse(about["features"], path), Model.parse(about["model"], path)
    return Header(
        features,
        model,
        about["classes"],
        about["multi_label"],
        about["guide_size"],
        _header(about["tagger"], path) if "tagger" in about else None,
        about.get("hub_tagger"),
        about.get("top_hz"),
        about.get("by_file"),
        about.get("code", {}),
        about.get("backbone"),
    )


def _build(header: Header, path: Path, trust_code: bool | str) -> Classifier:
    model = header.model
    if model.is_users_own and trust_code not in (True, model.name):
        raise UserError(
            f"{path} needs the class {model.name}, and importing it runs its code. "
            "If you trust that module, add --trust-code (in Python, trust_code=True)."
        )
    tagger: Classifier | HubTagger | None = _build(header.tagger, path, trust_code) if header.tagger else None
    if hub := header.hub_tagger:
        tagger = HubTagger(hub["name"], hub["revision"])
        if not tagger.matches(hub["digest"]):
            raise UserError(f"The tagger {hub['name']} has changed since {path} was trained. Restore it.")
    classifier = Classifier(
        header.features,
        model,
        header.classes,
        multi_label=header.multi_label,
        tagger=tagger,
        tagger_size=header.tagger_size,
        encoder=encoders.rebuilt(header.backbone, model) if header.backbone else None,
    )
    classifier.front_end.limit(header.top_hz)
    classifier.by_file, classifier.code = header.by_file, header.code
    return classifier
