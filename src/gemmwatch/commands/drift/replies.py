"""The forms in which OpenAI-compatible servers give log-probabilities.

| Server | Where | A token is |
|---|---|---|
| OpenAI, vLLM and SGLang, chat | `content[]` | `token` and `bytes` |
| The same, completions | `tokens[]`, `top_logprobs[]` | a key: its text, or `token_id:N` |
| Ollama's own API | `logprobs[]` | `token` and `bytes` |
| llama.cpp | `content[]` | `id`, `token` and `bytes` |
| mlx-lm | `content[]` | `id`, and as `token` the vocabulary's piece |
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gemmwatch.commands.drift.following import is_legible
from gemmwatch.commands.drift.recording import CANDIDATES, Step, Token
from gemmwatch.commands.drift.spelling import quoted, speller
from gemmwatch.errors import CannotRun

_IMPOSSIBLE = -9999  # stands for minus infinity, which JSON lacks
_OLLAMA = "fp_ollama"
_USUAL_CAP = 5  # OpenAI's for completions, which some servers apply without a word

Entry = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    model: str
    fingerprint: str
    prompt_length: int | None
    text: str
    stopped: bool
    steps: list[Step]


def is_from_ollama(document: Any) -> bool:
    return isinstance(document, dict) and document.get("system_fingerprint") == _OLLAMA


def parse(document: Any, asked: int = 0) -> Reply:
    """`asked` is the number of candidates that each position should have."""
    try:
        if "done" in document:
            document = _as_completion(document)
        choice = document["choices"][0]
        message = choice.get("message") or {"content": choice["text"]}
        parts = (message.get("reasoning") or message.get("reasoning_content"), message["content"])
        length = (document.get("usage") or {}).get("prompt_tokens")
        return Reply(
            str(document.get("model") or ""),
            str(document.get("system_fingerprint") or ""),
            int(length) if length else None,
            "".join(filter(None, parts)),
            choice.get("finish_reason") != "length",
            _steps(choice.get("logprobs") or {}, asked),
        )
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise CannotRun(f"the server's answer is not a completion: {error!r:.100}") from None


def _as_completion(native: Entry) -> Entry:
    """Put an answer of Ollama's /api/chat or /api/generate into OpenAI's form."""
    message = native.get("message") or {**native, "content": native["response"]}
    choice = {
        "message": {"reasoning": message.get("thinking"), "content": message["content"]},
        "logprobs": {"content": native.get("logprobs")},
        "finish_reason": native.get("done_reason"),
    }
    facts = {"model": native.get("model"), "system_fingerprint": _OLLAMA}
    return {
        **facts,
        "usage": {"prompt_tokens": native.get("prompt_eval_count")},
        "choices": [choice],
    }


def _steps(logprobs: Entry, asked: int) -> list[Step]:
    entries = logprobs.get("content") or _from_mappings(logprobs)
    longest = max((len(entry.get("top_logprobs") or ()) for entry in entries), default=0)
    if longest < 2:
        return []  # without a runner-up there is no gap
    tops = (top for entry in entries for top in entry.get("top_logprobs") or ())
    spell = speller(top["token"] or "" for top in tops)
    expected = _USUAL_CAP if longest == _USUAL_CAP else asked
    return [step for entry in entries for step in _entry(entry, spell, expected)]


def _from_mappings(logprobs: Entry) -> list[Entry]:
    def named(key: str) -> Entry:
        id = re.fullmatch(r"token_id:(\d+)", key or "")
        return {"token": "", "id": id[1], "bytes": []} if id else {"token": key}

    entries = [
        named(token) | {"top_logprobs": [named(t) | {"logprob": p} for t, p in (top or {}).items()]}
        for token, top in zip(
            logprobs.get("tokens") or (), logprobs.get("top_logprobs") or (), strict=False
        )
    ]
    for entry, logprob in zip(entries, logprobs.get("token_logprobs") or (), strict=False):
        entry["logprob"] = logprob
    return entries


def _entry(entry: Entry, spell: Callable[[str], bytes], expected: int) -> list[Step]:
    def token(each: Entry) -> Token:
        id, text = None if each.get("id") is None else int(each["id"]), each["token"] or ""
        if each.get("bytes") is not None:
            return Token(id, bytes(list(each["bytes"])))
        if text.startswith("bytes:"):  # an escape for part of a character, and no real token
            return Token(id, b"")
        return Token(id, text.encode(errors="replace") if id is None else spell(text))

    chosen = token(entry)
    ranked = [(token(top), _score(top["logprob"])) for top in entry.get("top_logprobs") or ()]
    # Where candidates are keyed by their text, two with one text leave one entry, with either's
    # score. The list is then short, and only the chosen token's own score is surely its own.
    merged = chosen.id is None and 0 < len(ranked) < expected
    if merged and "logprob" in entry:
        ranked = [(chosen, _score(entry["logprob"])), *(p for p in ranked if p[0] != chosen)]
    if any(math.isnan(score) for _, score in ranked):
        return [Step(chosen, [(chosen, math.nan)])]
    ranked = [(each, score) for each, score in ranked if score > _IMPOSSIBLE]
    if not ranked:
        return [Step(chosen, [])]
    if chosen.id is not None and "bytes" not in entry:
        # mlx-lm's list is unsorted, and it repeats the first of it in place of what it chose.
        chosen = min(ranked, key=lambda pair: (-pair[1], pair[0].id))[0]

    def is_chosen(each: Token) -> bool:
        return each == chosen if chosen.id is None else each.id == chosen.id

    ranked.sort(key=lambda pair: (-pair[1], not is_chosen(pair[0])))
    best = ranked[0][0]
    if not is_chosen(best):
        if chosen.id is None and not (is_legible(chosen) and is_legible(best)):
            return [Step(chosen, [])]  # parts of characters overwrite each other as keys
        if ranked[-1][1] < ranked[0][1]:
            raise CannotRun(
                f"the server did not decode greedily: it took {quoted(chosen.data)} over "
                f"{quoted(best.data)}; turn off its penalties and its sampling"
            )
        best, ranked = chosen, [(chosen, ranked[0][1]), *ranked]  # more tied than are listed
    # llama.cpp lists only the last token of a character, with the bytes of all.
    withheld = chosen.data.removesuffix(best.data)
    step = Step(best, ranked[: 1 if merged else CANDIDATES])
    return [Step(Token(None, withheld), []), step] if withheld else [step]


def _score(logprob: float | None) -> float:
    """llama.cpp writes NaN as null."""
    return math.nan if logprob is None or logprob == math.inf else float(logprob)
