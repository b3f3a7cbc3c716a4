"""Recordings as JSON files. docs/drift.md describes the format."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from gemmwatch.commands.drift.recording import (
    CANDIDATES,
    NOBODY,
    Engine,
    ModelFacts,
    Prompt,
    Recording,
    Steps,
    Token,
)
from gemmwatch.errors import CannotRun
from gemmwatch.files import read_limited, replace_text
from gemmwatch.typed import convert

FORMAT, VERSION = "gemmwatch-drift", 1
_LARGEST_MIB = 128  # several times the longest recording, however it is indented

_Index = Annotated[int, Meta(ge=0)]


@dataclass(frozen=True)
class _StoredRecording:
    model: ModelFacts
    engine: Engine
    prompt: Prompt
    text: str
    stopped: bool
    forced: bool
    vocabulary: list[tuple[_Index | None, str | list[Annotated[int, Meta(ge=0, le=255)]]]]
    tokens: list[_Index]
    top: list[Annotated[list[_Index], Meta(max_length=CANDIDATES)]]
    scores: list[list[float | None]]


def save(recording: Recording, path: Path) -> None:
    """A file that is there already stays whole until the new one is."""
    steps = recording.steps
    document = {
        "format": FORMAT,
        "version": VERSION,
        "model": asdict(recording.model),
        "engine": asdict(recording.engine),
        "prompt": asdict(recording.prompt),
        "text": recording.text,
        "stopped": recording.stopped,
        "forced": recording.forced,
        "vocabulary": [[token.id, _spelled(token.data)] for token in steps.vocabulary],
        "tokens": steps.tokens.tolist(),
        "top": [[place for place in row if place != NOBODY] for row in steps.top.tolist()],
        "scores": [
            [None if math.isnan(score) else float(str(score)) for score in row[places != NOBODY]]
            for row, places in zip(steps.scores.astype(np.float32), steps.top, strict=True)
        ],
    }
    fields = (
        f'"{key}":{json.dumps(value, separators=(",", ":"), allow_nan=False)}'
        for key, value in document.items()
    )
    replace_text(path, "{\n" + ",\n".join(fields) + "\n}\n")


def _spelled(data: bytes) -> str | list[int]:
    try:
        return data.decode()
    except UnicodeError:
        return list(data)


def load(path: Path) -> Recording:
    data = read_limited(path, "recording", _LARGEST_MIB, "give a file of `gemmwatch drift record`")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise CannotRun(f"{path} is cut short, or is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise CannotRun(f"{path} is not a recording of `gemmwatch drift record`")
    if document.get("version") != VERSION:
        raise CannotRun(
            f"{path} has format version {document.get('version')!r:.20}, and this gemmwatch "
            f"reads version {VERSION}; upgrade it"
        )
    try:
        stored = convert(document, _StoredRecording)
        steps = _steps(stored)
    except ValueError as error:
        raise CannotRun(f"the recording {path} is damaged: {error}") from None
    return Recording(
        stored.model,
        stored.engine,
        stored.prompt,
        steps,
        stored.text,
        stored.stopped,
        stored.forced,
    )


def _steps(stored: _StoredRecording) -> Steps:
    tokens, top, scores = stored.tokens, stored.top, stored.scores
    vocabulary = tuple(
        Token(id, data.encode() if isinstance(data, str) else bytes(data))
        for id, data in stored.vocabulary
    )
    if len(tokens) != len(top) or list(map(len, top)) != list(map(len, scores)):
        raise ValueError("'tokens', 'top' and 'scores' differ in length")
    if any(max(row) >= len(vocabulary) for row in (tokens, *top) if row):
        raise ValueError("'tokens' or 'top' points beyond 'vocabulary'")
    if min(stored.prompt.ids, default=0) < 0:
        raise ValueError("'ids' holds something that is not a token")
    with np.errstate(over="ignore"):
        steps = Steps.from_rows(tokens, top, scores, vocabulary)
    infinite = np.isinf(steps.scores[steps.top != NOBODY]).any()
    if infinite or (steps.scores[:, 1:] > steps.scores[:, :-1]).any():
        raise ValueError("'scores' are not finite and in falling order")
    return steps
