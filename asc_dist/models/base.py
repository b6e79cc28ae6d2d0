"""What every network offers to training, scoring and export."""

from torch import Tensor, nn


class Network(nn.Module):
    """A classifier split into an embedding and the last layer, so that an SVM can take the latter's place."""

    head: nn.Linear

    def embed(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        """(batch, 1, bands, frames) -> (batch, embedding). A guided network also takes (batch, tagger_size)."""
        raise NotImplementedError

    def forward(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        """(batch, 1, bands, frames) -> logits, (batch, classes)."""
        return self.head(self.embed(crops, *tagger_embedding))

    def learning_part(self) -> nn.Module:
        """What the training loop runs. Its tensors have the same names as in the whole network."""
        return self
