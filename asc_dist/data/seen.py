"""What a model has trained on, as hashes, so that its file gives no names away."""

import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # they import pyarrow and PyAV, which `status` can do without
    from asc_dist.audio import Source
    from asc_dist.audio.scan import Scan
    from asc_dist.data.clip import Clip


def seen_hashes_of(clips: Iterable["Clip"]) -> set[int]:
    """Of the clips' locations, files and samples."""
    return _hashes(name for clip in clips for name in _names(clip))


def has_seen(seen_hashes: set[int], clip: "Clip") -> bool:
    """Whether the hashes hold this clip's location, in any letter case, or its audio, in any lossless container."""
    # Models of the first release hold a location only as it was spelled, so the usual spellings are tried.
    spellings = (f"location {case(clip.location)}" for case in (str.upper, str.title, str.capitalize))
    return not seen_hashes.isdisjoint(_hashes([*_names(clip), *spellings]))


def hashes_of_audio(source: "Source", scan: "Scan | None" = None) -> set[int]:
    """A model trained on this file, or on a part of it, if its hashes hold any of these.

    Without a finished `scan`, it decodes the file.
    """
    from asc_dist.audio.measure import measure

    return hashes_of_file(source) | hashes_of_samples((scan or measure(source)).samples_digest)


def hashes_of_file(source: "Source") -> set[int]:
    from asc_dist.audio.files import Samples, Segment
    from asc_dist.audio.measure import digest_of

    if isinstance(source, Samples):
        return set()
    # A copy names a recording after its digest.
    return _hashes([f"audio {source.path.stem if isinstance(source, Segment) else digest_of(source)}"])


def hashes_of_samples(digest: str) -> set[int]:
    return _hashes([f"samples {digest}"])


def _names(clip: "Clip") -> list[str]:
    names = [f"location {clip.location}", f"location {clip.location.casefold()}", f"audio {clip.digest}"]
    names += [f"audio {clip.recording}"] if clip.recording else []
    return names + ([f"samples {clip.samples_digest}"] if clip.samples_digest else [])


def _hashes(names: Iterable[str]) -> set[int]:
    return {int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True) for name in set(names)}
