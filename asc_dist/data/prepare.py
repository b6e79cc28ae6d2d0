"""Checks every clip of a source, and makes or updates the data copy."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from asc_dist.data import copy, format1, other_columns, store
from asc_dist.data.clip import Clip, fingerprint_of
from asc_dist.data.copy import Copy
from asc_dist.data.corrections import Corrections
from asc_dist.data.folds import make_folds
from asc_dist.data.integrity import damaged_files, note_intact
from asc_dist.data.locations import with_locations
from asc_dist.data.options import remember, with_remembered
from asc_dist.data.segments import Cutting
from asc_dist.data.sources import dcase
from asc_dist.data.sources.checks import check
from asc_dist.data.sources.columns import Columns, tidy
from asc_dist.data.sources.detect import list_entries
from asc_dist.data.sources.entries import Entry, itemise
from asc_dist.data.sources.splits import with_sides
from asc_dist.data.survey import Survey
from asc_dist.errors import UserError
from asc_dist.system.console import duration, say
from asc_dist.system.disk import require_space

LOCK, BAD_FILES = ".prepare.lock", "bad-files.txt"


def prepare(
    source: Path | str,
    to: Path | str,
    *,
    columns: Columns | None = None,
    audio_dir: Path | None = None,
    split: str | None = None,
    config: str | None = None,
    location_pattern: str | None = None,
    class_level: int | None = None,
    clip_seconds: float | None = None,
    background: str | None = None,
    corrections: Path | str | None = None,
    skip_bad: bool = False,
    exact_names: bool = False,
    synthetic: bool = False,
) -> Copy:
    """Make a copy of `source` in the folder `to`, or continue one, or bring the one that is there up to date.

    `columns` maps a role (file, label, tags, location, device, fold, split, start, end) to a column's name.
    `split` and `config` choose a part of a Hugging Face data set. `background` is the class of unannotated stretches.
    `corrections` is a report's labels-to-check.csv, filled in. The copy keeps them for its updates, as it keeps the
    columns, `location_pattern`, `class_level`, `clip_seconds` and `background`.
    """
    to = Path(to).expanduser()
    _check_destination(to)
    given: dict[str, object] = {f"{role}_column": name for role, name in (columns or {}).items()}
    given |= {"location_pattern": location_pattern, "class_level": class_level}
    options = with_remembered(to, given | {"clip_seconds": clip_seconds, "background": background and tidy(background)})
    columns = {name.removesuffix("_column"): value for name, value in options.items() if name.endswith("_column")}
    cutting = Cutting(options.get("clip_seconds"), options.get("background"))
    # The first release raised no doubts about folders or names, and its copies stay up to date without an answer.
    settled = (to / copy.MANIFEST).exists() and Copy(to).format == 1
    class_level = options.get("class_level", 1 if settled else None)
    with ExitStack() as stack:
        entries = list_entries(
            source, columns, Path(audio_dir) if audio_dir else None, split, config, stack, class_level
        )
        check(entries, source, exact_names=exact_names)
        entries = with_sides(with_locations(entries, options.get("location_pattern"), listen=not settled))
        if cutting.background is not None and not any(entry.span for entry in entries):
            raise UserError(f"--background names what timed annotations leave out, and {source} has none.")
        classes = {label for entry in entries for label in entry.labels} | set(filter(None, [cutting.background]))
        checked = Corrections(to, Path(corrections).expanduser() if corrections else None, classes)
        made = _Preparation(entries, to, Survey(to, cutting, checked), skip_bad, synthetic).run()
    checked.remember()
    other_columns.keep(to, entries, made.clips)
    remember(to, options)
    return made


def _check_destination(to: Path) -> None:
    if not to.exists() or (to / copy.MANIFEST).exists() or (to / copy.UNFINISHED).exists():
        return
    if not to.is_dir() or any(path.name not in (LOCK, ".DS_Store", "lost+found") for path in to.iterdir()):
        raise UserError(f"{to} exists and is not a data copy. Give --to a new or empty folder.")


def _lock(to: Path) -> ExitStack:
    to.mkdir(parents=True, exist_ok=True)
    lock, stack = FileLock(to / LOCK), ExitStack()
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another process that is preparing {to}.")
        lock.acquire()
    stack.callback(lock.release)
    return stack


class _Preparation:
    def __init__(self, entries: Sequence[Entry], to: Path, survey: Survey, skip_bad: bool, synthetic: bool) -> None:
        self.entries, self.to, self.survey, self.skip_bad, self.synthetic = entries, to, survey, skip_bad, synthetic

    def run(self) -> Copy:
        if not (self.to / copy.MANIFEST).exists():
            sizes = {entry.blob.place: (entry.blob.size or 0) + store.ROW_BYTES for entry in self.entries}
            require_space(self.to, sum(sizes.values()) - sum(path.stat().st_size for path in self.to.rglob("[!.]*")))
            with _lock(self.to):
                if not (self.to / copy.MANIFEST).exists():  # another process may have finished it meanwhile
                    return self.make()
        return self.update()

    def make(self) -> Copy:
        (self.to / copy.UNFINISHED).write_text("Run the same `asc-dist prepare` again to finish this copy.\n")
        shards = store.store_new(self.to, self.survey.files(self.entries, "Checking and copying"), self.survey.save)
        self._check(sum(map(len, shards.values())), {})
        return self._finish(shards, None)

    def update(self) -> Copy:
        before = Copy(self.to)
        other = UserError(f"{self.to} holds a copy of other data. Delete it, or use another --to.")
        if before.synthetic != self.synthetic:
            raise other
        damaged = damaged_files(before)
        may_stay = before.format == 1 and self.survey.cutting == Cutting() and not (damaged or self.survey.corrections)
        if may_stay and format1.is_up_to_date(before, self.entries):
            say(f"{self.to} is up to date.")
            return before
        files = [replace(file, content=None) for file in self.survey.files(self.entries, "Looking for changes")]
        clips = [clip for file in files for clip in file.clips]
        self._check(len(clips), before.skipped)
        if not damaged and fingerprint_of(clips) == fingerprint_of(before.clips):
            if lines := [f"{name} {why}" for name, why in self.survey.bad.items() if name not in before.skipped]:
                say(f"{len(lines):,} new file(s) were left out:{itemise(lines)}")
            say(f"{self.to} is up to date.")
            return before
        old, new = ({clip.file_digest for clip in each} for each in (before.clips, clips))
        if len(old & new) < min(len(old), len(new)) / 2:
            raise other
        with _lock(self.to):
            before = Copy(self.to)  # another process may have updated it meanwhile
            self.survey.save()
            after = self._finish(store.store_changes(before, files, damaged), before)
        if damaged:
            say(f"Repaired the damaged audio in {len(damaged):,} file(s) of {self.to}.")
        say(f"Updated {self.to}: {_changes(before.clips, after.clips)}. Runs that began earlier keep their own data.")
        if _folds_have_moved(before.clips, after.clips):
            say("The folds have changed too. That moves a score by chance, and a teacher must be trained again.")
        return after

    def _check(self, clips: int, skipped_before: dict[str, str]) -> None:
        bad, files = self.survey.bad, len({entry.blob.place for entry in self.entries})
        if self.survey.misplaced:
            whole = " If each row is a whole file, add --start-column ''." * (files == len(self.entries))
            raise UserError(
                f"Some annotations lie beyond the end of their recording:{itemise(self.survey.misplaced)}\n"
                "Correct or remove those rows. Times are in seconds or H:MM:SS from the file's start, and a "
                f"spreadsheet reads 1:05 as 1:05:00.{whole}"
            )
        if bad and (not clips or not (self.skip_bad or bad.keys() <= skipped_before.keys())):
            lines = itemise([f"{name} {reason}" for name, reason in bad.items()], self.to / BAD_FILES)
            way_out = ", or add --skip-bad to leave them out." if clips else "."
            raise UserError(
                f"{len(bad):,} of {files:,} files can't be used:{lines}\nFix them and run this again{way_out}"
            )
        self.survey.corrections.check()
        if not clips and self.survey.corrections.changes:
            raise UserError("The corrections drop every clip. Keep some.")
        if not clips:
            raise UserError("No annotation has any length. Mark a stretch of time for each label.")

    def _finish(self, shards: store.Shards, before: Copy | None) -> Copy:
        clips = [clip for part in shards.values() for clip in part]
        name = None if self.synthetic or self.survey.corrections.changes else dcase.recognise(self.entries, clips)
        copy.finish(self.to, shards, before, name=name, synthetic=self.synthetic, skipped=self.survey.bad)
        store.remove_leftovers(self.to, shards)
        (self.to / BAD_FILES).unlink(missing_ok=True)
        moments = (entry for entry in self.entries if entry.span and entry.span[0] == entry.span[1])
        if points := [f"{entry.where}: {entry.filename}" for entry in moments if entry.labels]:
            say(f"Labels that mark a moment, and no stretch of time, were left out:{itemise(points)}")
        if any(entry.span for entry in self.entries) and (unused := self.survey.unused_seconds) >= 1:
            say(f"{duration(unused)} of audio has no annotation and was left out. To use it, add --background NAME.")
        note_intact(made := Copy(self.to))
        return made


def _folds_have_moved(before: Sequence[Clip], after: Sequence[Clip]) -> bool:
    try:
        old, new = ({c[i].digest: fold.number for fold in make_folds(c) for i in fold.test} for c in (before, after))
    except UserError:  # such data has no folds
        return False
    return any(old[digest] != new[digest] for digest in old.keys() & new.keys())


def _changes(before: Sequence[Clip], after: Sequence[Clip]) -> str:
    old, new = ({clip.filename: fingerprint_of([clip]) for clip in clips} for clips in (before, after))
    changed = sum(old[name] != new[name] for name in old.keys() & new.keys())
    added, removed = len(new.keys() - old.keys()), len(old.keys() - new.keys())
    return f"{added:,} clip(s) added, {changed:,} changed, {removed:,} removed"
