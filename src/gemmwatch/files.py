"""Read a file that a user names, and write one so that it is whole even after a kill."""

import json
import os
import shutil
from pathlib import Path

from gemmwatch.errors import CannotRun


def read_limited(path: Path, what: str, mebibytes: int, advice: str) -> bytes:
    """Reads no further than the limit, since a pipe has no size to ask for and may never end."""
    try:
        with path.open("rb") as file:
            content = file.read((mebibytes << 20) + 1)
    except OSError as error:
        raise CannotRun(f"cannot read the {what} {path}: {error.strerror}") from None
    if len(content) > mebibytes << 20:
        raise CannotRun(f"the {what} {path} is larger than {mebibytes} MiB; {advice}")
    return content


def replace_text(path: Path, text: str) -> None:
    """A link stays, and its target is replaced. A pipe or a device is written directly."""
    target = path.resolve()
    if _is_stream(path) or not os.access(target.parent, os.W_OK):
        path.write_text(text, encoding="utf-8")
        return
    draft = target.with_name(f".gemmwatch-{os.urandom(4).hex()}")
    try:
        draft.write_text(text, encoding="utf-8")
        if target.exists():
            shutil.copymode(target, draft)
        shutil.move(draft, target)  # it copies if the file is mounted into a container by itself
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """/dev/stdout and /dev/fd/3 may lead to a plain file, which a shell is holding open."""
    named = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return named or (path.exists() and not path.is_file())


def save_json(document: object, path: Path) -> None:
    save_answer(json.dumps(document, indent=1), path)


def save_answer(text: str, path: Path) -> None:
    """The answer may have taken hours, so a full disk must not lose it."""
    try:
        replace_text(path, f"{text}\n")
    except OSError as error:
        print(text, flush=True)
        raise CannotRun(
            f"cannot write {path}: {error.strerror}; its content went to standard output"
        ) from None
