"""Find a user's kernel from FILE.py:NAME or MODULE:NAME."""

import os
import sys
import traceback
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from gemmwatch.backends.device import Function
from gemmwatch.errors import CannotRun, summary, unknown


def load_kernel(source: str, name: str, folder: str) -> Function:
    """`source` is a file, or a module that is installed or in `folder`."""
    try:
        module = module_at(source, folder)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == source]
        where = f"line {lines[-1]}: " if lines else ""
        cause = error if isinstance(error, CannotRun) else summary(error)
        raise CannotRun(f"{source} cannot be imported: {where}{cause}") from error
    try:
        found: Function = attrgetter(name)(module)
    except AttributeError:
        own = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise CannotRun(f"{source}: {unknown('kernel', name, own)}") from None
    return found


def module_at(source: str, folder: str) -> ModuleType:
    from importlib import import_module, util  # here, since a repro script quotes this function

    # Last on the path, so that a checkout of a package does not hide the installed build.
    sys.path.append(folder)
    if not source.endswith(".py"):
        return import_module(source)
    parts = Path(source).relative_to(folder).with_suffix("").parts
    name = ".".join(parts) if parts[1:] else f"kernel_in_{parts[0]}"
    if name not in sys.modules:
        spec = util.spec_from_file_location(name, source)
        assert spec and spec.loader
        sys.modules[name] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def imported(source: str, name: str, folder: str) -> Function:
    """The kernel under test. Its decorator only states limits, so a mock stands in for it."""
    from unittest.mock import MagicMock

    sys.modules["gemmwatch"] = MagicMock(
        kernel=lambda op=None, **limits: op if callable(op) else lambda function: function
    )
    found: Function = attrgetter(name)(module_at(*map(os.path.expanduser, (source, folder))))
    return found


def from_home(path: str) -> str:
    """A script may be published, and the home folder holds the user's name."""
    home = Path.home()
    return f"~/{Path(path).relative_to(home)}" if Path(path).is_relative_to(home) else path
