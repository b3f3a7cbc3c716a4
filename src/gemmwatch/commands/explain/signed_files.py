"""Files that gemmwatch may replace, because it wrote them and nobody has changed them since."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from gemmwatch.errors import CannotRun
from gemmwatch.files import replace_text

_SIGNATURES = {".py": "# gemmwatch {}\n", ".md": "\n<!-- gemmwatch {} -->\n"}
_DIGITS = 8


def write(path: Path, text: str) -> None:
    require_replaceable([path])
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_text(path, _signed(path, text))


def require_replaceable(paths: Iterable[Path]) -> None:
    for path in paths:
        existing = next(each for each in (path, *path.parents) if os.path.lexists(each))
        if existing == path and not _is_ours(path):
            raise CannotRun(
                f"{path} exists, and is not as gemmwatch left it; move it or give another folder"
            )
        folder = path.resolve().parent if existing == path else existing
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise CannotRun(f"cannot write in {folder}; give another folder")


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    text = path.read_text(encoding="utf-8", errors="replace")
    return text == _signed(path, text[: -len(_SIGNATURES[path.suffix].format("0" * _DIGITS))])


def _signed(path: Path, text: str) -> str:
    digest = hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]
    return text + _SIGNATURES[path.suffix].format(digest)
