"""Apply a workaround: import its file, as an application would."""

import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path

_MODULE = "gemmwatch_workaround"  # its own stem might be that of a library


def apply_patch(path: Path) -> None:
    sys.dont_write_bytecode = True  # nothing is left in the user's folder
    sys.path.append(str(path.parent))  # it may import its neighbours
    loader = SourceFileLoader(_MODULE, str(path))
    spec = spec_from_loader(_MODULE, loader)
    assert spec
    sys.modules[_MODULE] = module = module_from_spec(spec)
    loader.exec_module(module)
