"""How large a trained network is, and how much arithmetic a crop costs it."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from asc_dist import models
from asc_dist.models import model_file
from asc_dist.system import tensor_file

BATCH_NORM_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


class Size(NamedTuple):
    parameters: int
    multiply_adds: int | None  # of the convolutions and matrix products for one crop
    crop_seconds: float


def size_of(path: Path, trust_code: bool = False) -> Size:
    """Of the network in a model file, without its frozen tagger, which is never loaded."""
    tensors, header = model_file.read(path)
    model, features = header.model, header.features
    if model.is_users_own and not trust_code:
        stored = tensor_file.under("network", tensors)
        count = sum(tensor.numel() for name, tensor in stored.items() if not name.endswith(BATCH_NORM_STATISTICS))
        return Size(count, None, features.crop_seconds)
    # On a CPU our first layers are restated for speed, with more arithmetic. Others' code may need real values.
    place = "cpu" if model.is_users_own or header.backbone else "meta"
    with torch.random.fork_rng([]), torch.device(place), torch.no_grad():
        tagger_size, shape = header.tagger_size, (features.bands, features.crop_frames)
        if header.backbone:
            classifier = model_file.load(path).requires_grad_(False)
            network, shape = classifier.network, (features.bands, classifier.features.crop_frames)
        else:
            network = models.build(model, len(header.classes), *shape, tagger_size).eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, 1, *shape), *([torch.zeros(1, tagger_size)] if tagger_size else []))
    count = sum(parameter.numel() for parameter in network.parameters())
    return Size(count, counter.get_total_flops() // 2, features.crop_seconds)
