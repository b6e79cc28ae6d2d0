"""Keeps large blocks of memory between steps.

Otherwise glibc hands each feature map back to the kernel, and page faults take half of a step on a CPU.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
KEEPING = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: 2**31 - 1}
# Where glibc's own thresholds settle in a program that frees large blocks.
USUAL = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 64 << 20}
_depth = 0


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """It acts on the whole process, so it is for our commands and for training, and never for a loaded model."""
    global _depth
    _set(KEEPING)
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
        if not _depth:
            _set(USUAL)


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
