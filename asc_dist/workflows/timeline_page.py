"""One page that shows timelines and each class's share by hour. It needs no network and runs no script."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import groupby
from pathlib import PurePath
from typing import Any

from asc_dist.audio.clock import without_time
from asc_dist.inference.predictor import Prediction
from asc_dist.inference.stretches import answer
from asc_dist.system.console import duration
from asc_dist.system.pages import templates

HOUR, DAY = 3600, 86400
COLUMNS, MOST_ROWS, MOST_HOURS, MOST_TICKS = 720, 200, 48, 8
TICKS = 1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR
COLOURS = "#4269d0 #efb118 #ff725c #3ca951 #a463f2 #6cc5b0 #ff8ab7 #9c6b4e #97bbf5 #1f3b5c #b5cf3a #8c1d40".split()  # noqa: SIM905
OTHER_COLOUR, UNKNOWN_COLOUR = "#6b7280", "#d5d8dd"
UNKNOWN = None  # in place of a class, which may have any name
Name = str | None


@dataclass
class _Axis:
    """The recordings that have clock times, or those that have none."""

    rows: dict[tuple[str, str], list[list[Any]]] = field(default_factory=lambda: defaultdict(list))  # start, end, names
    seconds: Counter[int] = field(default_factory=Counter)  # by hour
    by_hour: dict[int, Counter[Name]] = field(default_factory=lambda: defaultdict(Counter))
    left_out: set[tuple[str, str]] = field(default_factory=set)

    def add(self, row: tuple[str, str], start: float, end: float, names: tuple[Name, ...]) -> None:
        """Within one hour."""
        self.seconds[int(start // HOUR)] += end - start  # type: ignore[assignment]
        self.by_hour[int(start // HOUR)].update(dict.fromkeys(names, end - start))
        if row not in self.rows and len(self.rows) == MOST_ROWS:
            self.left_out.add(row)
        elif (spans := self.rows[row]) and spans[-1][2] == names and abs(spans[-1][1] - start) < 0.01:
            spans[-1][1] = end
        else:
            spans.append([start, end, names])


class TimelinePage:
    def __init__(self, classes: list[str], multi_label: bool) -> None:
        self.multi_label, self.classes = multi_label, classes
        self.clock, self.elapsed = _Axis(), _Axis()
        self.files, self.seconds = 0, 0.0

    def add(self, steps: list[Prediction]) -> None:
        for step in steps:
            self.files, self.seconds = self.files + (not step.start), self.seconds + step.end - step.start
            names: tuple[Name, ...] = answer(step) or (UNKNOWN,)
            if not (time := step.time):
                for start, end in _by_hour(step.start, step.end):
                    self.elapsed.add((step.file, ""), start, end, names)
                continue
            path, first = PurePath(step.file), (time - time.replace(hour=0, minute=0, second=0, microsecond=0))
            recorder = str(path.parent / without_time(path.stem).strip("_- "))
            for start, end in _by_hour(first.total_seconds(), first.total_seconds() + step.end - step.start):
                days = start // DAY
                day = str(time.date() + timedelta(days))
                self.clock.add((recorder, day), start - days * DAY, end - days * DAY, names)

    def render(self, model: str) -> str:
        totals = sum((hour for axis in (self.clock, self.elapsed) for hour in axis.by_hour.values()), Counter[Name]())
        names = [name for name, _ in totals.most_common() if name is not UNKNOWN]
        # Where there are colours for all classes, each has the same one on every page.
        colours: dict[Name, str] = dict(zip(self.classes if len(self.classes) <= len(COLOURS) else names, COLOURS))
        legend = {
            name: {
                "text": "unknown" if name is UNKNOWN else name,
                "colour": UNKNOWN_COLOUR if name is UNKNOWN else colours.get(name, OTHER_COLOUR),
                "share": totals[name] / self.seconds,
            }
            for name in [*names, *[UNKNOWN] * (UNKNOWN in totals)]
        }
        sections = [_section(axis, axis is self.clock, legend) for axis in (self.clock, self.elapsed) if axis.rows]
        return (
            templates("asc_dist.workflows")
            .get_template("timeline.html")
            .render(
                subtitle=f"{self.files:,} recording(s), {duration(self.seconds)} in all, classified by {model}.",
                legend=legend,
                sections=sections,
                tagger=self.multi_label,
                columns=COLUMNS,
            )
        )


def _by_hour(start: float, end: float) -> Iterator[tuple[float, float]]:
    while start < end - 1e-6:
        yield start, min(end, later := (start // HOUR + 1) * HOUR)
        start = later


def _section(axis: _Axis, clock: bool, legend: dict[Name, Any]) -> dict[str, Any]:
    first = min(span[0] for spans in axis.rows.values() for span in spans)
    last = max(span[1] for spans in axis.rows.values() for span in spans)
    tick = next((tick for tick in TICKS if (last - first) / tick <= MOST_TICKS), None)
    tick = tick or DAY * math.ceil((last - first) / DAY / MOST_TICKS)
    exact, width = (last - first) / COLUMNS < 60, (last - first) / COLUMNS
    one_recorder = clock and len({recorder for recorder, _ in axis.rows}) == 1
    rows = [
        {
            "name": day if one_recorder else f"{name} {day}".strip(),
            "bars": [
                (at, count, name, " to ".join(_clock(first + each * width, exact) for each in (at, at + count)))
                for at, count, name in _bars(spans, first, width)
            ],
        }
        for (name, day), spans in sorted(axis.rows.items())
    ]
    # A week without clock times has too many hours to draw.
    span = math.ceil((max(axis.seconds) + 1) / MOST_HOURS)
    hours: list[dict[str, Any]] = []
    for start in range(0 if clock else min(axis.seconds), 24 if clock else max(axis.seconds) + 1, span):
        seconds = sum(axis.seconds[hour] for hour in range(start, start + span))
        found = sum((axis.by_hour[hour] for hour in range(start, start + span)), Counter[Name]())
        shares = {name: found[name] / seconds for name in legend if found[name]}
        hours.append({"hour": start, "name": _clock(start * HOUR, False), "audio": duration(seconds), "shares": shares})
    times = range(math.ceil(first / tick) * tick, int(last) + 1, tick)
    return {
        "clock": clock,
        "rows": rows,
        "left_out": len(axis.left_out),
        "ticks": [(100 * (time - first) / (last - first), _clock(time, tick < 60)) for time in times],
        "hours": hours,
        "tallest": max(1, *(sum(hour["shares"].values()) for hour in hours)),
    }


def _bars(spans: list[list[Any]], first: float, width: float) -> Iterator[tuple[int, int, Name]]:
    """The first column, the number of columns and the class. A column shows the class that has most of its time."""
    columns: list[Counter[Name]] = [Counter() for _ in range(COLUMNS)]
    for start, end, names in spans:
        left, right = (start - first) / width, (end - first) / width
        for column in range(int(left), min(COLUMNS, math.ceil(right - 1e-6))):
            columns[column].update({names[0]: min(right, column + 1) - max(left, column)})
    at = 0
    for winner, run in groupby([name for name, _ in column.most_common(1)] for column in columns):
        count = len(list(run))
        if winner:
            yield at, count, winner[0]
        at += count


def _clock(seconds: float, exact: bool) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + f":{second:02}" * exact
