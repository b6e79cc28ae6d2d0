"""A network with its front end, classes and tagger: all that it takes to score audio."""

import json

import torch
from torch import Tensor, nn

from asc_dist import models
from asc_dist.features.waveform import front_end_for
from asc_dist.models.backbone import Backbone
from asc_dist.models.encoders.base import Encoder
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
        encoder: Encoder | None = None,
    ) -> None:
        """`encoder` is that of `model.backbone`."""
        super().__init__()
        features = encoder.features(features) if encoder else features
        self.features, self.model, self.classes, self.multi_label = features, model, classes, multi_label
        self.front_end = front_end_for(features)
        self.network = (
            Backbone(len(classes), encoder, model.freeze or 0.0, model.dropout or 0.0)
            if encoder
            else models.build(model, len(classes), features.bands, features.crop_frames, tagger_size)
        )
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

    @property
    def backbone(self) -> Backbone:
        """The network, of a model that has `model.backbone`."""
        assert isinstance(self.network, Backbone)
        return self.network

    @property
    def encoder_key(self) -> str:
        """Equal for classifiers whose frozen backbones make the same of the same audio."""
        settings = {key: value for key, value in self.backbone.encoder.about.items() if key in ("config", "extractor")}
        parts = [self.backbone.digest, settings, self.model.depth, self.features.model_dump()]
        return json.dumps([*parts, self.front_end.hidden_bands], sort_keys=True)

    def place(self, torch_device: torch.device) -> "Classifier":
        """Move to a torch device, ready to score."""
        if isinstance(self.tagger, HubTagger):
            self.tagger.place(torch_device)
        return self.to(torch_device).eval()

    def forward(self, crops: Tensor, *tagger_embedding: Tensor) -> tuple[Tensor, Tensor]:
        """(crops, bands, frames) of log power -> probabilities, (crops, classes), and embeddings."""
        return self._classify(self.network.embed(self.front_end(crops)[:, None], *tagger_embedding))

    def encode(self, crops: Tensor) -> Tensor:
        """The first part of `forward`, which the folds of a frozen backbone share."""
        return self.backbone.encoder(self.front_end(crops)[:, None])

    def from_encoded(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        """The rest of `forward`."""
        return self._classify(self.backbone.standardise(encoded))

    def _classify(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.network.head(embeddings)
        return logits.sigmoid() if self.multi_label else logits.softmax(1), embeddings
