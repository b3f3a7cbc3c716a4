"""Case files: one id on each line, with comments after #."""

from pathlib import Path

from gemmwatch.errors import CannotRun
from gemmwatch.files import read_limited
from gemmwatch.ops.cases import Subject
from gemmwatch.ops.ids import MAX_CASES, CaseList

COVERAGE = "# Coverage: "  # begins the line on which a trace says how much of its program it holds
MAX_BYTES = 16 << 20  # the most cases, at 160 bytes a line


def read_cases(path: Path) -> list[Subject]:
    lines = (line.partition("#")[0].strip() for line in _read(path).splitlines())
    ids = {number: text for number, text in enumerate(lines, start=1) if text}
    if not ids:
        raise CannotRun(f"the case file {path} holds no cases")
    if len(ids) > MAX_CASES:
        raise CannotRun(f"the case file {path} has more than {MAX_CASES:,} cases; split it")
    found = CaseList()
    for number, text in ids.items():
        try:
            found.add(text)
        except CannotRun as error:
            raise CannotRun(f"{path}, line {number}: {error}") from None
    return found.subjects


def read_coverage(path: Path) -> str:
    """What a trace says of itself; empty for another file. A pipe has been read already."""
    lines = _read(path).splitlines() if path.is_file() else []
    return next((it.removeprefix(COVERAGE) for it in lines if it.startswith(COVERAGE)), "")


def _read(path: Path) -> str:
    try:
        return read_limited(path, "case file", MAX_BYTES >> 20, "split it").decode("utf-8-sig")
    except UnicodeError as error:
        raise CannotRun(f"the case file {path} is not UTF-8 text; save it as that") from error
