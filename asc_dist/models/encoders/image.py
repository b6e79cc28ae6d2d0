"""A timm image model, which sees a spectrogram as a grey picture."""

from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from asc_dist.errors import UserError
from asc_dist.models.encoders.base import Encoder, kept, over_time
from asc_dist.models.hub import WEIGHTS, Source

REGIONS = 8  # of frequency. A picture means the same wherever it lies, and a sound does not.
POOLED_STAGES = 2


class ImageEncoder(Encoder):
    def __init__(self, about: dict[str, Any], depth: float, source: Source | None = None) -> None:
        """With the weights of `source`, if there is one."""
        super().__init__()
        self.about, config = about, about["config"]
        # Whatever a file says, timm must fetch and unpickle nothing.
        if not timm.is_model(architecture := config["architecture"]) or ":" in architecture:
            raise UserError(f"timm {timm.__version__} has no {architecture}, which {about['name']} needs. Upgrade it.")
        options = {k: v for k, v in config.get("model_args", {}).items() if not k.startswith(("pretrained", "checkp"))}
        trained = {k: v for k, v in config.get("pretrained_cfg", {}).items() if k in _DESCRIPTIVE}
        model: Any = timm.create_model(
            architecture,
            pretrained=source is not None,
            pretrained_cfg={"source": "", **trained, "file": source and str(source.folder / WEIGHTS)},
            **options | {"in_chans": 1, "num_classes": 0},
        )
        if not hasattr(model, "forward_intermediates"):
            raise UserError(f"timm gives no feature maps for {about['name']}. Choose another model.backbone.")
        self.stages = list(range(kept(len(model.feature_info), depth)))[-POOLED_STAGES:]
        self.picture = list(trained["input_size"][1:]) if trained.get("fixed_input_size") else None
        model.prune_intermediate_layers(self.stages, prune_norm=True)
        self.model = model.to(memory_format=torch.channels_last).eval()
        with torch.no_grad():
            self.size = self(torch.zeros(1, 1, *trained.get("input_size", (1, 224, 224))[1:])).shape[1]

    def forward(self, crops: Tensor) -> Tensor:
        if self.picture:
            crops = F.interpolate(crops, self.picture, mode="bilinear")
        stages = self.model.forward_intermediates(crops, indices=self.stages, stop_early=True, intermediates_only=True)
        return torch.cat([_in_regions(over_time(maps, 3)) for maps in stages], 1)


_DESCRIPTIVE = ("input_size", "fixed_input_size", "first_conv", "classifier", "num_classes")


def _in_regions(values: Tensor) -> Tensor:
    """(batch, channels, rows) -> (batch, channels * REGIONS). Adaptive pooling, in a form that ONNX has."""
    rows = values.shape[2]
    edges = [(region * rows // REGIONS, -(-(region + 1) * rows // REGIONS)) for region in range(REGIONS)]
    return torch.cat([values[:, :, first:last].mean(2) for first, last in edges], 1)
