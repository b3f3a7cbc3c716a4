"""Write the script and the report, but never over a file that someone else wrote or edited."""

import os
from collections.abc import Iterable
from pathlib import Path

from gemmwatch.errors import CannotRun
from gemmwatch.files import replace_text
from gemmwatch.ownership import Signature, may_replace, signed

_SIGNATURES = {".py": Signature.SCRIPT, ".md": Signature.MARKDOWN}


def write(path: Path, text: str) -> None:
    require_replaceable([path])
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_text(path, signed(text, _SIGNATURES[path.suffix]))


def require_replaceable(paths: Iterable[Path]) -> None:
    for path in paths:
        existing = next(each for each in (path, *path.parents) if os.path.lexists(each))
        if existing == path and not (path.exists() and may_replace(path, _SIGNATURES[path.suffix])):
            raise CannotRun(
                f"{path} exists, and is not as gemmwatch left it; move it or give another folder"
            )
        folder = path.resolve().parent if existing == path else existing
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise CannotRun(f"cannot write in {folder}; give another folder")
