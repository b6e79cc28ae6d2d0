"""What a model has trained on, as hashes, so that its file gives no names away."""

import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # it imports pyarrow, which `status` can do without
    from asc_dist.data.copy import Clip


def seen_hashes_of(clips: Iterable["Clip"]) -> set[int]:
    """Of the clips' locations and audio."""
    names = {name for clip in clips for name in (f"location {clip.location}", f"audio {clip.digest}")}
    return {int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True) for name in names}


def has_seen(seen_hashes: set[int], clip: "Clip") -> bool:
    """Whether the hashes hold this clip's location or its very audio."""
    return not seen_hashes.isdisjoint(seen_hashes_of([clip]))
