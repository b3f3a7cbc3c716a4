"""Files that gemmwatch may replace, because it wrote them and nobody has changed them since."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from gemmwatch.errors import CannotRun

_SIGNATURES = {".py": "# gemmwatch {}\n", ".md": "\n<!-- gemmwatch {} -->\n"}
_DIGITS = 8


def write(path: Path, text: str) -> None:
    require_replaceable([path])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_signed(path, text), encoding="utf-8")


def require_replaceable(paths: Iterable[Path]) -> None:
    for path in paths:
        existing = next(each for each in (path, *path.parents) if os.path.lexists(each))
        if existing == path and not _is_ours(path):
            raise CannotRun(
                f"{path} exists, and is not as gemmwatch left it; move it or give another folder"
            )
        if not os.access(existing, os.W_OK) or not (existing == path or existing.is_dir()):
            raise CannotRun(f"cannot write in {existing}; give another folder")


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    text = path.read_text(encoding="utf-8", errors="replace")
    return text == _signed(path, text[: -len(_SIGNATURES[path.suffix].format("0" * _DIGITS))])


def _signed(path: Path, text: str) -> str:
    digest = hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]
    return text + _SIGNATURES[path.suffix].format(digest)
