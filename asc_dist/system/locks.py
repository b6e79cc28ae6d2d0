"""Whether file locks work where a run is kept. Without them, two jobs could train in one folder."""

import errno
import fcntl
import os
from pathlib import Path
from tempfile import TemporaryFile

import psutil
from filelock import AcquireReturnProxy, FileLock, Timeout

from asc_dist.errors import UserError
from asc_dist.system.files import nearest_folder

# Mount options under which a lock is granted but binds only its own machine: Lustre's, then NFS's.
LOCAL_OPTIONS = {"localflock", "nolock", "local_lock=flock", "local_lock=all"}
UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
WAY_OUT = "Choose a folder on another file system, or ask for Lustre's `flock` option or NFS's lock daemon."


def check_locks(folder: Path, *, across_nodes: bool = False) -> None:
    """The folder need not exist yet."""
    existing = nearest_folder(folder.resolve())
    with TemporaryFile(dir=existing, prefix=".") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
            raise UserError(f"Files in {folder} can't be locked ({os.strerror(error.errno)}). {WAY_OUT}") from None
    if across_nodes:
        mounts = [mount for mount in psutil.disk_partitions(all=True) if existing.is_relative_to(mount.mountpoint)]
        innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
        if innermost and (local := LOCAL_OPTIONS.intersection(innermost.opts.split(","))):
            raise UserError(
                f"{innermost.mountpoint} is mounted with `{min(local)}`, so a lock in {folder} would not keep out "
                f"another node. {WAY_OUT}"
            )


def claiming(lock: Path, doing: str) -> AcquireReturnProxy:
    """For `with`: be the only process that works in the lock's folder."""
    try:
        return FileLock(lock).acquire(timeout=2)  # `is_held` takes it for a moment
    except Timeout:
        raise UserError(f"Another process is {doing} {lock.parent}. Let it finish, or use another --out.") from None


def is_held(lock: Path) -> bool:
    """It takes the lock for a moment."""
    if not lock.exists():  # or taking it would make the file, and its folder
        return False
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # someone else's folder, which we may only read
        return False
