import platform
import subprocess
import sys

import pytest

from tests.toys import TOY

HOST = """
import ctypes, sys, asc_dist, psutil

def keeps_freed_memory():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    before = psutil.Process().memory_info().vms
    libc.free(ctypes.c_void_p(libc.malloc(1 << 30)))
    return psutil.Process().memory_info().vms - before > 1 << 29

model, data, out, *overrides = sys.argv[1:]
list(asc_dist.load(model).predict_all(data))
print(keeps_freed_memory())
asc_dist.train_fold("lcnn", data=data, out=out, overrides=overrides)
print(keeps_freed_memory())
with asc_dist.system.allocator.keeping_freed_memory():
    print(keeps_freed_memory())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_a_program_that_predicts_or_has_trained_keeps_its_allocator(toy_run, toy_data, tmp_path):
    words = [sys.executable, "-c", HOST, toy_run.fold(1).path, toy_data, tmp_path, *TOY, "train.epochs=1"]
    assert subprocess.check_output(words, text=True).split() == ["False", "False", "True"]
