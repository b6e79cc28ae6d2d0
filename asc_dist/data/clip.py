"""A clip: what is known about one piece of audio."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

SplitName = Literal["train", "test"]


@dataclass(frozen=True)
class Clip:
    filename: str  # for a segment, with its time
    labels: tuple[str, ...]  # none: unlabelled, or an example of no tag; several: multi-label
    location: str  # made from the digest where the source gives none
    device: str | None
    fold: int | None  # the user's own
    split: SplitName | None  # the official lists
    seconds: float
    digest: str  # of the audio file's bytes; for a segment, of those and its time
    # Copies of format 1, and stored scores, have none of the following.
    sample_rate: int | None = None
    level: float | None = None  # in decibels below full scale
    samples_digest: str | None = None  # of the whole file's decoded samples
    recording: str | None = None  # for a segment, the digest of its file
    start: float | None = None  # seconds into that file
    end: float | None = None

    @property
    def label(self) -> str | None:
        """The class of a clip that has exactly one."""
        return self.labels[0] if len(self.labels) == 1 else None

    @property
    def has_location(self) -> bool:
        return self.location != stand_in_location(self.digest)

    @property
    def file_digest(self) -> str:
        return self.recording or self.digest

    @property
    def source_filename(self) -> str:
        """Without a segment's time."""
        return self.filename.rpartition(" [")[0] if self.recording else self.filename


def location_hash(clip: Clip) -> str:
    """For files that users share, which should give no names away."""
    return hash_of([clip.location.casefold()])


def stand_in_location(digest: str) -> str:
    return f"audio-{digest[:16]}"


def hash_of(rows: Iterable[object]) -> str:
    """A short, stable name for a sequence of JSON values."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(json.dumps(row).encode() + b"\n")
    return digest.hexdigest()[:16]


def fingerprint_of(clips: Iterable[Clip], *, in_order: bool = False) -> str:
    """Format 1 took the rows `in_order`. Lengths are left out: they follow from the audio, and decoders differ."""
    clips = clips if in_order else sorted(clips, key=lambda clip: clip.filename)
    return hash_of((c.filename, c.labels, c.location, c.device, c.fold, c.split, c.digest) for c in clips)
