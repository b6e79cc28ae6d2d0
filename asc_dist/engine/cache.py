"""Features, computed once for each data copy and setting, and read through a memory map.

KEY.rows holds the clips' rows, one clip after another. KEY.json, written last, gives their number and type.
"""

import os
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from asc_dist import audio
from asc_dist.data.copy import Copy, hash_of
from asc_dist.engine.tagging import embed_audio
from asc_dist.features.crops import Spectrograms
from asc_dist.features.frontend import FrontEnd
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger
from asc_dist.recipe.schema import Features
from asc_dist.system.allocator import keep_freed_memory
from asc_dist.system.console import progress, say
from asc_dist.system.cpus import granted_cpus
from asc_dist.system.disk import require_space
from asc_dist.system.files import atomic, read_json, write_json
from asc_dist.system.threads import in_threads

VERSION = 1  # part of every key: raise it whenever the same settings would give other values


def spectrograms(copy: Copy, features: Features, tagger: Classifier | HubTagger | None = None) -> Spectrograms:
    """Those of every clip in the copy, with the tagger's output if there is one."""
    key = [VERSION, copy.audio_fingerprint, features.spectrogram_settings()]
    front_end = FrontEnd(features)
    frames = sum(clip.seconds for clip in copy.clips) * features.sample_rate / features.hop + len(copy.clips)

    def mel(clip: int) -> Tensor:
        return front_end.spectrogram(audio.blocks(copy.audio(clip), features.sample_rate))

    log_mel, lengths = _cached(copy, f"mel-{hash_of(key)}", "Features", mel, round(2 * features.bands * frames), True)
    result = Spectrograms(log_mel, lengths, features.crop_frames)
    if tagger is None:
        return result

    def tags(clip: int) -> Tensor:
        return embed_audio(tagger, copy.audio(clip), features, int(lengths[clip]))

    key += [features.crop_seconds, tagger.digest]
    return replace(result, tagger_embeddings=_cached(copy, f"tags-{hash_of(key)}", "Tagging", tags, 0, False)[0])


def _cached(
    copy: Copy, name: str, title: str, compute: Callable[[int], Tensor], size: int, threaded: bool
) -> tuple[Tensor, np.ndarray]:
    index = _place(copy, f"{name}.json")
    rows = index.with_suffix(".rows")
    if not _whole(index):
        index.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(index.with_suffix(".lock"))
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            say(f"{title}: waiting for another process that is computing them.")
            held = lock.acquire()
        with held:
            if not _whole(index):
                for leftover in index.parent.glob(f".{name}.*.partial"):
                    leftover.unlink()
                require_space(index.parent, size, "set ASC_DIST_CACHE to another folder")
                _build(index, title, compute, len(copy.clips), granted_cpus() if threaded else 1)
    about = read_json(index)
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and says so
        mapped = torch.from_numpy(np.memmap(rows, about["dtype"], "r").reshape(-1, about["width"]))
    return mapped, np.array(about["lengths"])


def _place(copy: Copy, name: str) -> Path:
    """Beside the data, so that they move together and a cluster's nodes share them, if that can be written."""
    inside = copy.path / "features"
    if _whole(inside / name):
        return inside / name
    if chosen := os.environ.get("ASC_DIST_CACHE"):
        return Path(chosen) / name
    if os.access(inside if inside.exists() else copy.path, os.W_OK):
        return inside / name
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "asc-dist" / name


def _whole(index: Path) -> bool:
    rows = index.with_suffix(".rows")
    return index.is_file() and rows.is_file() and rows.stat().st_size == read_json(index)["bytes"]


def _build(index: Path, title: str, compute: Callable[[int], Tensor], clips: int, threads: int) -> None:
    keep_freed_memory()
    lengths = []
    with atomic(index.with_suffix(".rows")) as scratch, scratch.open("wb") as file, progress(title, clips) as advance:
        with closing(in_threads(compute, clips, threads)) as results:
            for result in results:
                rows = result.numpy()
                file.write(rows.tobytes())
                lengths.append(len(rows))
                advance()
        size = file.tell()
    write_json(index, {"dtype": rows.dtype.str, "width": rows.shape[1], "bytes": size, "lengths": lengths})
