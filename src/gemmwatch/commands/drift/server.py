"""Record a model behind an OpenAI-compatible server. Its address and secrets stay here."""

import re
import time
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import requests
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from gemmwatch import progress
from gemmwatch.commands.drift import matching, replies
from gemmwatch.commands.drift.checkpoint import public_name
from gemmwatch.commands.drift.following import is_legible, path_of
from gemmwatch.commands.drift.recording import (
    CANDIDATES,
    Engine,
    ModelFacts,
    Prompt,
    Recording,
    Step,
    Steps,
    Token,
)
from gemmwatch.commands.drift.spelling import one_line
from gemmwatch.errors import CannotRun
from gemmwatch.oracle.formats import Dtype
from gemmwatch.privacy import scrub, without_secrets

KEY_VARIABLE = "GEMMWATCH_API_KEY"  # not OpenAI's, whose key must not go to just any address
_CONNECT_SECONDS = 10

# Ways to ask for log-probabilities, tried until the server accepts one. For completions, mlx-lm
# takes only the form of chat, which llama.cpp would read as 1. Some servers allow only 5.
_AS_IN_CHAT = {"logprobs": True, "top_logprobs": CANDIDATES}
_ASKS: dict[str, list[dict[str, Any]]] = {
    "chat/completions": [_AS_IN_CHAT, {"logprobs": True, "top_logprobs": 5}, {}],
    "completions": [{"logprobs": CANDIDATES}, {"logprobs": 5}, _AS_IN_CHAT, {}],
}
# Penalties apply even at temperature 0, and servers take defaults for them from the model's files.
_OPENAI = {"frequency_penalty": 0.0, "presence_penalty": 0.0}
_REPETITION = {"repetition_penalty": 1.0}  # vLLM, SGLang and mlx-lm
_LLAMA_CPP = {"repeat_penalty": 1.0, "dry_multiplier": 0.0}
_OLLAMA = {"repeat_penalty": 1.0, "temperature": 0, **_OPENAI}
_OTHERWISE = "record the server first, and follow that with a local model"
_DECLINED = (400, 403, 422, 501)
_PAUSES = (0.5, 1, 2, 4, 8, 16, 32)  # in seconds; together they outlast a limit for each minute
_LONGEST_PAUSE = 120  # a server that asks for more is down, or the day's quota is spent


class Server:
    def __init__(self, url: str, model: str, dtype: Dtype | None, key: str, timeout: float) -> None:
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise CannotRun("--base-url is not an address such as http://127.0.0.1:8080/v1")
        key = key.strip()
        if not re.fullmatch(r"[!-~]*", key):
            raise CannotRun(f"{KEY_VARIABLE} has characters that no API key has")
        path = re.sub(r"(/chat)?/completions$", "", parts.path.rstrip("/")) or "/v1"
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path)
        self._model, self._dtype, self._timeout = model, dtype, timeout
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        login = f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"
        self._authorization = f"Bearer {key}" if key else login if user or password else ""
        queried = [value for _, value in parse_qsl(parts.query)]
        self._secrets = [key, login[6:], password or user, *queried]
        self._host = parts.hostname or ""
        self._accepted: dict[str, Any] | None = None
        """The parameters that it took. They never change within a recording."""

    def decode(self, prompt: Prompt, tokens: int) -> Recording:
        if prompt.chat:
            messages = [{"role": "user", "content": prompt.text}]
            reply = self._complete("chat/completions", {"messages": messages}, tokens)
        else:
            reply = self._complete("completions", {"prompt": prompt.text}, tokens)
        if not reply.steps and not reply.text:
            raise CannotRun("the server gave neither text nor logprobs; change the prompt")
        return self._recording(reply, Prompt(prompt.text, prompt.chat, (), reply.prompt_length))

    def follow(self, leader: Recording, tokens: int | None) -> Recording:
        """One request for each position, with the prompt as token ids."""
        if not leader.prompt.ids:
            raise CannotRun(f"a server can follow only a local model's recording; {_OTHERWISE}")
        path, ids = path_of(leader, {})[:tokens], list(leader.prompt.ids)
        steps, own, agreed, stopped = [], b"", True, False
        spellings = {token.id: token.data for token in leader.steps.vocabulary}
        reply = None
        with progress.track("tokens", len(path)) as advance:
            for token in path:
                ranked: Sequence[tuple[Token, float]] = ()
                if is_legible(token):  # llama.cpp fails, or gives no logprobs, inside a character
                    reply = self._next(ids, first=reply is None)
                    ranked = _spelled(reply, spellings)
                steps.append(Step(token, ranked))
                if agreed:
                    choice = ranked[0][0] if ranked else token
                    forms = (token.data, token.data.lstrip(b" "))  # see `drops_spaces`
                    agreed = choice.id == token.id or choice.data in forms
                    stopped = bool(ranked and reply and reply.stopped)
                    own += b"" if stopped else choice.data
                assert token.id is not None
                ids.append(token.id)
                advance("")
        if reply is None or not any(step.candidates for step in steps):
            raise CannotRun(f"the server gave no logprobs for those tokens; {_OTHERWISE}")
        reply = replace(reply, steps=steps, text=own.decode(errors="replace"), stopped=stopped)
        made = replace(self._recording(reply, leader.prompt), forced=True)
        answered = (token for step in steps for token, _ in step.candidates)
        matching.require_followable(leader, made.model, leader.prompt, answered)
        return made

    def _next(self, ids: list[int], first: bool) -> replies.Reply:
        try:
            reply = self._complete("completions", {"prompt": ids}, 1)
        except CannotRun as error:
            advice = f" (if it takes no token ids as a prompt, {_OTHERWISE})" if first else ""
            raise CannotRun(f"{error}{advice}") from None
        if reply.prompt_length not in (None, len(ids)):
            raise CannotRun(f"the server changed the prompt's token ids; {_OTHERWISE}")
        return reply

    def _recording(self, reply: replies.Reply, prompt: Prompt) -> Recording:
        # Its own word on the model comes first: llama.cpp serves one, whichever is asked for.
        model = ModelFacts(public_name(without_secrets(reply.model or self._model, self._secrets)))
        version = re.fullmatch(
            r"[\w.+-]{1,100}", scrub(reply.fingerprint, [*self._secrets, self._host])
        )
        description = f"a server ({version[0]})" if version else "a server"
        engine = Engine(description, self._dtype, served=True)
        return Recording(model, engine, prompt, Steps.of(reply.steps), reply.text, reply.stopped)

    def _complete(self, endpoint: str, prompt: dict[str, Any], tokens: int) -> replies.Reply:
        body = {"model": self._model, **prompt, "max_tokens": tokens, "temperature": 0}
        following = isinstance(prompt.get("prompt"), list)
        for options in _offers(endpoint, following) if self._accepted is None else [self._accepted]:
            response = self._post(f"{self._url.path}/{endpoint}", body | options)
            if response.status_code not in _DECLINED:
                break
        document, self._accepted = self._document(response), options
        if replies.is_from_ollama(document) and (native := self._ask_ollama(prompt, tokens)):
            return native
        return replies.parse(document, options.get("top_logprobs") or options.get("logprobs", 0))

    def _ask_ollama(self, prompt: dict[str, Any], tokens: int) -> replies.Reply | None:
        """Only its own API can turn its repetition penalty off. A proxy may hide that API."""
        path = self._url.path.removesuffix("/v1")
        path += "/api/chat" if "messages" in prompt else "/api/generate"
        body = {"model": self._model, **prompt, **_AS_IN_CHAT, "stream": False}
        body |= {"raw": "prompt" in prompt, "options": _OLLAMA | {"num_predict": tokens}}
        response = self._post(path, body)
        if response.status_code in (*_DECLINED, 404, 405):
            return None
        return replies.parse(self._document(response), CANDIDATES)

    def _document(self, response: requests.Response) -> Any:
        if response.status_code != 200:
            hints = {401: f"; set {KEY_VARIABLE}", 404: "; check --base-url and --model"}
            said = one_line(response.text, [*self._secrets, self._host]) or "nothing more"
            hint = hints.get(response.status_code, "")
            raise CannotRun(f"the server answered {response.status_code} and {said}{hint}")
        try:
            return response.json()
        except requests.JSONDecodeError:
            raise CannotRun("the server's answer is not JSON; check --base-url") from None

    def _post(self, path: str, body: dict[str, Any]) -> requests.Response:
        """Asks again while the server is busy or in trouble."""
        for pause in _PAUSES:
            response = self._post_once(path, body)
            status = response.status_code
            if status in _DECLINED or not (status == 429 or status >= 500):
                return response
            with suppress(InvalidHeader):
                wanted = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
                pause = max(pause, wanted)
            if pause > _LONGEST_PAUSE:
                return response
            progress.say(f"The server answered {status}; asking again in {pause:.1f} s")
            time.sleep(pause)
        return self._post_once(path, body)

    def _post_once(self, path: str, body: dict[str, Any]) -> requests.Response:
        """requests' own messages quote the address, so none of them is passed on."""
        try:
            return requests.post(
                self._url._replace(path=path).geturl(),
                json=body,
                auth=self._authorize,  # as a header, ~/.netrc would replace it
                timeout=(_CONNECT_SECONDS, self._timeout),
                allow_redirects=False,  # the prompt goes only where it was sent
            )
        except requests.ReadTimeout:
            raise CannotRun(
                f"the server gave no answer in {self._timeout:g} s; raise --timeout"
            ) from None
        except requests.RequestException as error:
            raise CannotRun(
                f"no answer from the server at --base-url ({type(error).__name__})"
            ) from None

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._authorization:
            request.headers["Authorization"] = self._authorization
        return request


def _offers(endpoint: str, following: bool) -> list[dict[str, Any]]:
    """Most servers ignore a parameter that they do not know, but OpenAI and others refuse it."""
    # vLLM can name candidates by id, which only a recording that is followed can match.
    everything = _OPENAI | _REPETITION | _LLAMA_CPP | {"return_tokens_as_token_ids": following}
    settings = [everything, _OPENAI | _REPETITION, _OPENAI, {}]
    return [ask | setting for ask, setting in product(_ASKS[endpoint], settings)]


def _spelled(reply: replies.Reply, known: Mapping[int | None, bytes]) -> list[tuple[Token, float]]:
    """The candidates for its one token, with what is known of those that it gave only by id."""
    ranked = reply.steps[-1].candidates if reply.steps else ()
    found = []
    for place, (token, score) in enumerate(ranked):
        if token.id is not None and not token.data:
            written = b"" if place else reply.text.encode(errors="replace")
            token = Token(token.id, known.get(token.id, written))
        found.append((token, score))
    return found
