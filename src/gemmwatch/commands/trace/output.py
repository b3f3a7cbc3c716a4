"""A trace as a case file, and as a few lines for the terminal."""

import shlex
from pathlib import Path

from gemmwatch import progress
from gemmwatch.commands.trace.trace import Trace
from gemmwatch.errors import CannotRun
from gemmwatch.files import replace_text
from gemmwatch.ops.ids import format_id
from gemmwatch.ownership import Signature, may_replace, signed
from gemmwatch.programs.program import NOTHING_IMPORTED
from gemmwatch.suite.case_files import COVERAGE
from gemmwatch.words import count

_LISTED_CASES = 5


class CaseFile:
    """It is whole after each update, so that it survives even a kill of gemmwatch itself."""

    def __init__(self, path: Path) -> None:
        self.path, self._target = path, path.resolve()
        self.trace, self._written = Trace(), ""
        self._problem = ""
        if not may_replace(path, Signature.TRACE):
            raise CannotRun(f"{path} exists and is not an unedited trace; choose another --out")

    def update(self, trace: Trace) -> None:
        """An earlier trace stays until there is something to put in its place."""
        self.trace, text = trace, as_text(trace)
        if not trace.is_empty and text != self._written:
            try:
                if may_replace(self._target, Signature.TRACE):
                    replace_text(self._target, text)
                    self._written, self._problem = text, ""
                else:
                    self._problem = "it was edited meanwhile"
            except OSError as error:  # no reason to end a training run
                self._problem = error.strerror or str(error)

    def close(self) -> None:
        self.update(self.trace)
        if self._problem:
            progress.say(as_text(self.trace))
            raise CannotRun(f"cannot write {self.path}: {self._problem}; its text is printed above")
        progress.say("\n".join(_summary(self.trace, self.path)))


def as_text(trace: Trace) -> str:
    where = f" on {' and '.join(trace.backends)}" if trace.backends else ""
    lines = [f"# {' and '.join(trace.libraries)}{where}"]
    lines.append(f"{COVERAGE}{trace.coverage.sentence('traced')}")
    lines += [f"# left out: {' '.join(what.split())}" for what in trace.left_out]
    for case, how in trace.cases.items():
        lines.append(f"{format_id(case)}  # not exact: {how}" if how else format_id(case))
    return signed("\n".join(lines) + "\n", Signature.TRACE)


def _summary(trace: Trace, path: Path) -> list[str]:
    if trace.is_empty:
        why = "The program made no matrix product." if trace.libraries else NOTHING_IMPORTED
        fate = "is left as it was" if path.exists() else "is not written"
        return [f"gemmwatch trace: no calls were seen, so {path} {fate}. {why}"]
    lines = [f"gemmwatch trace: {count(len(trace.cases), 'case')} in {path}"]
    inexact = [f"  not exact: {format_id(case)}: {how}" for case, how in trace.cases.items() if how]
    lines += inexact[:_LISTED_CASES]
    if rest := inexact[_LISTED_CASES:]:
        lines.append(f"  not exact: {count(len(rest), 'more case')}, marked in the file")
    lines += [f"  left out: {what}" for what in trace.left_out]
    lines.append(f"  {trace.coverage.sentence('traced')}")
    if trace.cases:
        backend = ["--backend", *trace.backends] if len(trace.backends) == 1 else []
        lines.append(
            f"  next: {shlex.join(['gemmwatch', 'check', '--cases', str(path), *backend])}"
        )
    return lines
