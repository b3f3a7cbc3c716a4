"""Recordings as JSON files. docs/drift.md describes the format."""

import json
import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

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
from gemmwatch.files import replace_text
from gemmwatch.oracle.formats import Dtype

FORMAT, VERSION = "gemmwatch-drift", 1
_LARGEST = 128 << 20  # several times the longest recording, however it is indented

T = TypeVar("T")


def require_savable(path: Path) -> None:
    """Before the run, so that it is not lost afterwards."""
    if (path.exists() and not path.is_file()) or not os.access(path.resolve().parent, os.W_OK):
        raise CannotRun(f"cannot write {path}; give a plain file in a folder that you may change")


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
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise CannotRun(f"cannot read the recording {path}: {error.strerror}") from None
    if len(data) > _LARGEST:
        raise CannotRun(f"{path} is over {_LARGEST >> 20} MiB, so it is not a recording")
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
        return _recording(document)
    except KeyError as error:
        raise CannotRun(f"the recording {path} is damaged: it has no {error}") from None
    except (TypeError, ValueError, ArithmeticError) as error:
        raise CannotRun(f"the recording {path} is damaged: {error}") from None


def _field(parent: dict[str, Any], key: str, kind: type[T]) -> T:
    value = parent[key]
    if type(value) is not kind:
        raise ValueError(f"{key!r} is not of type {kind.__name__}")
    return value


def _recording(document: dict[str, Any]) -> Recording:
    model, engine, prompt = (_field(document, key, dict) for key in ("model", "engine", "prompt"))
    return Recording(
        ModelFacts(
            _field(model, "name", str),
            _field(model, "weights", str),
            _field(model, "tokenizer", str),
            _field(model, "settings", dict),
            _field(model, "routed", bool),
            _field(model, "quantizes_activations", bool),
        ),
        Engine(
            _field(engine, "description", str),
            None if engine["dtype"] is None else Dtype(engine["dtype"]),
            _field(engine, "served", bool),
            _field(engine, "tf32", bool),
            _field(engine, "workaround", str),
        ),
        Prompt(
            _field(prompt, "text", str),
            _field(prompt, "chat", bool),
            tuple(_indices(_field(prompt, "ids", list), "ids", math.inf)),
            None if prompt["length"] is None else _field(prompt, "length", int),
        ),
        _steps(document),
        _field(document, "text", str),
        _field(document, "stopped", bool),
        _field(document, "forced", bool),
    )


def _indices(values: list[Any], key: str, end: float) -> list[int]:
    if not all(type(value) is int and 0 <= value < end for value in values):
        raise ValueError(f"{key!r} holds something that is not a token")
    return values


def _steps(document: dict[str, Any]) -> Steps:
    entries, tokens, top, scores = (
        _field(document, key, list) for key in ("vocabulary", "tokens", "top", "scores")
    )
    _indices([id for id, _ in entries if id is not None], "vocabulary", math.inf)
    vocabulary = tuple(
        Token(id, data.encode() if isinstance(data, str) else bytes(list(data)))
        for id, data in entries
    )
    widths = list(map(len, top))
    if len(tokens) != len(top) or widths != list(map(len, scores)):
        raise ValueError("'tokens', 'top' and 'scores' differ in length")
    if max(widths, default=0) > CANDIDATES:
        raise ValueError(f"a position has more than {CANDIDATES} candidates")
    _indices(tokens, "tokens", len(vocabulary))
    _indices([place for row in top for place in row], "top", len(vocabulary))
    if not {type(score) for row in scores for score in row} <= {int, float, type(None)}:
        raise ValueError("'scores' holds something that is not a number")
    with np.errstate(over="ignore"):
        steps = Steps.from_rows(tokens, top, scores, vocabulary)
    infinite = np.isinf(steps.scores[steps.top != NOBODY]).any()
    if infinite or (steps.scores[:, 1:] > steps.scores[:, :-1]).any():
        raise ValueError("'scores' are not finite and in falling order")
    return steps
