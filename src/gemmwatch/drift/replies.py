"""The forms in which OpenAI-compatible servers give log-probabilities.

| Server | Where | A token is |
|---|---|---|
| OpenAI and vLLM, chat | `content[]` | `token` and `bytes` |
| OpenAI and vLLM, completions | `tokens[]`, `top_logprobs[]` | a key of a mapping |
| llama.cpp | `content[]` | `id`, `token` and `bytes` |
| mlx-lm | `content[]` | `id`, and as `token` the vocabulary's piece |
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gemmwatch.drift.following import is_legible
from gemmwatch.drift.recording import CANDIDATES, Step, Token
from gemmwatch.drift.spelling import quoted, speller
from gemmwatch.errors import CannotRun

_IMPOSSIBLE = -9999  # stands for minus infinity, which JSON lacks

Entry = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    model: str
    fingerprint: str
    prompt_length: int | None
    text: str
    stopped: bool
    steps: list[Step]


def parse(document: Any) -> Reply:
    try:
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
            _steps(choice.get("logprobs") or {}),
        )
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise CannotRun(f"the server's answer is not a completion: {error!r:.100}") from None


def _steps(logprobs: Entry) -> list[Step]:
    entries = logprobs.get("content") or [
        {"token": token, "top_logprobs": [{"token": t, "logprob": p} for t, p in top.items()]}
        for token, top in zip(
            logprobs.get("tokens") or (),
            (top or {} for top in logprobs.get("top_logprobs") or ()),
            strict=False,
        )
    ]
    if all(len(entry.get("top_logprobs") or ()) < 2 for entry in entries):
        return []  # without a runner-up there is no gap
    spell = speller(top["token"] or "" for entry in entries for top in entry["top_logprobs"] or ())
    return [step for entry in entries for step in _entry(entry, spell)]


def _entry(entry: Entry, spell: Callable[[str], bytes]) -> list[Step]:
    def token(each: Entry) -> Token:
        id, text = None if each.get("id") is None else int(each["id"]), each["token"] or ""
        if each.get("bytes") is not None:
            return Token(id, bytes(list(each["bytes"])))
        if text.startswith("bytes:"):  # an escape for part of a character, and no real token
            return Token(id, b"")
        return Token(id, text.encode(errors="replace") if id is None else spell(text))

    chosen = token(entry)
    ranked = [(token(top), _score(top["logprob"])) for top in entry["top_logprobs"] or ()]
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
    step = Step(best, ranked[:CANDIDATES])
    return [Step(Token(None, withheld), []), step] if withheld else [step]


def _score(logprob: float | None) -> float:
    """llama.cpp writes NaN as null."""
    return math.nan if logprob is None or logprob == math.inf else float(logprob)
