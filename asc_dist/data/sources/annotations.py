"""A file of timed labels for each recording, as Audacity and Raven save them."""

import posixpath
import re
from dataclasses import replace

from asc_dist.data.sources.entries import Entry
from asc_dist.data.sources.finder import Finder, folded, stem_of
from asc_dist.data.sources.table import Layout
from asc_dist.errors import UserError, listing


def recording_of(name: str, finder: Finder) -> str | None:
    """The audio that `r1.txt`, `r1.wav.txt`, `r1_labels.txt` or `r1.Table.1.selections.txt` is named after."""
    folder, base = posixpath.split(name)
    for end in reversed([match.start() for match in re.finditer(r"\.|[ _-](?=\D)", base)]):
        if same := finder.by_stem.get(folded(stem_of(base[:end]))):
            parts = set(folder.split("/"))
            return max(same, key=lambda path: (posixpath.dirname(path) == folder, len(parts & set(path.split("/")))))
    return None


def read_annotations(layouts: dict[str, Layout | None], finder: Finder) -> list[Entry]:
    """`layouts` is by the name of the annotation file. An empty one says that its recording has no events."""
    entries = []
    for name, layout in layouts.items():
        if not (recording := recording_of(name, finder)):
            raise UserError(
                f"{finder.root / name} has timed labels, but no recording is named like it. "
                "Give it its recording's name, or move it out."
            )
        file = finder.file(recording)
        if layout is None or not layout.table.rows:
            entries.append(Entry(*file, where=name, span=(0, 0), tagged=True))
        elif not layout.labelled:
            advice = f"Name its column with --label-column: one of {listing(layout.unused)}."
            raise UserError(
                f"{finder.root / name} has times but no class. {advice if layout.unused else 'Add labels.'}"
            )
        else:
            rows = layout.entries([file] * len(layout.table.rows), f"{name}, ")
            entries += [replace(entry, implied=()) for entry in rows]
    return entries
