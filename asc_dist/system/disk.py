"""Whether a job's output fits on the disk."""

import shutil
from pathlib import Path

from rich.filesize import decimal

from asc_dist.errors import UserError
from asc_dist.system.files import nearest_folder

SPARE_BYTES = 16 << 20


def require_space(folder: Path, needed: int, way_out: str = "choose another place with --to") -> None:
    existing = nearest_folder(folder)
    free = shutil.disk_usage(existing).free
    if needed and free < needed + SPARE_BYTES:
        raise UserError(
            f"{folder} needs {decimal(needed + SPARE_BYTES)} of disk space and has {decimal(free)}. "
            f"Free some, or {way_out}."
        )
