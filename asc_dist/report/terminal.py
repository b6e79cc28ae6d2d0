"""The report's tables, for a terminal of 80 columns."""

from rich import box
from rich.table import Table as Grid

from asc_dist.report.document import Document, Table
from asc_dist.system.console import out, printable

MOST_ROWS, UNFOLDED_TEXT = 30, 10


def show(document: Document) -> None:
    out.print(printable(document.title), style="bold")
    out.print(printable(document.subtitle))
    for warning in document.warnings:
        out.print(printable(warning), style="bold yellow", soft_wrap=True)
    for section in (section for section in document.sections if not section.folded):
        for line in section.lines:
            out.print(printable(line))
        for part in section.parts:
            if isinstance(part, Table) and part.in_terminal:
                _show_table(part)
        out.print()


def _show_table(table: Table) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    rows = [
        [printable(f"{cell.text} ({cell.interval})" if cell.interval else cell.text) for cell in row]
        for row in table.rows[:MOST_ROWS]
    ]
    for index, name in enumerate(table.columns):
        # Names fold when room runs out, and numbers never do.
        widest = max(len(row[index]) for row in rows) if index else None
        widest = widest and (min(widest, UNFOLDED_TEXT) if index < table.text_columns else widest)
        justify = "left" if index < table.text_columns else "right"
        whole = name == "setting"  # a key is there to be copied
        grid.add_column(printable(name), justify=justify, overflow="fold", min_width=widest, no_wrap=whole)  # type: ignore[arg-type]
    for row in rows:
        grid.add_row(*row)
    out.print()
    out.print(printable(table.title), style="bold")
    out.print(grid)
    more = len(table.rows) - len(rows)
    if note := f"{f'The page has {more:,} more rows.' if more else ''} {table.note}".strip():
        out.print(printable(note), style="dim")
