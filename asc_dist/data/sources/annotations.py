"""A file of timed labels for each recording, as Audacity and Raven save them."""

import posixpath
import re
from dataclasses import replace

from asc_dist.data.sources.entries import Blob, Entry, grouped, itemise
from asc_dist.data.sources.finder import Finder, folded, stem_of
from asc_dist.data.sources.table import Layout
from asc_dist.errors import UserError, listing
from asc_dist.system.console import say


def recordings_of(name: str, finder: Finder) -> list[str]:
    """The audio that `r1.txt`, `r1.wav.txt`, `r1_labels.txt` or `r1.Table.1.selections.txt` is named after.

    Of namesakes, those that are nearest to it.
    """
    folder, base = posixpath.split(name)

    def nearness(path: str) -> tuple[bool, int, bool]:
        where, file = posixpath.split(path)
        return where == folder, len({*folder.split("/")} & {*where.split("/")}), folded(base).startswith(folded(file))

    for end in reversed([match.start() for match in re.finditer(r"\.|[ _-](?=\D)", base)]):
        if same := finder.by_stem.get(folded(stem_of(base[:end]))):
            return max(grouped(same, nearness), key=lambda paths: nearness(paths[0]))
    return []


def read_annotations(layouts: dict[str, Layout | None], finder: Finder) -> list[Entry]:
    """`layouts` is by the name of the annotation file. An empty one says that its recording has no events."""
    entries, files = [], {name: _recording(name, finder) for name in layouts}
    if several := [same for same in grouped(files, lambda name: files[name][0]) if len(same) > 1]:
        lines = [f"{files[same[0]][0]}: {listing(same)}" for same in several]
        say(f"Some recordings have several files of labels, and all are used. Move out any old one:{itemise(lines)}")
    for name, layout in layouts.items():
        file = files[name]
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


def _recording(name: str, finder: Finder) -> tuple[str, Blob]:
    """Of one recording in several formats, the largest, which is likely to be the original."""
    if not (paths := recordings_of(name, finder)):
        raise UserError(
            f"{finder.root / name} has timed labels, but no recording is named like it. "
            "Give it its recording's name, or move it out."
        )
    if len({posixpath.dirname(path) for path in paths}) > 1:
        raise UserError(f"{finder.root / name} could label {listing(paths, 4)}. Move it into its recording's folder.")
    return max(map(finder.file, paths), key=lambda file: file[1].size or 0)
