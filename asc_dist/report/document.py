"""What a report is made of. The terminal and the page show the same parts, each in its own way."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from matplotlib.figure import Figure

HALF_PAGE_CHARACTERS, LONGEST_SLUG = 64, 60


def slug(text: str) -> str:
    """For a file's name."""
    return re.sub(r"[\W_]+", "-", text.lower())[:LONGEST_SLUG].strip("-")


@dataclass(frozen=True)
class Cell:
    text: str
    bounds: tuple[str, str] | None = None  # of a 95% interval
    shade: float | None = None  # from 0 to 1
    strong: bool = False

    @property
    def interval(self) -> str:
        return (" to " if self.bounds[0][0] in "+-" else "–").join(self.bounds) if self.bounds else ""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    note: str = ""
    text_columns: int = 1  # the rest hold numbers
    in_terminal: bool = True

    @property
    def longest_interval(self) -> int:
        return max(len(cell.interval) for row in self.rows for cell in row)

    @property
    def wide(self) -> bool:
        """Whether half of the page's width would squeeze it."""
        rows = [[cell.text + cell.interval for cell in row] for row in self.rows]
        widths = [max(map(len, column)) + 3 for column in zip(self.columns, *rows)]
        return sum(widths) > HALF_PAGE_CHARACTERS or self.text_columns > 1


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[], Figure]
    note: str = ""


@dataclass(frozen=True)
class Player:
    title: str
    lines: list[str]
    mp3: bytes
    jpeg: bytes  # its spectrogram


@dataclass(frozen=True)
class Playlist:
    """Only the page has it."""

    title: str
    players: list[Player]
    introduction: str


Part = Table | Chart | Playlist


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[Part]
    lines: list[str] = field(default_factory=list)
    folded: bool = False  # closed on the page, and not in the terminal


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    synthetic: bool
    warnings: list[str]
    sections: list[Section]

    @property
    def charts(self) -> list[Chart]:
        return [part for section in self.sections for part in section.parts if isinstance(part, Chart)]

    @property
    def clips_held(self) -> int:
        """How many recordings someone who is sent the page can hear."""
        return sum(len(p.players) for section in self.sections for p in section.parts if isinstance(p, Playlist))
