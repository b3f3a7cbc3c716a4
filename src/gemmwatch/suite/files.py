"""Run one file of the suite, so that any mistake in it is refused with its name and line."""

import runpy
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Subject
from gemmwatch.ops.ids import as_subjects


class SuiteFile:
    def __init__(self, path: Path, required: str) -> None:
        self.path = path
        with self.blamed("cannot be loaded"):
            self.names = runpy.run_path(str(path))
        if required not in self.names:
            raise CannotRun(f"{path} should define `{required}`")

    def subjects(self, name: str, take: Callable[[Any], Any]) -> list[Subject]:
        """The cases that `take` gets from the file's global `name`."""
        with self.blamed(f"has a mistake in `{name}`"):
            return as_subjects(take(self.names[name]))

    @contextmanager
    def blamed(self, problem: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            where = f"line {lines[-1]}: " if lines else ""
            cause = error if isinstance(error, CannotRun) else f"{type(error).__name__}: {error}"
            raise CannotRun(f"{self.path} {problem}: {where}{cause}") from error
