"""Labels that a user has checked: the table that `report` hands out, and corrections.json, where a copy keeps them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from asc_dist.data.clip import Clip
from asc_dist.data.sources import rows
from asc_dist.data.sources.cells import check_cell
from asc_dist.data.sources.columns import key, tidy
from asc_dist.data.sources.entries import itemise
from asc_dist.errors import UserError, listing, suggestion
from asc_dist.system.console import say
from asc_dist.system.files import check_format, parse_record, write_json

FILE, FORMAT = "corrections.json", 1
TABLE, FILE_COLUMN, ANSWER_COLUMN = "labels-to-check.csv", "filename", "correct_label"
DROP, NO_TAG, NEW_CLASS, TAG_SEPARATOR = "(drop)", "(none)", "new:", "; "
FLATTERY = (
    "Only labels that the model disputes get corrected, so later scores on these clips are somewhat too high, "
    "and more so if you accept a suggestion without listening."
)
Labels = tuple[str, ...]


class Correction(NamedTuple):
    labels: Labels | None  # None: the clip is dropped
    in_source: Labels  # it holds only while the source still says this
    digest: str  # and the audio is the same


class _Answer(NamedTuple):
    labels: Labels | None
    where: str


def stored(folder: Path) -> dict[str, Correction]:
    """By each clip's filename."""
    if not (path := folder / FILE).is_file():
        return {}
    content = parse_record(path.read_bytes(), path, clips=dict)
    check_format(path, content["format"], FORMAT)
    return {
        name: Correction(
            None if own["labels"] is None else tuple(own["labels"]), tuple(own["in_source"]), own["digest"]
        )
        for name, own in content["clips"].items()
    }


def flattery(folder: Path) -> list[str]:
    """The caveat on the scores of a copy whose labels were corrected, or nothing."""
    changed = sum(own.labels != own.in_source for own in stored(folder).values())
    return [f"{changed:,} label(s) were corrected after a review. {FLATTERY}"] * bool(changed)


class Corrections:
    """Those that a copy has kept, and those of one more table. `apply` must see every clip before `check`."""

    def __init__(self, folder: Path, table: Path | None, classes: Iterable[str]) -> None:
        self.folder, self.table, self.kept = folder, table, stored(folder)
        known = {*classes, *(label for own in self.kept.values() for label in own.labels or ())}
        self._answers = _read(table, known) if table else {}
        self._found: dict[str, Correction] = {}
        self._met: set[str] = set()  # the names in the table that are clips
        self._settled: set[str] = set()  # kept corrections that the source now agrees with
        self._multi_label = False

    def __bool__(self) -> bool:
        return bool(self.kept or self._answers)

    @property
    def changes(self) -> int:
        return sum(own.labels != own.in_source for own in self._found.values())

    def apply(self, clips: Sequence[Clip]) -> list[Clip]:
        return [fixed for clip in clips if (fixed := self._corrected(clip))] if self else list(clips)

    def check(self) -> None:
        if unknown := [f"{own.where}: {name}" for name, own in self._answers.items() if name not in self._met]:
            raise UserError(
                f"{self.table} names clips that the source doesn't have:{itemise(unknown)}\n"
                "Give the source that the run's data was made from, and leave the names as they were written."
            )
        odd = [own.where for own in self._answers.values() if own.labels is not None and len(own.labels) != 1]
        if odd and not self._multi_label:
            raise UserError(
                f"{self.table}, {listing(odd, 5)}: each clip of this data has exactly one label. "
                f"Give one, or {DROP} to leave the clip out."
            )

    def remember(self) -> None:
        if lapsed := sorted(self.kept.keys() - self._found.keys() - self._settled):
            say(
                f"{len(lapsed):,} earlier correction(s) no longer apply, since the source has changed:{itemise(lapsed)}"
            )
        if earlier := sum(self.kept.get(name) == own for name, own in self._found.items()):
            say(f"Keeping {earlier:,} checked label(s) from before. To forget them, delete {self.folder / FILE}.")
        new = [own for name, own in self._found.items() if self.kept.get(name) != own]
        if new:  # lapsed ones stay too, in case the source changes back
            clips = {name: own._asdict() for name, own in (self.kept | self._found).items()}
            write_json(self.folder / FILE, {"format": FORMAT, "clips": clips})
            counts = Counter(
                "dropped" if own.labels is None else "confirmed" if own.labels == own.in_source else "relabelled"
                for own in new
            )
            say(f"From {self.table}: {listing(f'{count:,} clip(s) {what}' for what, count in counts.items())}.")

    def _corrected(self, clip: Clip) -> Clip | None:
        self._multi_label |= len(clip.labels) != 1
        name, kept = tidy(clip.filename), self.kept.get(clip.filename)
        if (written := next((each for each in (name, f"'{name}") if each in self._answers), None)) is not None:
            self._met.add(written)
            found = Correction(self._answers[written].labels, clip.labels, clip.digest)
        elif kept and (kept.in_source, kept.digest) == (clip.labels, clip.digest):
            found = kept
        else:
            self._settled.update([clip.filename] if kept and kept.labels == clip.labels else [])
            return clip
        self._found[clip.filename] = found
        return None if found.labels is None else replace(clip, labels=found.labels)


def is_table_to_check(header: Sequence[str]) -> bool:
    """It lists audio files with labels, and yet is no label table."""
    return {ANSWER_COLUMN, "suggestion"} <= set(map(key, header))


def _read(path: Path, classes: set[str]) -> dict[str, _Answer]:
    if not path.is_file():
        raise UserError(f"--corrections {path} is not a file. Give the {TABLE} that `asc-dist report` wrote.")
    way_out = f"It needs the columns {FILE_COLUMN} and {ANSWER_COLUMN}, as in the {TABLE} of `asc-dist report`."
    try:
        table = rows.load(path, {"file": FILE_COLUMN})
    except rows.NoTableError:
        raise UserError(f"{path} is no table of corrections. {way_out}") from None
    keys = [key(name) for name in table.header]
    if keys.count(FILE_COLUMN) != 1 or keys.count(ANSWER_COLUMN) != 1:
        raise UserError(f"{path} has the columns {listing(table.header)}. {way_out}")
    answers: dict[str, _Answer] = {}
    faults = []
    for line, cells in table.rows:
        name, cell = tidy(cells[keys.index(FILE_COLUMN)]), tidy(cells[keys.index(ANSWER_COLUMN)])
        if not cell:
            continue
        check_cell(cell, ANSWER_COLUMN, f"{path}, line {line}")
        try:
            answer = _Answer(_labels(cell, classes), f"line {line}")
        except UserError as error:
            faults.append(f"line {line}: {error}")
            continue
        if answers.setdefault(name, answer).labels != answer.labels:
            faults.append(f"line {line}: {name} has another answer on {answers[name].where}.")
    if faults:
        raise UserError(
            f"{path} can't be used as it is:{itemise(faults)}\n"
            f"In {ANSWER_COLUMN}, write a class, {DROP} to leave the clip out, or {NEW_CLASS}NAME to add a class."
        )
    if not answers:
        raise UserError(f"{path} has nothing in the column {ANSWER_COLUMN}. Write each right label there, and save it.")
    return answers


def _labels(cell: str, classes: set[str]) -> Labels | None:
    if name := _class_named(cell, classes):
        return (name,)
    if (word := f"({cell.strip('()').lower()})") in (DROP, NO_TAG):
        return None if word == DROP else ()
    return tuple(sorted(set(_tags(cell, classes))))


def _tags(cell: str, classes: set[str]) -> Iterator[str]:
    for part in filter(None, map(tidy, re.split("[;|]", cell))):
        if name := _class_named(part, classes):
            yield name
        elif part.lower().startswith(NEW_CLASS) and (new := tidy(part[len(NEW_CLASS) :])):
            classes.add(name := _class_named(new, classes) or new)
            yield name
        elif "," in part:
            yield from _tags(part.replace(",", ";"), classes)
        else:
            raise UserError(f"There is no class {part!r}. {suggestion(part, sorted(classes))}")


def _class_named(cell: str, classes: set[str]) -> str | None:
    """Spreadsheets capitalise what is typed, and may keep the apostrophe that marks a cell as text."""
    for text in (cell, cell.removeprefix("'")):
        alike = [text] if text in classes else [name for name in classes if key(name) == key(text)]
        if len(alike) == 1:
            return alike[0]
    return None
