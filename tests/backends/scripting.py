"""Write a repro script as `explain` does, and run it in this process."""

import contextlib
import io
import warnings

import numpy as np
import pytest

from gemmwatch.checks.caller import Caller
from gemmwatch.checks.transcript import Wanted, transcribe
from gemmwatch.commands.explain.script import Plan, write
from gemmwatch.ops.cases import steps_of
from gemmwatch.ops.ids import parse_id


def script_for(backend, id, output, wanted=None, **plan):
    *causes, last = steps_of(parse_id(id))
    steps = [*((case, Wanted()) for case in causes), (last, Wanted(output, **wanted or {}))]
    with np.errstate(all="ignore"):
        found = [transcribe(Caller(backend, lambda: None, False), *step) for step in steps]
    return write(Plan(output, **{"calls": 3} | plan), found)


def ending(script):
    """What it exits with: None if it runs to its end."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(), np.errstate():
        warnings.simplefilter("ignore")
        try:
            exec(script, {})
        except SystemExit as stop:
            return stop.code
        except Exception as error:
            pytest.fail(f"{error!r} in\n{script}")
    return None
