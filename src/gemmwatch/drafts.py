"""Replace a file so that it is whole at every moment, even on a full disk or after a kill."""

import os
from pathlib import Path


def replace_text(path: Path, text: str) -> None:
    """A link stays, and its target is replaced."""
    target = path.resolve()
    draft = target.with_name(f".gemmwatch-{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
