"""A network with its front end, classes and tagger: all that it takes to score audio."""

import torch
from torch import Tensor, nn

from asc_dist import models
from asc_dist.features.frontend import FrontEnd
from asc_dist.models.pretrained import HubTagger, weights_digest
from asc_dist.recipe.schema import Features, Model


class Classifier(nn.Module):
    def __init__(
        self,
        features: Features,
        model: Model,
        classes: list[str],
        *,
        multi_label: bool = False,
        tagger: "Classifier | HubTagger | None" = None,
        tagger_size: int | None = None,
    ) -> None:
        super().__init__()
        self.features, self.model, self.classes, self.multi_label = features, model, classes, multi_label
        self.front_end = FrontEnd(features)
        self.network = models.build(model, len(classes), features.bands, features.crop_frames, tagger_size)
        self.network.to(memory_format=torch.channels_last)
        self.tagger, self.tagger_size = tagger, tagger_size
        self.seen_hashes: set[int] = set()  # of all that it, its tagger and the model it started from have trained on
        self.by_file: bool | None = None  # whether its training data had no locations; 0.1.0 did not record it
        self.code: dict[str, str] = {}  # the digest of a user's own network, as it was trained

    @property
    def torch_device(self) -> torch.device:
        return self.front_end.window.device

    @property
    def digest(self) -> str:
        hidden = [torch.tensor([self.front_end.hidden_bands])] if self.front_end.hidden_bands else []
        return weights_digest([*self.state_dict().values(), *hidden])

    def place(self, torch_device: torch.device) -> "Classifier":
        """Move to a torch device, ready to score."""
        if isinstance(self.tagger, HubTagger):
            self.tagger.place(torch_device)
        return self.to(torch_device).eval()

    def forward(self, crops: Tensor, *tagger_embedding: Tensor) -> tuple[Tensor, Tensor]:
        """(crops, bands, frames) of log power -> probabilities, (crops, classes), and embeddings."""
        embeddings = self.network.embed(self.front_end(crops)[:, None], *tagger_embedding)
        logits = self.network.head(embeddings)
        return logits.sigmoid() if self.multi_label else logits.softmax(1), embeddings
