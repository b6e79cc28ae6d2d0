"""A search space: the values that `--try` allows for each key. Values are text, as `--set` takes them."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, get_args

from asc_dist.errors import UserError
from asc_dist.recipe.load import parse_value
from asc_dist.recipe.schema import Recipe

Values = dict[str, str]
FORMS = "a list, such as train.batch_size=16,32,64, or a range, such as train.learning_rate=1e-4:1e-1"
WIDE = 10  # a range whose ends are this many times apart is searched on a log scale
DIGITS = 3
_NUMBER = r"\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*"


@dataclass(frozen=True)
class Choice:
    texts: list[str] = field(compare=False)
    values: list[Any]

    @property
    def size(self) -> float:
        return len(self.texts)

    def landmarks(self) -> list[str]:
        return self.texts

    def every(self) -> list[str]:
        return self.texts

    def find(self, value: Any) -> str | None:
        return self.texts[self.values.index(value)] if value in self.values else None


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    whole: bool

    @property
    def log(self) -> bool:
        return 0 < WIDE * self.low <= self.high * (1 + 1e-9)

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.whole else math.inf

    def landmarks(self) -> list[str]:
        return [self.text(self.low), self.text(self.high)]

    def every(self) -> list[str]:
        return [str(value) for value in range(int(self.low), int(self.high) + 1)]

    def find(self, value: Any) -> str | None:
        return repr(value) if type(value) in (int, float) and self.low <= value <= self.high else None

    def position(self, value: float) -> float:
        """From 0 at the low end to 1 at the high one, on the scale of the search."""
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def text(self, value: float) -> str:
        """Rounded to what a person would type."""
        if self.whole:
            return str(int(value))
        digits = DIGITS + max(0, int(math.log10(max(abs(self.low), abs(self.high)) / (self.high - self.low))))
        inside = self.low < value < self.high
        return repr(min(max(float(f"{value:.{digits}g}") if inside else value, self.low), self.high))


@dataclass(frozen=True)
class Space:
    keys: dict[str, Choice | Range]

    @classmethod
    def parse(cls, texts: Sequence[str]) -> "Space":
        """Each text is `KEY=A,B,C` or `KEY=LOW:HIGH`."""
        keys: dict[str, Choice | Range] = {}
        for text in texts:
            key, _, typed = (part.strip() for part in text.partition("="))
            if not (typed and key):
                raise UserError(f"--try {text} needs a key and {FORMS}.")
            if key in keys:
                raise UserError(f"--try names {key} twice. Give all of its values at once, with commas between them.")
            if key.partition(".")[0] == "cv" or key in ("data", "data.validation"):
                raise UserError(
                    f"{key} decides which clips are scored, so its trials couldn't be compared. Fix it with --set."
                )
            ends = re.fullmatch(f"{_NUMBER}:{_NUMBER}", typed)
            keys[key] = _range(key, *ends.groups()) if ends else _choice(key, typed)
        if not keys:
            raise UserError(f"Say what to search with --try and {FORMS}.")
        return cls(keys)

    @property
    def size(self) -> float:
        """How many different trials there are."""
        return math.prod(own.size for own in self.keys.values())

    def grid(self) -> Iterator[Values]:
        """Of a finite space."""
        return (dict(zip(self.keys, texts)) for texts in product(*(own.every() for own in self.keys.values())))

    def around(self, key: str, text: str) -> Iterator[Values]:
        """That value, with each combination of the other keys' listed values and ends."""
        options = ([text] if name == key else own.landmarks() for name, own in self.keys.items())
        return (dict(zip(self.keys, texts)) for texts in product(*options))

    def find(self, recipe: Recipe) -> Values | None:
        """The recipe's own settings, if they lie in the space."""
        settings, values = recipe.model_dump(), {}
        for key, own in self.keys.items():
            value: Any = settings
            for name in key.split("."):
                value = value.get(name) if isinstance(value, dict) else None
            if (text := own.find(value)) is None:
                return None
            values[key] = text
        return values


def as_overrides(values: Values) -> list[str]:
    return [f"{key}={text}" for key, text in values.items()]


def _range(key: str, low: str, high: str) -> Range:
    if not -math.inf < float(low) < float(high) < math.inf:
        raise UserError(f"--try {key}={low}:{high} is no range. Write LOW:HIGH, with the smaller number first.")
    section, _, name = key.partition(".")
    fields = getattr(type(getattr(Recipe(), section, None)), "model_fields", {})
    if name in fields and (_takes(fields[name].annotation, float) or _takes(fields[name].annotation, int)):
        whole = _takes(fields[name].annotation, int)
        if whole and not (float(low).is_integer() and float(high).is_integer()):
            raise UserError(f"{key} takes whole numbers, and the range {low}:{high} ends in a fraction.")
    else:  # an option of the user's own network
        whole = all(end.lstrip("+-").isdigit() for end in (low, high))
    return Range(float(low), float(high), whole)


def _takes(annotation: Any, kind: type) -> bool:
    return annotation is kind or any(_takes(part, kind) for part in get_args(annotation))


def _choice(key: str, typed: str) -> Choice:
    """Commas within brackets or quotes belong to a value."""
    parts, depth = [""], 0
    for token in re.findall(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", typed, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    texts, values = [], []
    for text in map(str.strip, parts):
        if not text or re.fullmatch(f"{_NUMBER}(:{_NUMBER})+", text):
            raise UserError(f"--try {key}={typed} must be either {FORMS}.")
        if parse_value(text) not in values:
            texts.append(text)
            values.append(parse_value(text))
    return Choice(texts, values)
