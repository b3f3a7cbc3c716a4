"""Record a model that runs on this machine."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from gemmwatch import progress
from gemmwatch.backends.language_model import Feed
from gemmwatch.commands.drift import decoding, matching, models
from gemmwatch.commands.drift.decoding import Ranking
from gemmwatch.commands.drift.following import path_of
from gemmwatch.commands.drift.recording import Prompt, Recording, Step, Steps
from gemmwatch.errors import CannotRun
from gemmwatch.oracle.formats import Dtype
from gemmwatch.suite.workarounds import Workaround
from gemmwatch.worker.patching import apply_patch

PREFILL = 2048  # mlx-lm's own default

Decoded = Iterable[tuple[int, Ranking]]


@dataclass(frozen=True)
class ModelOptions:
    model: str
    backend: str | None = None
    dtype: Dtype | None = None
    workaround: Workaround | None = None


class LocalModel:
    """Loads its weights last, so that bad input is refused without that wait."""

    def __init__(self, chosen: ModelOptions) -> None:
        self._chosen = chosen
        if chosen.workaround:
            apply_patch(chosen.workaround.path)
        self._checkpoint = models.fetch(chosen.model)
        self._tokenizer = models.Tokenizer(self._checkpoint)
        self._facts = self._checkpoint.facts(self._tokenizer.digest)
        self._start: Callable[[], Feed] | None = None

    def decode(self, prompt: Prompt, tokens: int, chunk: int = PREFILL) -> Recording:
        prompt = self._encoded(prompt)
        feed = self._begin(prompt, tokens)
        decoded = decoding.greedily(feed, prompt.ids, chunk, self._tokenizer.stops)
        return self._recording(prompt, decoded, tokens, forced=False)

    def follow(
        self, leader: Recording, tokens: int | None = None, chunk: int = PREFILL
    ) -> Recording:
        """Feed the leader's tokens one by one, so that the kernels are those of decoding."""
        prompt, path = self._lead(leader, tokens)
        feed, rest = self._begin(prompt, len(path)), iter(path)
        decoded = decoding.one_by_one(feed, prompt.ids, chunk, lambda _: next(rest))
        return self._recording(prompt, decoded, len(path), forced=True)

    def verify(self, leader: Recording, chunk: int | None = None) -> Recording:
        """The prompt and the tokens together, in one pass or in chunks."""
        prompt, path = self._lead(leader, None)
        ids = [*prompt.ids, *path[:-1]]
        feed = self._begin(prompt, len(path))
        rankings = decoding.in_chunks(feed, ids, chunk or len(ids), len(path))
        return self._recording(prompt, zip(path, rankings, strict=True), len(path), forced=True)

    def _encoded(self, prompt: Prompt) -> Prompt:
        chat = prompt.chat and self._tokenizer.has_template
        ids = tuple(self._tokenizer.encode(prompt.text, chat))
        if not ids:
            raise CannotRun(f"the tokenizer of {self._facts.name} finds no tokens in the prompt")
        return Prompt(prompt.text, chat, ids, len(ids))

    def _lead(self, leader: Recording, tokens: int | None) -> tuple[Prompt, list[int]]:
        # Its own ids, if it has them: some chat templates hold the date.
        prompt = leader.prompt if leader.prompt.ids else self._encoded(leader.prompt)
        known = (self._tokenizer.token(t.id) for t in leader.steps.vocabulary if t.id is not None)
        matching.require_followable(leader, self._facts, prompt, known)
        path = path_of(leader, {} if leader.prompt.ids else self._tokenizer.ids)
        return prompt, [token.id for token in path[:tokens] if token.id is not None]

    def _begin(self, prompt: Prompt, tokens: int) -> Feed:
        context, chosen = self._checkpoint.context, self._chosen
        if context and len(prompt.ids) + tokens - 1 > context:
            raise CannotRun(
                f"{self._facts.name} holds {context:,} tokens, and the prompt's "
                f"{len(prompt.ids):,} with {tokens:,} more do not fit; shorten it or lower --tokens"
            )
        if self._start is None:
            dtype = chosen.dtype or self._checkpoint.dtype
            self._engine, self._start = models.load_model(self._checkpoint, dtype, chosen.backend)
            if patch := chosen.workaround:
                self._engine = replace(self._engine, workaround=f"{patch.name} ({patch.digest})")
        return self._start()

    def _recording(self, prompt: Prompt, decoded: Decoded, tokens: int, forced: bool) -> Recording:
        token, steps, own = self._tokenizer.token, [], list[int]()
        overruled = False
        with progress.track("tokens", tokens) as advance:
            for id, ranking in islice(decoded, tokens):
                steps.append(Step(token(id), [(token(each), score) for each, score in ranking]))
                if not overruled:
                    own.append(ranking[0][0])
                    overruled = own[-1] != id
                advance("")
        text, stopped = self._tokenizer.decode(own), own[-1] in self._tokenizer.stops
        return Recording(self._facts, self._engine, prompt, Steps.of(steps), text, stopped, forced)


def decode(chosen: ModelOptions, prompt: Prompt, tokens: int, chunk: int) -> Recording:
    return LocalModel(chosen).decode(prompt, tokens, chunk)


def follow(chosen: ModelOptions, leader: Recording, tokens: int | None, chunk: int) -> Recording:
    return LocalModel(chosen).follow(leader, tokens, chunk)


def rebatch(
    chosen: ModelOptions, prompt: Prompt, tokens: int, chunks: Sequence[int]
) -> list[Recording]:
    """One text token by token, in one pass, and in chunks of each size."""
    model = LocalModel(chosen)
    decoded = model.decode(prompt, tokens)
    length = len(decoded.prompt.ids) + len(decoded.steps) - 1
    if not len(decoded.steps.broken):
        if len(decoded.steps) < 2:
            raise CannotRun("the model gave one token, so nothing was decoded; change the prompt")
        if length <= min(chunks):
            raise CannotRun(
                f"the prompt and its answer are {length:,} tokens, which is one chunk at either "
                "size; give smaller --chunks or a longer prompt"
            )
    return [decoded, *(model.verify(decoded, chunk) for chunk in (None, *chunks))]
