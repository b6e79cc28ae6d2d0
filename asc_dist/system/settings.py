"""TOML files that users type, read into validated settings."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from asc_dist.errors import UserError, suggestion

MOST_BYTES = 1 << 20


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is over 1 MiB, so it is no settings file. Check the order of the arguments.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = "Text needs straight quotes, and 'single' ones if it holds a backslash. Type any pasted spaces again."
        raise UserError(f"{path} is not valid TOML: {error}. {hint}") from None


class Settings(BaseModel):
    """Unknown keys are refused, and no value changes its type: `true` is not 1."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, content: dict[str, Any], source: object) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            faults: dict[str, str] = {}
            for fault in error.errors():
                key, text = cls._explain(fault)
                faults.setdefault(key, text)  # a union reports once for each of its types
            raise UserError(f"{source}: " + "\n".join(faults.values())) from None

    @classmethod
    def dotted_keys(cls) -> list[str]:
        keys = []
        for name, field in cls.model_fields.items():
            keys.append(name)
            if isinstance(field.default, Settings):
                keys += [f"{name}.{key}" for key in field.default.dotted_keys()]
        return keys

    @classmethod
    def _explain(cls, fault: Any) -> tuple[str, str]:
        known, path = cls.dotted_keys(), [str(part) for part in fault["loc"]]
        if fault["type"] == "extra_forbidden":
            key = ".".join(path)
            elsewhere = [name for name in known if name.rpartition(".")[2] == path[-1]]
            section = ".".join(path[:-1])
            siblings = [name.rpartition(".")[2] for name in known if name.rpartition(".")[0] == section]
            # Without its section, whose name would make every key in it look near.
            hint = suggestion(path[-1], siblings, f"{section}." if section else "")
            return key, f"{key} is not a setting. {f'Did you mean {elsewhere[0]}?' if elsewhere else hint}"
        key = ".".join(path[:2]) if ".".join(path[:2]) in known else ".".join(path[:1])
        if fault["type"] == "value_error":
            return key, f"{f'in [{key}], ' if key else ''}{str(fault['ctx']['error']).rstrip('.')}.".replace("?.", "?")
        if fault["type"] == "missing":
            return key, f"{key} is missing."
        return key, f"{key} is {fault['input']!r}. {fault['msg'].replace('Input', 'It')}."
