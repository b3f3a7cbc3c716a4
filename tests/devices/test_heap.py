import platform
import subprocess
import sys

import pytest

# Each block is too large for the holes before it. An untouched one stays behind it, and pins it.
GROWING = """
import numpy as np, psutil
from gemmwatch.devices.heap import keep_heap
kept, peak = [], 0
for step in range(40):
    size = (30 + step) << 20
    keep_heap(size)
    large = np.ones(size, np.uint8)
    kept.append(np.empty(size, np.uint8))
    del large
    peak = max(peak, psutil.Process().memory_info().rss)
print(peak >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it sets glibc's malloc")
def test_a_kept_heap_gives_back_the_holes_between_blocks_that_stay():
    peak = subprocess.run([sys.executable, "-c", GROWING], capture_output=True, check=True).stdout
    assert int(peak) < 800
