"""Turns a report's charts into files."""

import io
import warnings
from typing import NamedTuple

import matplotlib.style
from matplotlib.transforms import Bbox

from asc_dist.report.charts import MUTED, STYLE
from asc_dist.report.document import Chart, Document
from asc_dist.system.console import progress

PIXELS_PER_INCH = 128  # figures are drawn for print, and shown a third larger


class Drawing(NamedTuple):
    svg: bytes
    pdf: bytes
    width: int  # in pixels


def draw_charts(document: Document) -> dict[Chart, Drawing]:
    drawn = {}
    with progress("Drawing", len(document.charts)) as advance:
        for chart in document.charts:
            drawn[chart] = _draw(chart, document.synthetic)
            advance()
    return drawn


def _draw(chart: Chart, synthetic: bool) -> Drawing:
    svg, pdf = io.BytesIO(), io.BytesIO()
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # only in the PDF
        figure = chart.draw()
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # laid out once, for both files
        box = figure.get_tightbbox()
        if synthetic:  # a downloaded figure leaves the page's warning behind
            x, y = (box.x1, box.y0) / figure.get_size_inches()
            figure.text(x, y, "Synthetic data", size=6, color=MUTED, ha="right", va="top")
            box = Bbox.from_extents(box.x0, box.y0 - 0.08, box.x1, box.y1)
        box = box.padded(0.06)
        figure.savefig(svg, format="svg", bbox_inches=box, metadata={"Date": None})
        figure.savefig(pdf, format="pdf", bbox_inches=box, metadata={"CreationDate": None})
    return Drawing(svg.getvalue(), pdf.getvalue(), round(box.width * PIXELS_PER_INCH))
