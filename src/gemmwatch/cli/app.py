"""The `gemmwatch` command. Commands import their work late, so that --help is quick."""

import os
import signal
import sys
import threading
import time

import typer

from gemmwatch.cli.audit import audit
from gemmwatch.cli.bisect import bisect
from gemmwatch.cli.builds import builds
from gemmwatch.cli.check import check
from gemmwatch.cli.compare import compare
from gemmwatch.cli.drift import drift
from gemmwatch.cli.explain import explain
from gemmwatch.cli.publish import publish
from gemmwatch.cli.run import run
from gemmwatch.cli.status import status
from gemmwatch.cli.trace import trace
from gemmwatch.cli.workarounds import workarounds
from gemmwatch.errors import CannotRun

app = typer.Typer(
    help="Find wrong and slow matrix products, and the build that changed them.",
    epilog="Exit 0: all right. Exit 1: a wrong or crashed case. Exit 2: could not run.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    check,
    explain,
    workarounds,
    audit,
    trace,
    run,
    status,
    publish,
    builds,
    compare,
    bisect,
):
    app.command()(command)
app.add_typer(drift, name="drift")


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # for µ and ± in ASCII
    if launcher := os.environ.pop("GEMMWATCH_LAUNCHER", ""):
        threading.Thread(target=_end_with, args=[int(launcher)], daemon=True).start()
    try:
        app(prog_name="gemmwatch")
    except (CannotRun, OSError) as error:
        print(f"gemmwatch: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(2)  # 1 would read as a wrong kernel


def _end_with(launcher: int) -> None:
    """nox passes its process id, so that killing nox ends the run too."""
    while os.getppid() == launcher:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGKILL)
