"""A SLURM profile: what to ask of one cluster for each kind of job."""

import re
import shutil
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from asc_dist.errors import UserError, listing, suggestion
from asc_dist.system.files import shipped
from asc_dist.system.settings import Settings, read_toml

Count = Annotated[int, Field(ge=1, le=100_000)]

LEAST_WORKING_SECONDS = 120  # SLURM may send the warning a minute early, and starting takes a while too
ONE_WORD = ("partition", "account", "gpu_type", "rendezvous")
# fmt: off
OWN_KEYS = {
    "partition": "partition", "account": "account", "time": "time", "nodes": "nodes", "mem": "memory",
    "cpus-per-task": "cpus", "gpus-per-node": "gpus", "ntasks-per-node": "processes", "signal": "warning_seconds",
    "requeue": "requeues", "no-requeue": "requeues",
}
RESERVED = (
    "array", "chdir", "clusters", "dependency", "error", "job-name", "kill-on-invalid-dep", "open-mode", "output",
    "quiet", "test-only", "wait", "wrap",
)
# fmt: on


class Resources(Settings):
    partition: str | None = None
    account: str | None = None
    time: str | None = None
    gpus: int = Field(0, ge=0, le=1024)
    gpu_type: str | None = None
    cpus: Count = 1
    memory: str | None = None
    options: list[str] = []

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        for key in ONE_WORD:
            if (name := getattr(self, key, None)) is not None and not re.fullmatch(r"[^\s\x00]+", name):
                raise ValueError(f"{key} is {name!r}. Write it without spaces, or leave its line out")
        if self.time is not None and not seconds(self.time):
            raise ValueError(f'time is "{self.time}". Write it as "hours:minutes:seconds" or "days-hours"')
        if self.memory is not None and not re.fullmatch(r"(?i)0|\d+[MGT]B?", self.memory):
            raise ValueError(f'memory is "{self.memory}". Write a whole number and its unit, such as "16G"')
        for option in self.options:
            _check_option(option)
        return self

    def sbatch_options(self) -> list[str]:
        gpus = ":".join(filter(None, [self.gpu_type, str(self.gpus)])) if self.gpus else None
        asked = {"partition": self.partition, "account": self.account, "time": self.time, "mem": self.memory}
        asked |= {"cpus-per-task": str(self.cpus), "gpus-per-node": gpus}
        return [f"--{name}={value}" for name, value in asked.items() if value] + self.options


class Profile(Resources):
    """The top level is for one fold. `gpus`, `cpus`, `memory` and `processes` are for each node."""

    description: str = ""
    nodes: Count = 1
    processes: Count | None = None
    at_once: Count | None = None
    warning_seconds: int = Field(300, ge=10, le=65535)
    requeues: int = Field(30, ge=0, le=10_000)
    rendezvous: str | None = None
    python: str | None = None
    setup: list[str] = []
    cache: Resources = Resources()
    gather: Resources = Resources()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.time and seconds(self.time) < self.warning_seconds + LEAST_WORKING_SECONDS:
            raise ValueError(
                f'time = "{self.time}" leaves too little before the warning, {self.warning_seconds} s from its end. '
                "Raise time, or lower warning_seconds"
            )
        if self.gpus and self.per_node != self.gpus:
            raise ValueError(f"processes ({self.processes}) must equal gpus ({self.gpus}). Leave it out")
        if self.cpus < self.per_node:
            raise ValueError(f"cpus ({self.cpus}) is for the whole node, and must cover its {self.per_node} processes")
        return self

    @property
    def per_node(self) -> int:
        return self.processes or self.gpus or 1

    def launch_arguments(self) -> list[str]:
        """What a job needs to start its processes."""
        return [f"--processes={self.per_node}", *([f"--rendezvous={self.rendezvous}"] if self.rendezvous else [])]

    def for_cache(self, *, taggers: bool) -> Resources:
        """A tagger takes far longer than features do, so it gets one of a fold's GPUs unless [cache] sets gpus."""
        if taggers and self.gpus and "gpus" not in self.cache.model_fields_set:
            return self.inherited_by(Resources(gpus=1))
        return self.inherited_by(self.cache)

    def inherited_by(self, section: Resources) -> Resources:
        """What a section leaves out is as for a fold, except that it gets no GPU."""
        inherited = self.model_dump(include=set(Resources.model_fields) - {"gpus"})
        return Resources(**inherited | section.model_dump(exclude_unset=True))


def seconds(time: str) -> int:
    """Of a time limit in any of SLURM's forms, and 0 for other text."""
    if not (match := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", time)):
        return 0
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return 86400 * int(match[1] or 0) + sum(part * unit for part, unit in zip(parts, units))


def shipped_profiles() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("slurm").glob("*.toml"))}


def load_profile(source: Path | str) -> Profile:
    """A file, or else the shipped profile of that name."""
    path, known = Path(source).expanduser(), shipped_profiles()
    if not path.is_file():
        name = Path(source).as_posix().removeprefix("slurm/").removesuffix(".toml")
        if name not in known:
            raise UserError(f"{source} is neither a file nor a shipped SLURM profile. {suggestion(name, known)}")
        path = known[name]
    if not (content := read_toml(path)):
        raise UserError(f"{path} is empty. `asc-dist profiles --to DIR` gives you profiles to start from.")
    return Profile.parse(content, path)


def copy_shipped(folder: Path) -> list[Path]:
    """The profiles and scripts, for editing. Nothing is overwritten."""
    files = {folder / path.name: path for path in sorted(shipped("slurm").iterdir()) if path.is_file()}
    if edited := [copy for copy, path in files.items() if copy.exists() and copy.read_bytes() != path.read_bytes()]:
        raise UserError(f"Your own {listing(edited)} would be overwritten. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for copy, path in files.items():
        if not copy.exists():
            shutil.copy(path, copy)
    return list(files)


def _check_option(option: str) -> None:
    if not (match := re.fullmatch(r"--([a-z][a-z-]*)(=[^\x00]*)?", option)):
        raise ValueError(f'options holds "{option}". Write each as one long option, such as "--qos=high"')
    for name in (*OWN_KEYS, *RESERVED):
        if name.startswith(match[1]):  # sbatch takes abbreviations
            way_out = f"Use the key {OWN_KEYS[name]}" if name in OWN_KEYS else "Leave it out"
            raise ValueError(f'options holds "{option}", which would clash with what asc-dist asks for. {way_out}')
