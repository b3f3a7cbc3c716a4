import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drift_samples import FACTS, PROMPT, contest, logits, noisy, recording
from gemmwatch.commands.drift import output as report
from gemmwatch.commands.drift.checkpoint import public_name
from gemmwatch.commands.drift.matching import require_comparable
from gemmwatch.commands.drift.recording import ModelFacts, Token
from gemmwatch.commands.drift.spelling import speller
from gemmwatch.commands.drift.storage import load, save
from gemmwatch.commands.drift.verdict import judge
from gemmwatch.errors import CannotRun

BASE = logits(12)
SAMPLE = recording(BASE, spell=lambda id: Token(id, bytes([id])))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "a.json"
    save(SAMPLE, path)
    return path.read_text()


@pytest.mark.parametrize(
    "resave",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(
            json.loads(text), indent=4, sort_keys=True, ensure_ascii=False
        ).encode(),
    ],
)
def test_a_recording_is_the_same_however_it_was_saved(text, tmp_path, resave):
    (tmp_path / "a.json").write_bytes(resave(text))
    back = load(tmp_path / "a.json")
    assert replace(back, steps=SAMPLE.steps) == SAMPLE
    assert back.steps.vocabulary == SAMPLE.steps.vocabulary
    assert judge(SAMPLE, back).same_bits


def test_a_pipe_is_not_replaced_by_a_recording(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(load, tmp_path / "pipe")
        save(SAMPLE, tmp_path / "pipe")
    assert (read.result().text, (tmp_path / "pipe").is_fifo()) == (SAMPLE.text, True)


def test_nan_survives_in_strict_json(tmp_path):
    values = BASE.copy()
    values[4, 0] = np.nan
    save(recording(values), tmp_path / "a.json")
    json.loads((tmp_path / "a.json").read_text(), parse_constant=pytest.fail)
    assert load(tmp_path / "a.json").steps.broken.tolist() == [4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: '{"cases": []}', "is not a recording"),
        (lambda text: text.replace('"version":1', '"version":2'), "version 2"),
        (lambda text: text.replace('"top"', '"tip"'), "the key top is missing"),
        (lambda text: text.replace('"tokens":[', '"tokens":[0,'), "differ in length"),
        (lambda text: text.replace('"scores":[[', '"scores":[[-'), "falling order"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(text, tmp_path, change, message):
    (tmp_path / "a.json").write_text(change(text))
    with pytest.raises(CannotRun, match=message):
        load(tmp_path / "a.json")


@given(st.data(), st.sampled_from([None, -1, 1e999, 10**30, "x", [], {}, True, [[]]]))
def test_any_one_wrong_value_gives_an_answer_or_a_clear_error(text, tmp_path_factory, data, value):
    parent = document = json.loads(text)
    while True:
        key = data.draw(
            st.sampled_from(list(parent if type(parent) is dict else range(len(parent))))
        )
        if not isinstance(parent[key], dict | list) or data.draw(st.integers(0, 3)) == 0:
            break
        parent = parent[key]
    parent[key] = value
    path = tmp_path_factory.getbasetemp() / "changed.json"
    path.write_text(json.dumps(document))
    try:
        changed = load(path)
        require_comparable(SAMPLE, changed)
    except CannotRun as error:
        assert "changed.json" in str(error) or "cannot be compared" in str(error)
    else:
        assert "\nB  " in report.comparison(judge(SAMPLE, changed), "ab")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": replace(FACTS, weights="other")}, "different weights"),
        ({"model": replace(FACTS, settings={"rope_theta": "5"})}, "rope_theta is 10000 in A and 5"),
        ({"model": replace(FACTS, tokenizer="other")}, "tokenizers differ"),
        ({"model": ModelFacts("model-Q4_0.gguf")}, "org/model in A and model-Q4_0.gguf in B"),
        ({"prompt": replace(PROMPT, text="Who?")}, 'character 3, "y\\?" in A and "o\\?" in B'),
        ({"prompt": replace(PROMPT, chat=False)}, "chat template in A and raw in B"),
        ({"prompt": replace(PROMPT, ids=(), length=9)}, "3 tokens in A and 9 in B"),
        ({"prompt": replace(PROMPT, ids=(1, 5, 3))}, "differently from token 2"),
        ({"served": True, "spell": lambda id: Token(id, b"other")}, 'in A and "other" in B'),
    ],
)
def test_unlike_recordings_are_refused_with_the_difference(changes, message):
    with pytest.raises(CannotRun, match=message):
        require_comparable(recording(BASE), recording(BASE, **changes))


@pytest.mark.parametrize("name", ["Model-F16.gguf", "org/model@main"])
def test_a_servers_way_of_naming_the_model_is_accepted(name):
    served = recording(BASE, served=True, model=ModelFacts(name))
    require_comparable(recording(BASE), served)
    assert judge(recording(BASE), served).verdict == "identical"


def test_vouching_for_a_name_does_not_overrule_the_weights():
    require_comparable(SAMPLE, replace(SAMPLE, model=ModelFacts("alias")), same_model=True)
    with pytest.raises(CannotRun, match="different weights"):
        require_comparable(SAMPLE, replace(SAMPLE, model=replace(FACTS, weights="x")), True)


@pytest.mark.parametrize(
    ("given", "public"),
    [("org/m-1.5", "org/m-1.5"), ("/home/u/m/", "m"), ("~/m", "m"), (r"C:\u\m.gguf", "m.gguf")],
)
def test_a_models_name_keeps_no_path(given, public):
    assert public_name(given) == public


def test_pieces_of_both_kinds_of_vocabulary_become_bytes():
    assert speller(["Ġa"])("ĠÃ©Ċ") == " é\n".encode()
    assert list(map(speller(["▁a"]), ["▁é", "<0xF0>"])) == [" é".encode(), b"\xf0"]


def test_compare_exits_by_its_verdict_and_points_to_the_kernel(gemmwatch, tmp_path):
    a = contest(BASE, 3, 0.125)
    save(recording(a), tmp_path / "a.json")
    save(recording(contest(BASE, 3, -0.125), follow=a), tmp_path / "tie.json")
    save(recording(noisy(a, 2), follow=a), tmp_path / "fault.json")
    tie, answer = gemmwatch.json("drift", "compare", "a.json", "tie.json")
    assert (tie.code, answer["verdict"], answer["fork"]["token"]) == (0, "near-tie", 4)
    assert (answer["fork"]["a"]["text"], answer["fork"]["b"]["gap"]) == (" w0", 0.125)
    fault = gemmwatch("drift", "compare", "a.json", "fault.json")
    assert fault.code == 1
    assert all(f"gemmwatch {name}" in fault.out for name in ("audit", "check", "drift kernels"))
    assert gemmwatch("drift", "compare", "a.json", "tie.json", "--json", "a.json").code == 2
    assert load(tmp_path / "a.json").prompt == PROMPT
