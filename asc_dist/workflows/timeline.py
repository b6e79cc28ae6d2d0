"""Saves timelines in a folder: labels for Audacity and Raven, one table of all steps, and a page."""

import os
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

from asc_dist.errors import UserError, listing
from asc_dist.inference import rows
from asc_dist.inference.predictor import Prediction, Predictor, Update
from asc_dist.inference.recordings import Recording
from asc_dist.inference.stretches import answer
from asc_dist.system.console import printable, say
from asc_dist.system.files import write_bytes
from asc_dist.system.tables import csv_line, header_with_classes
from asc_dist.workflows.timeline_page import TimelinePage

TABLE, PAGE = "timeline.csv", "timeline.html"
AUDACITY, RAVEN = "{}.txt", "{}.Table.1.selections.txt"
RAVEN_COLUMNS = ["Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"]
RAVEN_COLUMNS += ["Annotation", "Confidence"]


class TimelineFolder:
    def __init__(self, path: Path, found: Sequence[Recording]) -> None:
        """People correct labels where they lie, so no file is ever replaced."""
        self.path, self.stems = path, _stems(found)
        if path.exists() and not path.is_dir():
            raise UserError(f"{path} is a file. --to names a folder for the timeline's files.")
        names = [TABLE, PAGE, *(form.format(stem) for stem in self.stems for form in (AUDACITY, RAVEN))]
        if taken := [name for name in names if os.path.lexists(path / name)]:
            raise UserError(f"{path} already holds {listing(taken, 3)}. Name another folder with --to, or move them.")

    def saving(self, predictor: Predictor, updates: Iterable[Update]) -> Generator[Update, None, None]:
        """Passes the updates on. However it ends, the files hold all that has passed."""
        page, stems, labels = TimelinePage(predictor.classes, predictor.multi_label), iter(self.stems), None
        columns = ["file", "start", "end", "time", "label", *["tags"] * predictor.multi_label, "unknown"]
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            for update in updates:
                labels = labels or _Labels(self.path, next(stems))
                if update.predictions:
                    header = [] if page.seconds else [csv_line(header_with_classes(columns, predictor.classes))]
                    _append(self.path / TABLE, [*header, *map(_row, update.predictions)])
                    labels.add(update.predictions, update.sample_rate)
                    page.add(update.predictions)
                if update.last:
                    labels.finish()
                    labels = None
                yield update
        finally:
            if labels:
                labels.finish()
            if page.seconds:
                write_bytes(self.path / PAGE, page.render(predictor.summary).encode(errors="replace"))
                say(f"Timeline: {self.path / PAGE}")


class _Labels:
    """Of one recording. A label runs for as long as its class or tag does, and what is unknown has none."""

    def __init__(self, folder: Path, stem: str) -> None:
        self.audacity, self.raven = folder / AUDACITY.format(stem), folder / RAVEN.format(stem)
        self.running: dict[str, tuple[float, float]] = {}  # its start, and its probability times its seconds
        self.end, self.count, self.top_hz = 0.0, 0, 0

    def add(self, steps: list[Prediction], sample_rate: int) -> None:
        if not self.end:
            self.audacity.parent.mkdir(parents=True, exist_ok=True)
            _append(self.audacity, [])
            _append(self.raven, [csv_line(RAVEN_COLUMNS, "\t")])
        self.top_hz = sample_rate // 2
        for step in steps:
            names = answer(step)
            self._write([name for name in self.running if name not in names])
            for name in names:
                start, total = self.running.get(name, (step.start, 0))
                self.running[name] = start, total + step.probabilities[name] * (step.end - step.start)
            self.end = step.end

    def finish(self) -> None:
        self._write(list(self.running))

    def _write(self, ended: list[str]) -> None:
        for name in ended:
            start, total = self.running.pop(name)
            self.count += 1
            times, mean = [f"{start:.6f}", f"{self.end:.6f}"], f"{total / (self.end - start):.4f}"
            _append(self.audacity, ["\t".join([*times, printable(name)]) + "\n"])
            cells = [self.count, "Spectrogram 1", 1, *times, 0, self.top_hz, printable(name), mean]
            _append(self.raven, [csv_line(cells, "\t")])


def _row(step: Prediction) -> str:
    tags = [] if step.tags is None else [",".join(step.tags)]
    cells = [step.file, *rows.times(step).values(), rows.iso_time(step), step.label, *tags, str(step.unknown).lower()]
    return csv_line([*cells, *map(rows.number, step.probabilities.values())])


def _append(path: Path, lines: list[str]) -> None:
    with path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(lines)


def _stems(found: Sequence[Recording]) -> list[str]:
    """Each recording's path below the folder that holds them all, without its extension unless it needs that."""
    paths = [Path(os.path.abspath("stdin" if each.name == "-" else each.name)) for each in found]  # noqa: PTH100
    root = os.path.commonpath([path.parent for path in paths])
    # Some disks take no notice of letter case.
    alike, used, stems = Counter(str(path.with_suffix("")).casefold() for path in paths), Counter[str](), []
    for path in paths:
        bare = path.with_suffix("")
        stem = str((bare if alike[str(bare).casefold()] == 1 else path).relative_to(root))
        used[stem.casefold()] += 1
        stems.append(stem if used[stem.casefold()] == 1 else f"{stem}.{used[stem.casefold()]}")
    return stems
