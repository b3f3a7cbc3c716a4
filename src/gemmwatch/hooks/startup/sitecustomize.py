"""Python imports this at start-up, in each process that inherits a watched program's PYTHONPATH."""

import importlib
import importlib.util
import sys
from pathlib import Path

_PACKAGE = "_gemmwatch"  # the program may have a gemmwatch of its own, or none


def _start() -> None:
    here = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if entry != str(here)]
    spec = importlib.util.spec_from_file_location(_PACKAGE, str(here.parents[1] / "__init__.py"))
    assert spec
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_PACKAGE}.hooks.imports").start_from_environment()


_start()
# Now the program's own, which this one hid. If it has none, `site` ignores the ImportError.
del sys.modules["sitecustomize"]
importlib.import_module("sitecustomize")
