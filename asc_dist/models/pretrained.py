"""A Hugging Face audio model as the frozen tagger."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from asc_dist import audio
from asc_dist.errors import UserError
from asc_dist.models import hub
from asc_dist.models.encoders.audio import load, run

BATCH = 8
UNORDERED = "set-"


class HubTagger:
    """No code from the model's repository is ever run."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        try:
            source = hub.find(name, revision, pickled_too=True)
            self.extractor, self.model = load(source, safetensors_only=False)
        except UserError as error:
            raise UserError(
                f"The tagger {name} is no finished run of tagger.toml, and no Hugging Face audio model. Train one with "
                f"`asc-dist train tagger --data DIR`, use the recipe tagging-ast, or set model.tagger. {error}"
            ) from error
        self.name, self.revision = source.name, source.revision
        # Each release of transformers may order and name the tensors in its own way.
        each = sorted(weights_digest([tensor]) for tensor in self.model.state_dict().values())
        self.digest = UNORDERED + hashlib.sha256("".join(each).encode()).hexdigest()[:16]

    def matches(self, digest: str) -> bool:
        """Whether these are the weights of a stored digest.

        Format 1 began with digests that follow the tensors' order. There a commit on the Hub is the better proof.
        """
        if digest.startswith(UNORDERED):
            return digest == self.digest
        return self.revision is not None or digest == weights_digest(self.model.state_dict().values())

    def place(self, torch_device: torch.device) -> "HubTagger":
        self.model.to(torch_device)
        return self

    def stretches(self, source: audio.Source, starts: list[float], seconds: float) -> Iterator[np.ndarray]:
        rate = self.extractor.sampling_rate
        return _stretches(audio.blocks(source, rate), [round(start * rate) for start in starts], round(seconds * rate))

    def embed(self, stretches: Iterator[np.ndarray]) -> Iterator[Tensor]:
        """The last hidden layer, pooled over time, of each stretch. They have one length, so none is padded."""
        while batch := list(islice(stretches, BATCH)):
            with torch.no_grad():
                output = run(self.extractor, self.model, batch)
            pooled = output.get("pooler_output")
            yield from (output.last_hidden_state.mean(1) if pooled is None else pooled).flatten(1).cpu()


def weights_digest(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def _stretches(blocks: Iterator[np.ndarray], starts: list[int], samples: int) -> Iterator[np.ndarray]:
    """Like a crop, a stretch repeats a clip that is too short. `starts` ascend."""
    held, dropped = np.empty(0, np.float32), 0
    for start in starts:
        while dropped + len(held) < start + samples and (block := next(blocks, None)) is not None:
            held = np.concatenate([held, block])
        held, dropped = held[start - dropped :], start
        yield np.resize(held, samples)
