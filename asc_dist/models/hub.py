"""Finds a pretrained model's files, on the Hugging Face Hub or in a folder. It never fetches code."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from asc_dist.errors import UserError, first_line

CONFIG, WEIGHTS = "config.json", "model.safetensors"
FILES = (CONFIG, "*processor_config.json", "README.md", WEIGHTS, f"{WEIGHTS}.index.json", "model-*.safetensors")


@dataclass(frozen=True)
class Source:
    name: str
    revision: str | None  # the commit on the Hub
    folder: Path

    @property
    def config(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / CONFIG).read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise UserError(
                f"{self.name} has no readable {CONFIG} ({first_line(error)}). Name a model saved by timm or "
                "transformers, or give a run of your own as model.start_from."
            ) from None

    @property
    def licence(self) -> str | None:
        """As its model card states it."""
        card = self.folder / "README.md"
        found = re.search(
            r"(?m)^license: *['\"]?([\w.+-]+)", card.read_text("utf-8", "replace") if card.exists() else ""
        )
        return found[1] if found else self.config.get("pretrained_cfg", {}).get("license")


def is_folder(name: str) -> bool:
    return Path(name).expanduser().is_dir()


def find(name: str, revision: str | None = None, *, pickled_too: bool = False) -> Source:
    """A folder, or a Hub name with an optional @revision. What was downloaded before works offline.

    Released taggers may name a model that has only a pytorch_model.bin, of which transformers reads the tensors alone.
    """
    if is_folder(name):
        return Source(str(folder := Path(name).expanduser().absolute()), None, folder)
    name, _, pinned = name.partition("@")
    folder = download(name, revision or pinned or None, FILES)
    if pickled_too and not any(folder.glob("*.safetensors")):
        folder = download(name, folder.name, (*FILES, "pytorch_model*.bin*"))
    return Source(name, folder.name, folder)  # the cache keeps files in snapshots/COMMIT/


@cache  # so that the folds of one command get one revision, for one request
def download(name: str, revision: str | None, files: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download, utils

    try:
        with utils.disable_progress_bars():
            return Path(snapshot_download(name, revision=revision, allow_patterns=list(files)))
    except Exception as error:  # its own, and those of whichever HTTP library it uses
        raise UserError(
            f"{name} is no folder, and can't be fetched from the Hugging Face Hub ({first_line(error)}). Check the "
            "name, which has the form OWNER/NAME. Without a network, download the model elsewhere and name its folder."
        ) from error
