"""The report's tables as LaTeX and CSV, and its figures as PDF."""

import re
import textwrap
from collections import Counter
from pathlib import Path

from asc_dist.report.document import Cell, Chart, Document, Table, slug
from asc_dist.report.drawing import Drawing
from asc_dist.system.console import printable
from asc_dist.system.editable import write_unless_edited
from asc_dist.system.tables import csv_line

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # at the start of a row, these two would be read as options of the line break
    "*": "{*}",
    "–": "--",
    "×": r"$\times$",
}
_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?")


def export(document: Document, drawn: dict[Chart, Drawing], folder: Path) -> list[Path]:
    """A file is named by its title, up to any comma or colon, and in a comparison by its run too."""
    files, uses = {}, Counter[str]()
    for section in document.sections:
        for part in (part for part in section.parts if isinstance(part, Table | Chart)):
            name = "-".join([*[slug(section.title)] * section.folded, slug(re.split("[,:]", part.title)[0])])
            uses[name] += 1
            name += f"_{uses[name]}" * (uses[name] > 1)  # runs such as a.b and a_b have one slug
            if isinstance(part, Chart):
                files[f"{name}.pdf"] = drawn[part].pdf
            else:
                files[f"{name}.tex"] = latex(part, document).encode()
                files[f"{name}.csv"] = csv(part).encode("utf-8-sig")
    return [write_unless_edited(folder / name, content) for name, content in files.items()]


def latex(table: Table, document: Document) -> str:
    """A tabular alone, so that the paper's own caption and placement outlast the next export."""
    remarks = [f"{table.title}. Needs \\usepackage{{booktabs}}.", document.subtitle, table.note, *document.warnings]
    count, numeric = len(table.columns), [index >= table.text_columns for index in range(len(table.columns))]
    lines = [
        *(f"% {line}" for remark in remarks for line in textwrap.wrap(printable(remark).replace("^^", "^ ^"), 110)),
        f"\\begin{{tabular}}{{{''.join('r' if number else 'l' for number in numeric)}}}",
        r"\toprule",
        " & ".join(map(_escaped, table.columns)) + r" \\",
        r"\midrule",
        *(" & ".join(map(_latex_cell, row, numeric)) + r" \\" for row in table.rows),
        r"\bottomrule",
        *[f"\\multicolumn{{{count}}}{{r}}{{\\scriptsize Synthetic data}} \\\\"] * document.synthetic,
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def csv(table: Table) -> str:
    """Numbers are plain, and an interval's ends have columns of their own."""
    columns = []
    for index, (name, *cells) in enumerate(zip(table.columns, *table.rows)):
        numeric = index >= table.text_columns
        plain = (c.text.replace(",", "") if numeric and _NUMBER.fullmatch(c.text) else c.text for c in cells)
        columns.append([name, *plain])
        if any(cell.bounds for cell in cells):
            for end, word in enumerate(("low", "high")):
                columns.append([f"{name} {word}", *(cell.bounds[end] if cell.bounds else "" for cell in cells)])
    return "".join(map(csv_line, zip(*columns)))


def _latex_cell(cell: Cell, numeric: bool) -> str:
    text, interval = _escaped(cell.text), _escaped(cell.interval)
    if numeric:
        text, interval = (re.sub(r"(?<![^ ])-(?=\d)", "$-$", each) for each in (text, interval))
    return (f"\\textbf{{{text}}}" if cell.strong else text) + (f" {{\\scriptsize ({interval})}}" if interval else "")


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in re.sub(r"-(?=-)", "-\0", printable(text))).replace("\0", "{}")
