"""How large a trained network is, and how much arithmetic it takes."""

from pathlib import Path

from asc_dist.models import model_file
from asc_dist.models.complexity import Size, measure, size_for
from asc_dist.system import tensor_file

BATCH_NORM_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def size_of(path: Path, trust_code: bool = False) -> Size:
    """Of the network in a model file, without its frozen tagger, which is never loaded."""
    tensors, header = model_file.read(path)
    if header.model.is_users_own and not trust_code:
        stored = tensor_file.under("network", tensors)
        count = sum(tensor.numel() for name, tensor in stored.items() if not name.endswith(BATCH_NORM_STATISTICS))
        return Size(count, None, header.features.crop_seconds)
    if header.backbone:
        classifier = model_file.load(path)
        return measure(classifier.network, classifier.features)
    return size_for(header.model, header.features, len(header.classes), header.tagger_size)
