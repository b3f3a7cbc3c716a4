"""Measure a case in this process."""

from dataclasses import replace

import numpy as np
import torch

from gemmwatch.backends.backend import Backend
from gemmwatch.ops.ids import parse_id
from gemmwatch.worker.measuring import measure
from gemmwatch.worker.timing import Timer


def backend_on(device, library):
    return Backend(device, library.kernels(device), library.matmul)


def timing_of(backend, id):
    timer = Timer(backend, parse_id(id), lambda: None)
    while not (timing := timer.sample_round()):
        pass
    return timing


def measured(backend, id, timed=False):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on tensors this small, more only wait for each other
    try:
        with np.errstate(all="ignore"):  # as in a worker
            record = measure(backend, id, 0, lambda: None)[0]
            return replace(record, timing=timing_of(backend, id)) if timed else record
    finally:
        torch.set_num_threads(threads)
