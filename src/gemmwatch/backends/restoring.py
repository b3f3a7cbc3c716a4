"""Put a user's process back as it was, after kernels have been judged in it."""

import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

import numpy as np


@contextmanager
def restored(framework: str | None) -> Iterator[None]:
    """Inside, warnings are no errors, and NumPy is silent on the NaN that probes are made of."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filters = [entry for entry in warnings.filters if entry[0] != "error"]
        stack.enter_context(np.errstate(all="ignore"))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if framework == "torch" or "torch" in sys.modules:
            stack.enter_context(import_module("gemmwatch.backends.torch_restoring").restored())
        yield
