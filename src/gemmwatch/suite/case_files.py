"""Case files: one id on each line, with comments after #."""

from pathlib import Path

from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Subject
from gemmwatch.ops.ids import parse_id


def read_cases(path: Path) -> list[Subject]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise CannotRun(f"cannot read the case file {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise CannotRun(f"the case file {path} is not UTF-8 text; save it as that") from error
    found = []
    for number, line in enumerate(lines, start=1):
        if text := line.partition("#")[0].strip():
            try:
                found.append(parse_id(text))
            except CannotRun as error:
                raise CannotRun(f"{path}, line {number}: {error}") from None
    if not found:
        raise CannotRun(f"the case file {path} holds no cases")
    return found
