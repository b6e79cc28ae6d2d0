"""A transformers audio model, which hears waveforms through its own feature extractor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from asc_dist.errors import UserError, first_line
from asc_dist.models.encoders.base import Encoder, kept, over_time
from asc_dist.models.hub import Source
from asc_dist.recipe.schema import Features, Waveform
from asc_dist.system.imports import require_extra

# Dropped layers leave processes with different gradients, and the masks come from NumPy's global generator.
REPEATABLE = {"layerdrop": 0.0, "encoder_layerdrop": 0.0, "apply_spec_augment": False}
AST_FRAMES_PER_SECOND = 100


def _transformers() -> Any:
    require_extra("hub", "transformers")
    import transformers

    transformers.logging.set_verbosity_error()  # it would list the unused weights of the model's own head
    transformers.logging.disable_progress_bar()
    return transformers


def load(source: Source, *, safetensors_only: bool = True) -> tuple[Any, Any]:
    """The feature extractor and the encoder. No code from the model's repository is ever run."""
    transformers = _transformers()
    try:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(source.folder, trust_remote_code=False)
        if not hasattr(extractor, "sampling_rate"):
            raise ValueError("it takes no audio")
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)  # for weights that the file lacks, so that digests are stable
            options = {"trust_remote_code": False, "use_safetensors": safetensors_only or None}
            model, found = transformers.AutoModel.from_pretrained(
                source.folder, dtype=torch.float32, output_loading_info=True, **options
            )
        if len(found["missing_keys"]) > len(model.state_dict()) / 2:  # transformers would leave them random
            raise ValueError("its weights are not those of the network in its config.json")
    except Exception as error:  # safetensors' errors have no base of their own
        raise UserError(
            f"{source.name} is no audio model that transformers can load ({first_line(error)}). "
            "Name one such as openai/whisper-tiny or, as a backbone, a timm model such as timm/resnet18.a1_in1k."
        ) from error
    return extractor, _encoder_of(model)


def _encoder_of(model: Any) -> Any:
    return (model.get_encoder() if model.config.is_encoder_decoder else model).eval()


def run(extractor: Any, model: Any, waves: Sequence[np.ndarray]) -> Any:
    """The model's output for waves of one length."""
    with torch.autocast("cpu", enabled=False):
        inputs = extractor(list(waves), sampling_rate=extractor.sampling_rate, return_tensors="pt")
    return model(**inputs.to(model.device))


class AudioEncoder(Encoder):
    def __init__(self, about: dict[str, Any], depth: float, source: Source | None = None) -> None:
        """With the weights of `source`, if there is one."""
        super().__init__()
        if source:
            self.extractor, self.model = load(source)
            about = about | {"extractor": self.extractor.to_dict()}
        else:
            self.extractor, self.model = _rebuilt(about)
        self.about, config = about, self.model.config
        for key, value in REPEATABLE.items():
            for part in (config, *self.model.modules()):
                if hasattr(part, key):
                    setattr(part, key, value)
        if depth < 1:
            count = getattr(config, "num_hidden_layers", None)
            stacks = [part for part in self.model.modules() if isinstance(part, nn.ModuleList) and len(part) == count]
            if not stacks:
                raise UserError(f"{about['name']} has no single stack of layers to cut. Set model.depth=1.0")
            del stacks[-1][kept(len(stacks[-1]), depth) :]
        self.portable: Callable[[Tensor], Tensor] | None = None  # stands in for the extractor in an export
        with torch.no_grad():
            self.size = self(torch.zeros(1, 1, self.extractor.sampling_rate, 1)).shape[1]

    @property
    def longest_seconds(self) -> float | None:
        """Whisper's and AST's extractors pad or cut all audio to one length."""
        if frames := getattr(self.extractor, "max_length", None):
            return frames / AST_FRAMES_PER_SECOND
        return getattr(self.extractor, "chunk_length", None)

    def features(self, asked: Features) -> Features:
        if self.longest_seconds and asked.crop_seconds > self.longest_seconds:
            raise UserError(
                f"{self.about['name']} hears at most {self.longest_seconds:g} s at a time. "
                f"Lower features.crop_seconds from {asked.crop_seconds:g} to that."
            )
        return Waveform.at(self.extractor.sampling_rate, asked)

    def forward(self, crops: Tensor) -> Tensor:
        waves = crops[:, 0].mT.flatten(1)
        if self.portable:
            output = self.model(self.portable(waves))
        else:
            output = run(self.extractor, self.model, list(waves.float().cpu().numpy()))
        hidden = output.last_hidden_state
        if (pooled := output.get("pooler_output")) is not None:  # what the model's own classifier was trained on
            return pooled.flatten(1).float()
        if self.longest_seconds:  # the rest is padding
            heard = waves.shape[1] / self.extractor.sampling_rate / self.longest_seconds
            hidden = hidden[:, : kept(hidden.shape[1], heard)]
        return over_time(hidden, 1)


def _rebuilt(about: dict[str, Any]) -> tuple[Any, Any]:
    transformers = _transformers()
    # An attention implementation can name code on the Hub.
    settings = {key: value for key, value in about["config"].items() if "implementation" not in key}
    kind = getattr(transformers, about["extractor"]["feature_extractor_type"], None)
    known = isinstance(kind, type) and issubclass(kind, transformers.SequenceFeatureExtractor)
    if not (kind and known and settings.get("model_type") in transformers.CONFIG_MAPPING):
        raise UserError(f"transformers {transformers.__version__} can't build {about['name']}. Upgrade it.")
    config = transformers.AutoConfig.for_model(**settings)
    model = transformers.AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
    return kind.from_dict(dict(about["extractor"])), _encoder_of(model)
