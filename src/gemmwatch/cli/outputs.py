"""An output that is named beside inputs."""

from pathlib import Path

from gemmwatch.cli import options
from gemmwatch.errors import CannotRun


def require_output(output: Path | None, *inputs: Path | None) -> None:
    options.require_writable(output)
    if output and any(each and each.resolve() == output.resolve() for each in inputs):
        raise CannotRun(f"{output} is an input too, and would be lost; write to another file")
