"""Decodes and measures a source's files, each only once in the life of a copy."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from asc_dist.audio import AudioError, Source
from asc_dist.audio.measure import Measurement, digest_of, measure
from asc_dist.data.clip import Clip, hash_of
from asc_dist.data.corrections import Corrections
from asc_dist.data.segments import SLACK_SECONDS, Cutting, TimeError
from asc_dist.data.sources.entries import Blob, Entry, check_count, grouped
from asc_dist.system.console import progress, say
from asc_dist.system.processes import feeding_threads, in_processes
from asc_dist.system.threads import thread_pool

MEASUREMENTS = "measurements.jsonl"
STREAMED_BYTES = 32 << 20  # a larger file is never held in memory while it is decoded
AHEAD_BYTES, AHEAD_FILES = 128 << 20, 256
SAMPLED_FILES = 12
_MOST_BYTES_PER_SECOND = 2 << 20


@dataclass(frozen=True)
class File:
    """A file that can be used."""

    blob: Blob
    digest: str
    measurement: Measurement
    clips: list[Clip] = field(default_factory=list)
    content: bytes | None = None  # if it has just been read


def _in_memory(blob: Blob) -> int:
    return min(blob.size or 0, STREAMED_BYTES) if blob.path else blob.size or 0


def _is_compressed(entry: Entry) -> bool:
    """By its name. Measuring a WAV file takes no longer than sending it to another process."""
    return not entry.filename.lower().endswith(".wav")


class Survey:
    """What was measured is kept in the copy, a line for each file. A line that is lost is measured again."""

    def __init__(self, folder: Path, cutting: Cutting, corrections: Corrections) -> None:
        self.path, self.cutting, self.corrections = folder / MEASUREMENTS, cutting, corrections
        self.bad: dict[str, str] = {}  # a file's name: what is wrong with it
        self.misplaced: list[str] = []  # annotations outside their files
        self.unused_seconds = 0.0  # which no annotation covers
        self._digests: dict[str, str] = {}  # by stamp
        self._measurements: dict[str, Measurement] = {}  # by digest
        self._unsaved: deque[str] = deque()
        with suppress(FileNotFoundError), self.path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):
                    stamp, digest, values = json.loads(line)
                    self._measurements[digest], self._digests[stamp] = Measurement(**values), digest

    def save(self) -> None:
        if self._unsaved:
            with self.path.open("a", encoding="utf-8") as file:
                while self._unsaved:
                    file.write("\n" + self._unsaved.popleft())

    def files(self, entries: Sequence[Entry], title: str) -> Iterator[File]:
        """The usable files in order, with the others noted. Threads work a bounded way ahead."""
        waiting, held, count = deque(self._by_file(entries)), 0, 0
        running: deque[tuple[list[Entry], Future[File | str]]] = deque()
        new = sum(_is_compressed(rows[0]) and hash_of([rows[0].blob.stamp]) not in self._digests for rows in waiting)
        with (
            in_processes(measure, new) as measuring,
            progress(title, len(waiting)) as advance,
            thread_pool(min(feeding_threads(), 16)) as pool,
        ):
            while waiting or running:
                while waiting and len(running) < AHEAD_FILES and held < AHEAD_BYTES:
                    rows = waiting.popleft()
                    running.append((rows, pool.submit(self._examine, rows[0], measuring)))
                    held += _in_memory(rows[0].blob)
                rows, future = running.popleft()
                held -= _in_memory(rows[0].blob)
                if isinstance(file := future.result(), str):
                    self.bad[rows[0].filename] = file
                elif clips := self._cut(rows, file):
                    check_count(count := count + len(clips), "The source")
                    yield replace(file, clips=clips)
                advance()

    def _cut(self, rows: list[Entry], file: File) -> list[Clip]:
        try:
            clips = self.cutting.clips(rows, file.digest, file.measurement)
        except TimeError as error:
            self.misplaced.append(str(error))
            return []
        self.unused_seconds += file.measurement.seconds - sum(clip.seconds for clip in clips)
        return self.corrections.apply(clips)

    def _by_file(self, entries: Sequence[Entry]) -> list[list[Entry]]:
        files = grouped(entries, lambda entry: entry.blob.place)
        if len(files) == len(entries) and all(entry.span for entry in entries) and self._are_cut_already(entries):
            say("Each file is as long as its row's times span, so the files are taken whole.")
            return [[replace(entry, span=None)] for entry in entries]
        return files

    def _are_cut_already(self, entries: Sequence[Entry]) -> bool:
        """Some tables, such as UrbanSound8K's, give the times at which each file was cut from another."""
        sample, fitting = sorted(entries, key=lambda e: e.filename)[:: len(entries) // SAMPLED_FILES + 1], []
        for entry in sample:
            start, end = entry.span or (0, 0)
            if (entry.blob.size or 0) > (end - start + 1) * _MOST_BYTES_PER_SECOND:
                fitting.append(False)
            elif not isinstance(file := self._examine(entry, measure), str):
                fitting.append(abs(end - start - file.measurement.seconds) < SLACK_SECONDS)
        return sum(fitting) > len(fitting) / 2 and any(entry.span and entry.span[0] for entry in sample)

    def _examine(self, entry: Entry, measuring: Callable[[Source], Measurement]) -> File | str:
        """The file, or what is wrong with it."""
        blob = entry.blob
        if blob.size is None:
            return f"is missing ({entry.where})"
        if digest := self._digests.get(stamp := hash_of([blob.stamp])):
            return File(blob, digest, self._measurements[digest])
        try:
            source = blob.path if blob.path and blob.size > STREAMED_BYTES else blob.load()
            digest = digest_of(source)
            found = self._measurements.get(digest) or (measuring if _is_compressed(entry) else measure)(source)
        except AudioError as error:
            return error.reason
        except OSError as error:
            return f"can't be read ({error.strerror or error})"
        self._measurements[digest] = found
        self._digests[stamp] = digest
        self._unsaved.append(json.dumps([stamp, digest, vars(found)]))
        return File(blob, digest, found, content=source if isinstance(source, bytes) else None)
