"""Every key of a recipe. The defaults are the paper's values, without its augmentation."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from asc_dist.errors import suggestion
from asc_dist.system.settings import Settings

Share = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Reference = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]
Kernel = Literal["rbf", "sigmoid"]
Combine = Literal["mean", "product"]

PAPERS_DATA = "dcase2020"  # the name of its data copy
# The settings that each built-in network takes, beside `name` and `start_from`.
NETWORK_KEYS = {
    "lcnn": {"attention", "dropout"},
    "se_resnet": set(),
    "tagging": {"tagger"},
    "tagger": {"width", "dropout"},
    "cp_resnet": {"width", "dropout", "regions"},
    "cp_mobile": {"width"},
    "backbone": {"backbone", "depth", "freeze", "dropout"},
}


def network_keys(name: str) -> set[str]:
    return {"name", "start_from"} | NETWORK_KEYS.get(name, {"options"})


class Data(Settings):
    validation: Share = 0.0
    balance: bool = False
    equal_bandwidth: bool | Literal["auto"] = "auto"
    share: float = Field(1.0, gt=0, le=1)


class Spectrogram(Settings):
    """The part of the front end that is computed once and cached."""

    sample_rate: int = Field(44100, ge=1000, le=384_000)
    pre_emphasis: Probability = 0.97
    bands: int = Field(128, ge=8, le=1024)
    fft: int = Field(2048, ge=16, le=65536)
    window: int = Field(1764, ge=16)
    window_shape: Literal["hamming", "hann"] = "hamming"
    hop: int = Field(882, ge=16, le=65536)
    low_hz: float = Field(0.0, ge=0)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.window > self.fft:
            raise ValueError(f"window ({self.window}) must not exceed fft ({self.fft})")
        if self.low_hz >= self.sample_rate / 2:
            raise ValueError(f"low_hz ({self.low_hz:g}) must be below half of sample_rate ({self.sample_rate})")
        if self.bands > self.fft // 4:
            raise ValueError(f"with fft = {self.fft}, many of {self.bands} bands would hold no FFT bin")
        return self


class Features(Spectrogram):
    crop_seconds: float = Field(5.0, gt=0, le=120)
    scale: Literal["power", "log", "decibel"] = "power"
    normalise: Literal["band", "crop", "level", "residual", "none"] = "band"

    @property
    def crop_frames(self) -> int:
        return self.frames_in(self.crop_seconds)

    def frames_in(self, seconds: float) -> int:
        return 1 + round(seconds * self.sample_rate) // self.hop

    def spectrogram_settings(self) -> dict[str, Any]:
        """Equal for settings that give the same spectrogram."""
        return self.model_dump(include=set(Spectrogram.model_fields))

    @model_validator(mode="after")
    def _long_enough(self) -> Self:
        if self.crop_frames < 4:
            raise ValueError(f"crop_seconds ({self.crop_seconds:g}) must span at least three hops")
        return self


class Waveform(Features):
    """Samples in rows of one hop, for a backbone with a front end of its own. It is derived, and in no recipe."""

    @classmethod
    def at(cls, sample_rate: int, asked: Features) -> Self:
        hop, fft = sample_rate // 100, 1 << (sample_rate // 16).bit_length()
        shared = asked.model_dump(include={"crop_seconds", "normalise"})
        return cls(sample_rate=sample_rate, bands=hop, hop=hop, fft=fft, window=fft, **shared)

    def frames_in(self, seconds: float) -> int:
        return round(seconds * self.sample_rate / self.hop)

    def spectrogram_settings(self) -> dict[str, Any]:
        return {"waveform": self.sample_rate, "hop": self.hop}


class Model(Settings):
    name: str = "lcnn"
    attention: Literal["cbam", "se", "both", "none"] | None = None
    dropout: Share | None = None
    width: int | None = Field(None, ge=1, le=1024)
    regions: int | None = Field(None, ge=1, le=64)
    tagger: str | None = None
    backbone: str | None = None
    depth: float | None = Field(None, gt=0, le=1)
    freeze: Probability | None = None
    options: dict[str, Any] | None = None
    start_from: str | None = None

    @property
    def is_users_own(self) -> bool:
        return ":" in self.name

    @property
    def is_frozen(self) -> bool:
        """Whether only a head learns, from a backbone's cached output."""
        return self.freeze == 1

    @model_validator(mode="after")
    def _applies(self) -> Self:
        if self.name not in NETWORK_KEYS and not self.is_users_own:
            raise ValueError(f"{self.name} is no network, nor a module:Class. {suggestion(self.name, NETWORK_KEYS)}")
        if foreign := sorted(set(self.model_dump(exclude_none=True)) - network_keys(self.name)):
            raise ValueError(f"{self.name} takes no {foreign[0]}, only {', '.join(sorted(network_keys(self.name)))}")
        if self.name == "tagging" and not self.tagger:
            raise ValueError("tagging needs a tagger: a run of tagger.toml, or a Hugging Face model")
        if self.name == "backbone" and not self.backbone:
            raise ValueError("backbone must be a Hugging Face name, such as timm/resnet18.a1_in1k, or a folder")
        return self


class Augment(Settings):
    band_mask: int = Field(0, ge=0)
    time_mask: int = Field(0, ge=0)
    mixup: float = Field(0.0, ge=0)
    mixstyle: Probability = 0.0
    mixstyle_alpha: float = Field(0.4, gt=0)
    microphone: Probability = 0.0
    microphone_folder: str | None = None
    gain_db: float = Field(0.0, ge=0, le=60)
    shift: bool = False
    extra: list[Reference] = []
    views: int = Field(0, ge=0, le=100)


class Train(Settings):
    epochs: Annotated[int, Field(ge=1, le=1_000_000)] | Literal["auto"] = 800
    batch_size: int = Field(24, ge=2, le=65536)
    accumulate: int = Field(1, ge=1, le=65536)
    seed: int = Field(0, ge=0, lt=2**32)
    optimiser: Literal["sgd", "adamw", "muon"] = "sgd"
    learning_rate: float = Field(1e-3, gt=0)
    final_learning_rate: float = Field(1e-6, ge=0)
    backbone_rate: float = Field(0.1, gt=0, le=1)
    momentum: Share = 0.9
    weight_decay: float = Field(1e-3, ge=0)
    schedule: Literal["restarts", "cosine"] = "restarts"
    period_epochs: int = Field(80, ge=1)
    warmup: Share = 0.0
    label_smoothing: Share = 0.0
    loss: Reference | None = None
    teacher: str | None = None
    teacher_weight: Probability = 0.9
    unlabelled: str | None = None
    average: Share = 0.0
    patience: int = Field(0, ge=0)
    checkpoint_seconds: float = Field(120.0, ge=0)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool | Literal["auto"] = "auto"
    trackers: list[Literal["tensorboard", "wandb", "mlflow"]] = []


class CrossValidation(Settings):
    folds: int | None = Field(None, ge=1, le=1000)
    hold_out_official_test: bool | Literal["auto"] = "auto"
    hold_out: str | None = None
    unseen_devices: list[str] = []
    tuned_on: list[str] = []  # hashes of the locations that chose these settings
    purpose: Literal["test", "trial", "final"] = "test"  # `tune` and `final` set the other two


class Budget(Settings):
    bytes: int | None = Field(None, ge=1)
    multiply_adds: int | None = Field(None, ge=1)


class Ensemble(Settings):
    members: list[str] = []
    kernels: list[Kernel] = ["rbf", "sigmoid"]
    combine: Combine = "mean"
    c: float = Field(1.0, gt=0)


class Recipe(Settings):
    description: str = ""
    published_accuracy: float | None = Field(None, ge=0, le=100)
    data: Data = Data()
    features: Features = Features()
    model: Model = Model()
    augment: Augment = Augment()
    train: Train = Train()
    cv: CrossValidation = CrossValidation()
    ensemble: Ensemble = Ensemble()
    budget: Budget = Budget()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.augment.time_mask >= self.features.crop_frames or self.augment.band_mask >= self.features.bands:
            raise ValueError(
                f"augment.time_mask ({self.augment.time_mask}) and augment.band_mask ({self.augment.band_mask}) could "
                f"hide all of a crop of {self.features.crop_frames} frames and {self.features.bands} bands. Lower them"
            )
        if self.train.patience and not self.data.validation:
            raise ValueError("train.patience needs clips to watch: set data.validation too, for example to 0.1")
        if self.augment.microphone_folder and not self.augment.microphone:
            raise ValueError("augment.microphone_folder does nothing while augment.microphone, its probability, is 0")
        if self.train.unlabelled and not self.train.teacher:
            raise ValueError("train.unlabelled needs train.teacher, whose outputs stand in for the labels")
        if self.augment.views and not self.model.is_frozen:
            raise ValueError("augment.views is for model.freeze = 1. Other networks get new views at every step")
        if self.augment.extra and self.model.is_frozen:
            raise ValueError(
                "augment.extra can't run before a frozen backbone, whose output is cached. Lower model.freeze"
            )
        return self

    @property
    def has_cached_network(self) -> bool:
        """Whether filling the cache runs a network, which a GPU speeds up."""
        return bool(self.model.tagger or self.train.teacher) or self.model.is_frozen

    def own_code(self) -> list[str]:
        """The user's network, augmentations and loss, as `module:name`."""
        network = [self.model.name] if self.model.is_users_own else []
        return [*network, *self.augment.extra, *filter(None, [self.train.loss])]

    def training_settings(self) -> dict[str, Any]:
        """By dotted key, the settings that decide what is learnt. The others may change while a run is under way."""
        free = {"checkpoint_seconds", "compile", "trackers"}
        sections = self.model_dump(exclude={"description", "published_accuracy", "ensemble", "budget"})
        return {f"{name}.{k}": v for name, section in sections.items() for k, v in section.items() if k not in free}
