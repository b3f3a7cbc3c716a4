"""Tell state that the user's start-up code has set from a library's own defaults.

The first is allowed for, and the second is judged. This file needs only the standard library,
since a second interpreter runs it.
"""

import inspect
import json
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

# `site` is run by hand, without its two hooks, since an editable install needs its .pth files.
_ASK = """
import json, runpy, site, sys
sys.path[:], file, name, arguments = json.loads(sys.argv[1])
sys.modules["sitecustomize"] = sys.modules["usercustomize"] = None
site.main()
print("\\n" + json.dumps(runpy.run_path(file)[name](*arguments)))
"""


@cache
def without_customization(function: Callable[..., Any], *arguments: str) -> Any:
    """Call `function` in a new interpreter that runs no sitecustomize. It takes seconds.

    The function's file must import nothing from gemmwatch.
    """
    request = json.dumps([sys.path, inspect.getfile(function), function.__name__, arguments])
    output = subprocess.check_output([sys.executable, "-S", "-c", _ASK, request], text=True)
    return json.loads(output.splitlines()[-1])


def user_flushes(package: str) -> bool:
    """Whether this thread flushes subnormals, for another reason than that `package` does."""
    return _flushes() and not without_customization(_import_starts_flushing, package)


def _flushes() -> bool:
    return sys.float_info.min / 2 == 0


def _import_starts_flushing(package: str) -> bool:
    """A library that was linked with -ffast-math does."""
    before = _flushes()
    import_module(package)
    return _flushes() and not before
