"""The report as one HTML page that needs no network and runs no script."""

import base64
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from asc_dist.report.document import Chart, Document, printable, slug
from asc_dist.report.drawing import Drawing


def render(document: Document, drawn: dict[Chart, Drawing]) -> str:
    environment = Environment(
        loader=PackageLoader("asc_dist.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"slug": slug, "base64": lambda content: base64.b64encode(content).decode()}
    return environment.get_template("page.html").render(document=document, drawn=drawn, version=version("asc-dist"))
