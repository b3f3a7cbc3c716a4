import pickletools
from binascii import a2b_base64

import numpy as np

import samples
from gemmwatch.worker.pipe import decode, encode


class LibraryVersion(str):
    pass


def test_records_arrive_equal_and_without_the_classes_of_the_workers_libraries():
    message = {
        "records": [samples.wrong(), samples.timed(np.float64(0.5))],
        "others": [LibraryVersion("2.13.0"), np.int64(3), np.bool_(True), "two\nlines"],
    }
    line = encode(message)
    assert line.count(b"\n") == 1 and decode(line) == message
    named = " ".join(str(argument) for _, argument, _ in pickletools.genops(a2b_base64(line)))
    assert "numpy" not in named and "LibraryVersion" not in named
