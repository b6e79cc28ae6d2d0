"""Tensors with a versioned JSON header and a checksum, as safetensors: the container of models and checkpoints."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from asc_dist.system.files import Damaged, check_format, parse_record, write_bytes

Tensors = dict[str, Tensor]


def write(path: Path, tensors: Tensors, about: dict[str, Any], version: int) -> None:
    # Cloned because safetensors refuses tied weights. Through memory, so that a full disk is a plain OSError.
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    about = {"format": version, **about}
    write_bytes(path, save(plain, {"asc_dist": json.dumps(about | {"checksum": _checksum(plain, about)})}))


def read(path: Path, version: int) -> tuple[Tensors, dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            about = parse_record((file.metadata() or {})["asc_dist"], path)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except FileNotFoundError:
        raise Damaged(path, "it is missing") from None
    except (SafetensorError, KeyError, ValueError) as error:
        raise Damaged(path, f"or was not made by asc-dist: {error}") from None
    check_format(path, about["format"], version)
    stored = about.pop("checksum", None)  # 0.1.0 wrote none
    if stored is not None and stored != _checksum(tensors, about):
        raise Damaged(path, "its checksum is wrong")
    return tensors, about


def _checksum(tensors: Tensors, about: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(about).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(f"{prefix}.")}
