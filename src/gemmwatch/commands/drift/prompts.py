"""The prompt, as a user gives it."""

from pathlib import Path

from gemmwatch.commands.drift.recording import Prompt
from gemmwatch.errors import CannotRun

_PROMPT = "List ten facts about the Roman Empire."
_LONGEST_PROMPT = 4 << 20


def read_prompt(text: str | None, path: Path | None, raw: bool) -> Prompt:
    if text is not None and path:
        raise CannotRun("give --prompt or --prompt-file, not both")
    try:
        if path:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(_LONGEST_PROMPT + 1)
        text = _PROMPT if text is None else text
        size = len(text.encode())
    except OSError as error:
        raise CannotRun(f"cannot read the prompt file {path}: {error.strerror}") from None
    except UnicodeError:
        raise CannotRun("the prompt is not UTF-8 text; save it as that") from None
    if not text.strip() or size > _LONGEST_PROMPT:
        raise CannotRun(f"the prompt is empty, or over {_LONGEST_PROMPT >> 20} MiB")
    # Editors differ on the line breaks at a file's end.
    return Prompt(text.rstrip("\n") if path else text, chat=not raw)
