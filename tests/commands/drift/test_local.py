import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from drift_samples import wrong_linear
from gemmwatch.commands.drift import local, models
from gemmwatch.commands.drift.checkpoint import Checkpoint
from gemmwatch.commands.drift.decoding import rank
from gemmwatch.commands.drift.local import LocalModel, ModelOptions
from gemmwatch.commands.drift.matching import require_comparable
from gemmwatch.commands.drift.recording import ModelFacts, Prompt, Token
from gemmwatch.commands.drift.verdict import DriftVerdict, judge
from gemmwatch.errors import CannotRun
from gemmwatch.oracle.formats import Dtype

QUESTION = Prompt("Why is the sky blue?", chat=True)
RIGHT = (DriftVerdict.IDENTICAL, DriftVerdict.NEAR_TIE)


def model(folder, backend="torch-cpu", dtype=None):
    return LocalModel(ModelOptions(str(folder), backend, dtype))


@pytest.fixture(scope="module")
def leader(tiny):
    return model(tiny).decode(QUESTION, 48)


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_ties_are_ranked_as_argmax_breaks_them():
    assert [id for id, _ in rank(np.array([0.0] + [1.0] * 30))] == list(range(1, 11))


def test_decoding_gives_what_transformers_generates(tiny, leader):
    import torch
    from transformers import AutoModelForCausalLM

    ids = torch.tensor([leader.prompt.ids])
    made = AutoModelForCausalLM.from_pretrained(tiny).generate(ids, max_new_tokens=48)
    assert [leader.steps.token(at).id for at in range(48)] == made[0, ids.shape[1] :].tolist()
    assert leader.steps.data().decode() == leader.text


@pytest.mark.parametrize("dtype", Dtype)
def test_mlx_follows_torch_within_rounding(tiny, dtype):
    a = model(tiny, dtype=dtype).decode(QUESTION, 32)
    b = model(tiny, "mlx", dtype).follow(a, chunk=7)
    require_comparable(a, b)
    drift = judge(a, b)
    assert drift.verdict in RIGHT
    assert (len(drift.positions), drift.same_bits) == (32, False)
    assert (dtype.info.round(b.steps.scores) == b.steps.scores).all()


@pytest.mark.parametrize("backend", ["torch-cpu", "mlx"])
def test_every_way_of_batching_agrees(tiny, backend):
    decoded, *others = local.rebatch(
        ModelOptions(str(tiny), backend, Dtype.FP32), QUESTION, 24, (5, 32)
    )
    drifts = [judge(decoded, other) for other in others]
    assert [(d.verdict, len(d.positions)) for d in drifts] == [(DriftVerdict.IDENTICAL, 24)] * 3


def test_chunks_that_would_not_split_the_text_are_refused(tiny):
    with pytest.raises(CannotRun, match="one chunk at either size"):
        local.rebatch(ModelOptions(str(tiny)), QUESTION, 8, (512, 2048))


def test_a_quantised_model_is_judged_against_itself_only(tiny, leader, tmp_path):
    from mlx_lm import convert

    convert(str(tiny), str(tmp_path / "q4"), quantize=True, q_group_size=32)
    decoded, batched, *_ = local.rebatch(
        ModelOptions(str(tmp_path / "q4"), "mlx"), QUESTION, 16, (4, 8)
    )
    assert judge(decoded, batched).verdict in RIGHT
    with pytest.raises(CannotRun, match="different weights"):
        require_comparable(leader, decoded)


def test_decoding_ends_with_a_stop_token(copy, leader):
    edit(copy / "generation_config.json", eos_token_id=[leader.steps.token(0).id])
    made = model(copy).decode(QUESTION, 48)
    assert (len(made.steps), made.stopped, made.text) == (1, True, "")


def test_the_same_weights_in_other_shards_are_the_same_model(tiny, copy, leader):
    from transformers import AutoModelForCausalLM

    (copy / "model.safetensors").unlink()
    AutoModelForCausalLM.from_pretrained(tiny).save_pretrained(copy, max_shard_size="60KB")
    assert len(list(copy.glob("*.safetensors"))) > 1
    followed = model(copy).follow(leader)
    require_comparable(leader, followed)
    assert judge(leader, followed).same_bits


def test_one_changed_bit_of_the_weights_is_another_model(copy, leader):
    data = bytearray((copy / "model.safetensors").read_bytes())
    data[-5000] ^= 1
    (copy / "model.safetensors").write_bytes(data)
    with pytest.raises(CannotRun, match="different weights"):
        model(copy).follow(leader)


def test_another_setting_or_vocabulary_is_named(copy, leader):
    edit(copy / "config.json", rope_parameters={"rope_theta": 500.0, "rope_type": "default"})
    path = copy / "tokenizer.json"
    path.write_text(path.read_text().replace('"!": 0', '"!!": 0'))
    with pytest.raises(CannotRun, match=r"rope_theta is 10000 in A and 500 in B; the tokenizers"):
        model(copy).follow(leader)


def test_a_truncated_download_is_refused(copy):
    path = copy / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(CannotRun, match="cut short"):
        Checkpoint("copy", copy)


def test_missing_weights_are_not_made_up(copy):
    edit(copy / "config.json", num_hidden_layers=3)
    with pytest.raises(CannotRun, match="lacks weights"):
        model(copy).decode(QUESTION, 2)


def test_a_text_beyond_the_context_is_refused(tiny):
    with pytest.raises(CannotRun, match="holds 512 tokens"):
        model(tiny).decode(QUESTION, 600)


def test_a_servers_tokens_are_followed_by_their_bytes(tiny, leader):
    vocabulary = tuple(Token(None, token.data) for token in leader.steps.vocabulary)
    served = replace(
        leader,
        model=ModelFacts("tiny"),
        prompt=QUESTION,
        steps=replace(leader.steps, vocabulary=vocabulary),
    )
    assert judge(leader, model(tiny).follow(served)).same_bits


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert models.require_library(None) == "mlx"
    with pytest.raises(CannotRun, match=r"pip install 'gemmwatch\[drift-torch\]'"):
        models.require_library("torch-cpu")


def test_a_planted_linear_is_a_fault_from_end_to_end(gemmwatch, tiny, tmp_path):
    (tmp_path / "prompt.txt").write_bytes(b"\xef\xbb\xbfWhy\r\nnot?\r\n")
    record = ("drift", "record", "--model", tiny)
    a = gemmwatch(*record, "--backend", "mlx", "--prompt-file", "prompt.txt", "--out", "a.json")
    patch = wrong_linear(tmp_path, "y = right(x[..., :-1], w[:, :-1], b)")
    b = gemmwatch(*record, "--follow", "a.json", "--workaround", patch, "--out", "b.json")
    assert (a.code, b.code) == (0, 0), a.err + b.err
    text = (tmp_path / "b.json").read_text()
    assert json.loads(text)["prompt"]["text"] == "Why\nnot?"
    assert str(tmp_path.parent) not in text + b.out
    compared, answer = gemmwatch.json("drift", "compare", "a.json", "b.json")
    assert (compared.code, answer["verdict"], answer["compared"]) == (1, "fault", 128)
    assert "under wrong.py" in compared.out


def test_a_kernel_that_is_wrong_for_one_row_shows_on_one_machine(gemmwatch, tiny, tmp_path):
    patch = wrong_linear(tmp_path, "y[..., -8:] *= x.shape[-2] > 1 or len(w) > 200")
    arguments = ("--model", tiny, "--tokens", 24, "--workaround", patch)
    finished, answer = gemmwatch.json("drift", "batching", *arguments)
    assert (finished.code, answer["batched"]["verdict"]) == (1, "fault")
    assert answer["chunks"]["verdict"] in RIGHT


def test_a_crash_leaves_the_old_recording(gemmwatch, tiny, tmp_path):
    (tmp_path / "a.json").write_text("old")
    (tmp_path / "crash.py").write_text("import os\nos.abort()")
    arguments = ("--model", tiny, "--workaround", "crash.py", "--out", "a.json")
    finished = gemmwatch("drift", "record", *arguments)
    assert (finished.code, (tmp_path / "a.json").read_text()) == (2, "old")
    assert "ended with SIGABRT" in finished.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give --model"),
        (("--follow", "a.json"), "would be lost"),
        (("--model", "m", "--dtype", "fp8"), "unknown dtype"),
        (("--model", "m", "--prompt", " "), "prompt is empty"),
        (("--model", "./absent"), "absent is not a folder"),
    ],
)
def test_bad_arguments_get_one_clear_error(gemmwatch, arguments, message):
    finished = gemmwatch("drift", "record", "--out", "a.json", *arguments)
    assert (finished.code, finished.err.count("\n")) == (2, 1)
    assert message in finished.err
