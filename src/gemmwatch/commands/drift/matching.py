"""Whether two recordings asked the same model the same thing."""

import re
from collections.abc import Iterable, Iterator

from gemmwatch.commands.drift.recording import ModelFacts, Prompt, Recording, Token
from gemmwatch.commands.drift.spelling import quoted, shared_length
from gemmwatch.errors import CannotRun
from gemmwatch.words import printable

_SHOWN = 30  # characters of each prompt, so that both fit on one line
# What llama.cpp's unquantised files and `transformers serve` add to a model's name.
_DECORATION = r"([-.](bf16|fp?16|fp?32))?(\.gguf|@main)?$"


def require_comparable(a: Recording, b: Recording, same_model: bool = False) -> None:
    """`same_model` vouches for names. It does not overrule what the files know."""
    _refuse(
        "A and B cannot be compared",
        *_models(a.model, b.model),
        *(() if same_model else _names(a.model, b.model)),
        *_tokenizers(a, b.model, b.steps.vocabulary),
        *_prompts(a.prompt, b.prompt),
    )


def require_followable(
    leader: Recording, model: ModelFacts, prompt: Prompt, tokens: Iterable[Token]
) -> None:
    """Names are left to the comparison, where the user can vouch for them."""
    _refuse(
        "this model (B) cannot follow that recording (A)",
        *_models(leader.model, model),
        *_tokenizers(leader, model, tokens),
        *_prompts(leader.prompt, prompt),
    )


def _refuse(what: str, *differences: str) -> None:
    if differences:
        raise CannotRun(printable(f"{what}: {'; '.join(differences)}"))


def _models(a: ModelFacts, b: ModelFacts) -> Iterator[str]:
    if a.weights and b.weights and a.weights != b.weights:
        yield (
            f"the models have different weights, {a.name} ({a.weights}) in A "
            f"and {b.name} ({b.weights}) in B"
        )
        return
    for key in sorted(a.settings.keys() & b.settings.keys()):
        if a.settings[key] != b.settings[key]:
            yield f"the model's {key} is {a.settings[key]} in A and {b.settings[key]} in B"


def _names(a: ModelFacts, b: ModelFacts) -> Iterator[str]:
    def bare(name: str) -> str:
        return re.sub(_DECORATION, "", name.rpartition("/")[2].lower())

    if not (a.weights and b.weights) and bare(a.name) != bare(b.name):
        yield (
            f"the model is {a.name} in A and {b.name} in B "
            "(if those are the same weights, give --same-model)"
        )


def _tokenizers(a: Recording, b: ModelFacts, tokens: Iterable[Token]) -> Iterator[str]:
    if a.model.tokenizer and b.tokenizer:
        if a.model.tokenizer != b.tokenizer:
            yield f"the tokenizers differ, {a.model.tokenizer} in A and {b.tokenizer} in B"
        return
    # Servers agree on how to spell plain words, but not on much else.
    word = re.compile(rb" ?[A-Za-z0-9]+")
    words = {t.id: t.data for t in a.steps.vocabulary if word.fullmatch(t.data)}
    for token in tokens:
        if token.id is not None and word.fullmatch(token.data):
            other = words.get(token.id, token.data)
            if other.strip() != token.data.strip():
                yield (
                    f"the tokenizers differ, as token {token.id} is {quoted(other)} in A "
                    f"and {quoted(token.data)} in B"
                )
                return


def _prompts(a: Prompt, b: Prompt) -> Iterator[str]:
    if a.text != b.text:
        at = shared_length(a.text, b.text)
        first, second = (quoted(each.text[at : at + _SHOWN]) for each in (a, b))
        yield f"the prompts differ from character {at + 1:,}, {first} in A and {second} in B"
    elif a.chat != b.chat:
        sides = "A and raw in B" if a.chat else "B and raw in A"
        yield f"the prompt is in the chat template in {sides} (see --raw)"
    elif a.length and b.length and a.length != b.length:
        yield (
            f"the prompt is {a.length:,} tokens in A and {b.length:,} in B, "
            "so their chat templates or tokenizers differ"
        )
    elif a.ids and b.ids and a.ids != b.ids:
        at = shared_length(a.ids, b.ids)
        yield (
            f"the prompt is encoded differently from token {at + 1:,}, so their chat templates "
            "or tokenizers differ (a template may hold the date; --follow keeps the tokens)"
        )
