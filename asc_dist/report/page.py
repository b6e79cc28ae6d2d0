"""The report as one HTML page that needs no network and runs no script."""

import base64

from asc_dist.report.document import Chart, Document, slug
from asc_dist.report.drawing import Drawing
from asc_dist.system.pages import templates


def render(document: Document, drawn: dict[Chart, Drawing]) -> str:
    environment = templates("asc_dist.report")
    environment.filters |= {"slug": slug, "base64": lambda content: base64.b64encode(content).decode()}
    return environment.get_template("page.html").render(document=document, drawn=drawn)
