"""`assert_close` against float64 on Gaussian inputs, as a kernel's author would test it."""

from contextlib import suppress

import numpy as np

from gemmwatch.backends.declared import DeclaredKernels
from gemmwatch.errors import Unsupported
from gemmwatch.ops.ids import parse_id
from mutation import peers


def rejects(kernel, ids):
    backend = DeclaredKernels([(kernel, None)]).backend
    for case in map(parse_id, ids):
        with suppress(Unsupported), backend.declining(case), np.errstate(all="ignore"):
            outputs = next(peers._calls(backend, case))
            if not all(peers._close(case, name, got) for name, got in outputs.items()):
                return True
        peers._gaussian.cache_clear()
    return False
