"""Features and frozen networks' outputs, computed once for each clip and setting, and read through a memory map."""

import os
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from asc_dist import audio
from asc_dist.data.clip import hash_of
from asc_dist.data.copy import Copy
from asc_dist.engine.row_store import RowStore
from asc_dist.engine.tagging import embed_clips
from asc_dist.features.crops import Spectrograms
from asc_dist.features.waveform import front_end_for
from asc_dist.models.classifier import Classifier
from asc_dist.models.pretrained import HubTagger
from asc_dist.recipe.schema import Features, Waveform
from asc_dist.system.console import progress, say
from asc_dist.system.disk import require_space
from asc_dist.system.processes import feeding_threads, in_processes
from asc_dist.system.threads import in_threads

VERSION = 2  # part of every key: raise it whenever the same settings would give other values
Compute = Callable[[Sequence[int]], Generator[Tensor, None, None]]  # some clips -> the rows of each


def spectrograms(copy: Copy, features: Features, tagger: Classifier | HubTagger | None = None) -> Spectrograms:
    """Those of every clip in the copy, with the tagger's output if there is one."""
    key, front_end = [VERSION, features.spectrogram_settings()], front_end_for(features)
    frames = sum(clip.seconds for clip in copy.clips) * features.sample_rate / features.hop + len(copy.clips)

    def mel(clips: Sequence[int]) -> Generator[Tensor, None, None]:
        def one(clip: int) -> np.ndarray:
            return front_end.spectrogram(audio.blocks(copy.audio(clip), features.sample_rate)).numpy()

        with in_processes(one, len(clips)) as compute:
            yield from map(torch.from_numpy, in_threads(compute, clips, feeding_threads()))

    kind, value_bytes = ("wave", 4) if isinstance(features, Waveform) else ("mel", 2)
    size = round(value_bytes * features.bands * frames)
    log_mel, lengths = cached(copy, f"{kind}-{hash_of(key)}", "Features", mel, size)
    result = Spectrograms(log_mel, lengths, features.crop_frames)
    if tagger is None:
        return result

    def tags(clips: Sequence[int]) -> Generator[Tensor, None, None]:
        yield from embed_clips(tagger, map(copy.audio, clips), features, lengths[list(clips)].tolist())

    key += [features.crop_seconds, tagger.digest]
    return replace(result, tagger_embeddings=cached(copy, f"tags-{hash_of(key)}", "Tagging", tags, 0)[0])


def cached(copy: Copy, kind: str, title: str, compute: Compute, size: int) -> tuple[Tensor, np.ndarray]:
    """Every clip's rows, and their numbers. `kind` names all that they depend on; `size` is their bytes, roughly."""
    digests = [clip.digest for clip in copy.clips]
    folders = list(dict.fromkeys([copy.path / "features", _writable_folder(copy)]))
    stores = [RowStore(folder / f"{kind}-{hash_of(digests)}") for folder in folders]
    if (found := next(filter(None, (store.read(digests) for store in stores)), None)) is None:
        folders[-1].mkdir(parents=True, exist_ok=True)
        lock = FileLock(stores[-1].path.with_suffix(".lock"))
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            say(f"{title}: waiting for another process that is computing them.")
            held = lock.acquire()
        with held:
            if (found := stores[-1].read(digests)) is None:
                require_space(folders[-1], max(0, size - stores[-1].nbytes), "set ASC_DIST_CACHE to another folder")
                others = [RowStore(path.with_suffix("")) for each in folders for path in each.glob(f"{kind}-*.rows")]
                found = _build(stores[-1], others, digests, title, compute)
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and says so
        return torch.from_numpy(found[0]), found[1]


def _writable_folder(copy: Copy) -> Path:
    """Beside the data, so that they move together and a cluster's nodes share them, if that can be written."""
    inside = copy.path / "features"
    if chosen := os.environ.get("ASC_DIST_CACHE"):
        return Path(chosen)
    if os.access(inside if inside.exists() else copy.path, os.W_OK):
        return inside
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "asc-dist"


def _build(
    store: RowStore, others: list[RowStore], digests: list[str], title: str, compute: Compute
) -> tuple[np.ndarray, np.ndarray]:
    """Only clips whose rows are nowhere to be found whole are computed: not those of an interrupted attempt, say."""
    known: dict[str, np.ndarray] = {}
    for other in [store, *others]:
        known |= other.sound_rows(set(digests) - known.keys())
    missing = [clip for clip, digest in enumerate(digests) if digest not in known]
    with progress(title, len(digests), len(digests) - len(missing)) as advance, closing(compute(missing)) as computed:

        def rows_of(digest: str) -> np.ndarray:
            if digest in known:
                return known[digest]
            advance()
            return next(computed).numpy()

        return store.write(digests, rows_of)
