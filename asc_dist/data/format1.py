"""Whether a copy of format 1 still matches its source. Its runs go on only while it stays as it is."""

from collections.abc import Sequence

from asc_dist import audio
from asc_dist.audio.measure import digest_of
from asc_dist.data.clip import Clip, hash_of
from asc_dist.data.copy import Copy
from asc_dist.data.segments import LONG_SECONDS
from asc_dist.data.sources.entries import Entry
from asc_dist.errors import listing
from asc_dist.system.console import progress, say


def is_up_to_date(copy: Copy, entries: Sequence[Entry]) -> bool:
    """What the first release could not read from a source, such as locations in paths, is no change to the source."""
    rows = {entry.filename: entry for entry in entries}
    if len(rows) < len(entries) or rows.keys() - copy.skipped.keys() != {clip.filename for clip in copy.clips}:
        return False
    pairs, unread = [(clip, rows[clip.filename]) for clip in copy.clips], set()
    for clip, entry in pairs:
        for name, value in _facts(clip).items():
            if value != getattr(entry, name):
                if name not in entry.implied or None not in (value, getattr(entry, name)):
                    return False
                unread.add(name)
    stamp = hash_of(((clip.filename, *_facts(clip).values()), entry.blob.stamp) for clip, entry in pairs)
    if stamp != copy.source_stamp and not _same_audio(copy, rows):
        return False
    unread |= {"segments" for clip, entry in pairs if entry.span or clip.seconds > LONG_SECONDS}
    if unread:
        say(
            f"An earlier release made {copy.path} without the {listing(sorted(unread))} that this one finds in the "
            "source, so scores on it may be too high. For new runs, prepare the source into a new folder."
        )
    return True


def _facts(clip: Clip) -> dict[str, object]:
    location = clip.location if clip.has_location else None
    return {"labels": clip.labels, "location": location, "device": clip.device, "fold": clip.fold, "split": clip.split}


def _same_audio(copy: Copy, rows: dict[str, Entry]) -> bool:
    with progress("Comparing with the existing copy", len(copy.clips)) as advance:
        for clip in copy.clips:
            blob = rows[clip.filename].blob
            if blob.size is None or digest_of(blob.path or blob.load()) != clip.digest:
                return False
            advance()
    for name in copy.skipped.keys() & rows.keys():
        try:
            audio.seconds(rows[name].blob.load())
        except (audio.AudioError, OSError):
            continue
        return False  # it has been repaired
    return True
