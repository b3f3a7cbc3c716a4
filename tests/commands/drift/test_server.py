"""mlx-lm's real server, and a stand-in that answers in the other servers' forms."""

import base64
import json
import socket
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from drift_samples import logits, noisy, recording, word
from gemmwatch.commands.drift import replies
from gemmwatch.commands.drift.local import LocalModel, ModelOptions
from gemmwatch.commands.drift.matching import require_comparable
from gemmwatch.commands.drift.recording import Prompt, Token
from gemmwatch.commands.drift.server import Server
from gemmwatch.commands.drift.verdict import DriftVerdict, judge
from gemmwatch.errors import CannotRun

QUESTION = Prompt("Why?", chat=True)


@pytest.fixture(scope="module")
def mlx_server(tiny):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--model", tiny, "--host", "127.0.0.1", "--port", str(port)]
    command = [sys.executable, "-m", "mlx_lm", "server", *options]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                assert process.poll() is None
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.parametrize("chat", [True, False])
def test_torch_follows_a_real_server_within_rounding(mlx_server, tiny, chat):
    served = Server(mlx_server, str(tiny), None, "", 120).decode(Prompt("Why?", chat), 40)
    assert (served.model.name, served.steps.data().decode()) == ("tiny", served.text)
    followed = LocalModel(ModelOptions(str(tiny), "torch-cpu")).follow(served)
    require_comparable(served, followed)
    drift = judge(served, followed)
    assert drift.verdict in (DriftVerdict.IDENTICAL, DriftVerdict.NEAR_TIE)
    assert len(drift.positions) == 40


@pytest.fixture
def serve():
    """Its `answer` turns a request's body and headers into a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.headers["Path"] = self.path
            status, document, *headers = server.answer(body, self.headers)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        def log_message(self, *_):
            pass

    def start(answer):
        server.answer = answer
        return f"http://127.0.0.1:{server.server_port}/v1"

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield start
        server.shutdown()


def completion(logprobs=None, text="a", **more):
    return {"choices": [{"text": text, "logprobs": logprobs, "finish_reason": "length"}], **more}


def entry(data, logprob, **more):
    return {"token": data.decode(errors="replace"), "bytes": list(data), "logprob": logprob, **more}


def content(chosen, *top):
    return completion({"content": [chosen | {"top_logprobs": list(top)}]})


def test_the_chat_form_is_read_by_its_bytes_and_without_impossible_tokens():
    a, b = entry(b"\xf0\x9f", -1.0), entry(b"b", -1.0)
    [step] = replies.parse(content(a, b, a, entry(b"c", -9999.0))).steps
    assert step.candidates == [(Token(None, b"\xf0\x9f"), -1), (Token(None, b"b"), -1)]


def test_the_completions_form_is_read_from_its_mappings():
    logprobs = {"tokens": [" a"], "top_logprobs": [{"bytes: \\xe2": -2, " a": -1}]}
    [step] = replies.parse(completion(logprobs)).steps
    assert step.candidates == [(Token(None, b" a"), -1), (Token(None, b""), -2)]


def test_mlx_lms_first_entry_is_not_taken_for_its_choice():
    top = [{"id": id, "token": f"Ġ{id}", "logprob": p} for id, p in ((7, -3), (9, -1), (8, -1))]
    assert replies.parse(content(top[0], *top)).steps[0].token == Token(8, b" 8")


def test_llama_cpps_whole_character_is_split_from_its_last_token():
    top = entry(b"\x80", -0.1, id=218), entry(b"\x8a", -4, id=228)
    steps = replies.parse(content(entry("😀".encode(), -0.1, id=218), *top)).steps
    assert [step.token for step in steps] == [Token(None, b"\xf0\x9f\x98"), Token(218, b"\x80")]


def test_null_logprobs_are_logits_that_are_not_finite(serve):
    url = serve(lambda *_: (200, content(*[entry(b"!", None)] * 3)))
    assert Server(url, "m", None, "", 60).decode(QUESTION, 1).steps.broken.tolist() == [0]


def test_a_server_that_samples_is_refused():
    a, b = entry(b"a", -1), entry(b"b", -2)
    with pytest.raises(CannotRun, match='took "b" over "a"'):
        replies.parse(content(b, a, b))


@pytest.mark.parametrize("document", [[], {}, {"choices": []}, completion({"content": [1]})])
def test_another_kind_of_answer_is_refused(document):
    with pytest.raises(CannotRun, match="not a completion"):
        replies.parse(document)


def model(values, penalty=None, spell=word, by_id=False):
    """Answers /completions as vLLM and SGLang do. `penalty` names one that is 1.3 by default."""
    path = values.argmax(axis=1).tolist()

    def answer(body, _):
        prompt = body["prompt"]
        start = 0 if isinstance(prompt, str) else len(prompt) - 3
        assert not start or prompt[3:] == path[:start]
        ids = by_id and body.get("return_tokens_as_token_ids")
        found = {"tokens": [], "token_logprobs": [], "top_logprobs": []}
        for row in values[start : start + body["max_tokens"]].copy():
            row[np.argsort(-row)[1::2]] /= body.get(penalty, 1.3) if penalty else 1
            row -= np.logaddexp.reduce(row)
            best = np.argsort(-row)[: body["logprobs"]].tolist()
            names = [f"token_id:{id}" if ids else spell(id).data.decode() for id in best]
            found["tokens"].append(names[0])
            found["token_logprobs"].append(row[best[0]])
            found["top_logprobs"].append(dict(zip(names, row[best], strict=True)))
        text = b"".join(word(id).data for id in path[start : start + body["max_tokens"]])
        return 200, completion(found, text.decode())

    return answer


def compared(url, local, follow):
    server = Server(url, "model", None, "", 60)
    raw = Prompt("Why?", chat=False)
    return judge(local, server.follow(local, None) if follow else server.decode(raw, 16))


def unspaced(id):
    return Token(id, word(id).data.strip())


@pytest.mark.parametrize("form", [{}, {"by_id": True}, {"spell": unspaced}])
def test_a_server_that_follows_is_judged_by_its_scores(serve, form):
    values = logits(16)
    drift = compared(serve(model(values, **form)), recording(values), follow=True)
    assert (drift.verdict, len(drift.positions)) == (DriftVerdict.IDENTICAL, 16)
    assert drift.b.text.replace(" ", "") == drift.a.text.replace(" ", "")

    wrong = noisy(values, 2)
    wrong[np.arange(16), values.argmax(axis=1)] += 8  # the same text, from other logits
    drift = compared(serve(model(wrong, **form)), recording(values), follow=True)
    assert drift.verdict is DriftVerdict.FAULT


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize(
    "penalty", ["repetition_penalty", "repeat_penalty"], ids=["vLLM and SGLang", "llama.cpp"]
)
def test_a_default_penalty_is_turned_off(serve, penalty, follow):
    values = logits(16)
    drift = compared(serve(model(values, penalty)), recording(values), follow)
    assert (drift.verdict, len(drift.positions)) == (DriftVerdict.IDENTICAL, 16)


@pytest.mark.parametrize("extra", [[], ["repetition_penalty"]])
def test_a_server_that_refuses_unknown_parameters_gets_all_that_it_knows(serve, extra):
    known = {"model", "prompt", "max_tokens", "temperature", "logprobs", *extra}
    known |= {"frequency_penalty", "presence_penalty"}
    values, bodies = logits(16), []

    def answer(body, headers):
        bodies.append(body)
        if body.keys() - known or body["logprobs"] > 5:
            return 400, {"error": "Unrecognized request argument supplied"}
        return model(values)(body, headers)

    drift = compared(serve(answer), recording(values), follow=True)
    assert (drift.verdict, len(drift.positions)) == (DriftVerdict.IDENTICAL, 16)
    assert all(body.keys() == known for body in bodies[-16:])


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("twins", [(0, 1), (0, 9), (1, 2), (1, 9)])
def test_two_tokens_with_one_text_are_no_fault(serve, twins, follow):
    values = logits(16)
    order = np.argsort(-values[5])
    values[5, order[:2]] += [12, 6]
    first, second = order[list(twins)].tolist()
    values[np.arange(16) != 5, first] = values[np.arange(16) != 5, second] = 0

    def spell(id):
        return word(first if id == second else id)

    drift = compared(serve(model(values, spell=spell)), recording(values), follow)
    assert drift.verdict is DriftVerdict.IDENTICAL
    assert drift.positions == tuple(at for at in range(16) if at != 5)
    by_id = compared(serve(model(values, spell=spell, by_id=True)), recording(values), True)
    assert (by_id.verdict, len(by_id.positions)) == (DriftVerdict.IDENTICAL, 16)


@pytest.mark.parametrize("chat", [True, False])
def test_ollama_is_asked_through_the_api_that_can_turn_its_penalty_off(serve, chat):
    top = [entry(bytes([97 + at]), -1.0 - at) for at in range(10)]

    def answer(body, headers):
        if headers["Path"].startswith("/v1/"):
            return 200, content(top[1], *top) | {"system_fingerprint": "fp_ollama"}
        assert headers["Path"] == ("/api/chat" if chat else "/api/generate")
        assert (body["stream"], chat or body["raw"]) == (False, True)
        chosen = top[body["options"].get("repeat_penalty", 1.1) != 1]
        said = {"message": {"content": chosen["token"]}} if chat else {"response": chosen["token"]}
        logprobs = [chosen | {"top_logprobs": top[: body["top_logprobs"]]}]
        return 200, {
            "model": "m",
            **said,
            "done": True,
            "done_reason": "length",
            "logprobs": logprobs,
        }

    made = Server(serve(answer), "m", None, "", 60).decode(Prompt("Why?", chat), 1)
    assert (made.text, made.stopped, len(made.steps.candidates(0))) == ("a", False, 10)


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("gemmwatch.commands.drift.server.time.sleep", taken.append)
    return taken


def test_a_busy_server_does_not_lose_what_was_followed(serve, pauses):
    values = logits(16)
    soon = formatdate(time.time() + 60, usegmt=True)
    troubles = [(429, {}, ("Retry-After", after)) for after in ("7", soon, "nonsense")]
    troubles += [(status, {}) for status in (500, 502, 503)]

    def answer(body, headers):
        if len(body["prompt"]) == 10 and troubles:
            return troubles.pop(0)
        return model(values)(body, headers)

    drift = compared(serve(answer), recording(values), follow=True)
    assert (drift.verdict, len(drift.positions)) == (DriftVerdict.IDENTICAL, 16)
    assert pauses == [7, pytest.approx(55, abs=5), 2, 4, 8, 16]


@pytest.mark.parametrize(
    ("answer", "waits"), [((503, {}), 7), ((429, {}, ("Retry-After", "86400")), 0), ((401, {}), 0)]
)
def test_a_server_that_stays_in_trouble_is_given_up(serve, pauses, answer, waits):
    with pytest.raises(CannotRun, match=f"answered {answer[0]}"):
        Server(serve(lambda *_: answer), "m", None, "", 60).decode(QUESTION, 1)
    assert len(pauses) == waits


def test_a_server_without_logprobs_gets_the_fork_and_no_verdict(gemmwatch, serve):
    for name, text in ("a.json", "It is blue"), ("b.json", "It is red"):
        url = serve(
            lambda body, _, t=text: (400 if "logprobs" in body else 200, completion(text=t))
        )
        made = gemmwatch("drift", "record", "--model", "m", "--base-url", url, "--out", name)
        assert (made.code, "gave no logprobs" in made.out) == (0, True)
    compared = gemmwatch("drift", "compare", "a.json", "b.json")
    assert compared.code == 2
    assert 'after "It is "\nA  "blue"\nB  "red"' in compared.out
    assert "no verdict is possible" in compared.out


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize("key", ["sk-hush", ""])
def test_secrets_and_places_are_sent_but_never_kept(gemmwatch, serve, tmp_path, status, key):
    seen = []

    def answer(_, headers):
        seen.append(headers["Authorization"])
        echo = f"{seen[-1]} {headers['Host']}"
        return status, completion(model="/home/someone/m.gguf", system_fingerprint=echo)

    url = serve(answer).replace("//", "//user:hush%40word@") + "?token=hush2"
    (tmp_path / "a.json").write_text("old")
    arguments = ("drift", "record", "--model", "m", "--base-url", url, "--out", "a.json")
    finished = gemmwatch(*arguments, GEMMWATCH_API_KEY=key, OPENAI_API_KEY="sk-other")
    login = base64.b64encode(b"user:hush@word").decode()
    assert seen == [f"Bearer {key}" if key else f"Basic {login}"]
    kept = (tmp_path / "a.json").read_text()
    assert (finished.code, kept == "old") == ((0, False) if status == 200 else (2, True))
    everything = kept + finished.out + finished.err
    assert not [word for word in ("hush", login, "127.0.0.1", "someone") if word in everything]


def test_a_redirect_is_not_followed(serve):
    with pytest.raises(CannotRun, match="answered 307"):
        Server(serve(lambda *_: (307, {})), "m", None, "", 60).decode(QUESTION, 1)


def test_a_closed_port_is_reported_without_the_address():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://u:hush@127.0.0.1:{closed.getsockname()[1]}/v1"
        with pytest.raises(CannotRun, match=r"^no answer from the server at --base-url \(\w+\)$"):
            Server(url, "m", None, "", 60).decode(QUESTION, 1)
