"""Templates of web pages, in which users' text stays text."""

from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from asc_dist.system.console import printable


def templates(package: str) -> Environment:
    """Those in the package's folder. Every string goes through `printable`, and is then escaped."""
    environment = Environment(
        loader=PackageLoader(package, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals["version"] = version("asc-dist")
    return environment
