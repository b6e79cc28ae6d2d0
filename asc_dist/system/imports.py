"""Code from outside the package: users' own, and optional extras."""

import pkgutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from asc_dist.errors import UserError


def search_working_folder() -> None:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def users_own(reference: str) -> Any:
    """The object that `module:name` names. The module is installed, or in the working folder."""
    search_working_folder()
    try:
        return pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{reference} can't be imported: {error}. Write it as module:name, without .py, "
            "and install the module or run the command in its folder."
        ) from error


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise UserError(f"This needs the extra `{extra}`. Run: pip install {' '.join(missing)}")
