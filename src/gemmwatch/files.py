"""Replace a file so that it is whole at every moment, even on a full disk or after a kill."""

import json
import os
from pathlib import Path

from gemmwatch.errors import CannotRun


def replace_text(path: Path, text: str) -> None:
    """A link stays, and its target is replaced."""
    target = path.resolve()
    draft = target.with_name(f".gemmwatch-{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def save_json(document: object, path: Path) -> None:
    save_answer(json.dumps(document, indent=1), path)


def save_answer(text: str, path: Path) -> None:
    """The answer may have taken hours, so a full disk must not lose it."""
    try:
        path.write_text(f"{text}\n", encoding="utf-8")
    except OSError as error:
        print(text, flush=True)
        raise CannotRun(
            f"cannot write {path}: {error.strerror}; its content went to standard output"
        ) from None
