"""Finds the files that a table names."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from asc_dist.audio.files import holds_audio, is_audio, walk
from asc_dist.data.copy import MANIFEST, UNFINISHED
from asc_dist.data.sources.entries import Blob, on_disk
from asc_dist.data.sources.splits import FOLD, split_kind
from asc_dist.data.sources.table import Layout, Located
from asc_dist.errors import UserError, listing

_OURS = (MANIFEST, UNFINISHED, "run.json", "ensemble.json")


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def stem_of(name: str) -> str:
    return posixpath.splitext(name)[0] if is_audio(name) else name


class Finder:
    """The files in a folder and below it, named from there."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[str]:
        """Data copies and runs that were made inside the folder are no part of it."""
        paths = sorted(walk(self.root))
        names = [path.relative_to(self.root).as_posix() for path in paths]
        copies = tuple(n.removesuffix(p.name) for p, n in zip(paths, names) if p.name in _OURS)
        return [name for name in names if not name.startswith(tuple(filter(None, copies)))]

    @cached_property
    def audio(self) -> list[str]:
        return [name for name in self.files if holds_audio(self.root / name)]

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.audio:
            index[folded(stem_of(posixpath.basename(name)))].append(name)
        return dict(index)

    def file(self, name: str) -> tuple[str, Blob]:
        return name, on_disk(self.root / name)

    def locate(self, layout: Layout, base: str = "") -> Located:
        """Names count from the folder `base`. If no file is there, each may be anywhere that its name leaves open."""
        written = layout.names()
        found = {name: self.file(posixpath.normpath(posixpath.join(base, name))) for name in set(written)}
        for name, (path, blob) in found.items():
            if blob.size is None and (same := self._spelled_like(path, anywhere=False)):
                found[name] = self.file(self._only(same, name, layout))
        if any(blob.size is not None for _, blob in found.values()):
            return [found[name] for name in written]
        located = []
        for name, (_, cells) in zip(written, layout.table.rows):
            hints = [cells[i] for role, i in layout.roles.items() if role != "file"]
            # The files may have been converted since the table was written.
            same = self._spelled_like(name, anywhere=True) or self._spelled_like(stem_of(name), anywhere=True)
            same = self._narrowed(same, hints, layout, base)
            located.append(self.file(self._only(same, name, layout)) if same else found[name])
        return located

    def _spelled_like(self, name: str, *, anywhere: bool) -> list[str]:
        """In any letter case or Unicode form, and with any extension if `name` has none."""
        wanted, same = "/" + folded(name).lstrip("./"), []
        for path in self.by_stem.get(folded(stem_of(posixpath.basename(name))), []):
            known = "/" + folded(path if is_audio(name) else stem_of(path))
            if known == wanted or (anywhere and (known.endswith(wanted) or wanted.endswith(known))):
                same.append(path)
        return same

    def _narrowed(self, same: list[str], hints: Sequence[str], layout: Layout, base: str) -> list[str]:
        """Of files with one name, those under the table, or in the folder of the row's class, fold or split."""
        words = {folded(hint) for hint in hints}
        kinds = {split_kind(text, exact=False) for text in (*hints, Path(layout.table.source).stem)} - {None}

        def fit(path: str) -> int:
            parts = path.split("/")[:-1]
            named = sum(not words.isdisjoint([folded(part), *FOLD.findall(part)]) for part in parts)
            sided = sum(split_kind(part, exact=False) in kinds for part in parts)
            return named + sided + (bool(base) and path.startswith(f"{base}/"))

        best = max(map(fit, same), default=0) if len(same) > 1 else 0
        return [path for path in same if not best or fit(path) == best]

    def _only(self, same: list[str], name: str, layout: Layout) -> str:
        if len(same) > 1:
            raise UserError(
                f"{layout.table.source} lists {name}, which could be {listing(same, 4)}. Write each file's path "
                f"in full, or give the table itself with --audio-dir {self.root / Path(same[0]).parent}."
            )
        return same[0]
