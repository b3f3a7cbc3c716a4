"""mlx-lm's real server, and a stand-in that answers in the other servers' forms."""

import base64
import json
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from drift_samples import logits, recording
from gemmwatch.drift import replies
from gemmwatch.drift.local import LocalModel, Setup
from gemmwatch.drift.matching import require_comparable
from gemmwatch.drift.recording import Prompt, Token
from gemmwatch.drift.server import Server
from gemmwatch.drift.verdict import Verdict, judge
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
    followed = LocalModel(Setup(str(tiny), "torch-cpu")).follow(served)
    require_comparable(served, followed)
    drift = judge(served, followed)
    assert drift.verdict in (Verdict.IDENTICAL, Verdict.NEAR_TIE)
    assert len(drift.positions) == 40


@pytest.fixture
def serve():
    """Its `answer` turns a request's body and headers into a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, document = server.answer(body, self.headers)
            self.send_response(status)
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


def test_a_server_follows_by_token_ids(serve):
    values = logits(8)
    leader, same = recording(values), recording(values, served=True).steps

    def answer(body, _):
        at = len(body["prompt"]) - 3
        assert body["prompt"][3:] == values.argmax(axis=1)[:at].tolist()
        top = {token.data.decode(): score for token, score in same.candidates(at)}
        return 200, completion({"tokens": [next(iter(top))], "top_logprobs": [top]})

    drift = judge(leader, Server(serve(answer), "model", None, "", 60).follow(leader, None))
    assert (drift.verdict, len(drift.positions)) == (Verdict.IDENTICAL, 8)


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
