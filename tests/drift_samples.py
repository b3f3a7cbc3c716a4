"""Made-up recordings, and a tiny real model with random weights."""

from dataclasses import replace

import numpy as np

from gemmwatch.commands.drift.decoding import rank
from gemmwatch.commands.drift.recording import (
    Engine,
    ModelFacts,
    Prompt,
    Recording,
    Step,
    Steps,
    Token,
)
from gemmwatch.oracle.formats import Dtype

WORDS = 200
FACTS = ModelFacts("org/model", "weights", "tokenizer", {"rope_theta": "10000"})
PROMPT = Prompt("Why?", True, (1, 2, 3), 3)


def word(id):
    return Token(id, f" w{id}".encode())


def logits(positions=64, seed=0):
    """Each position has a clear winner, 3 ahead."""
    values = np.random.default_rng(seed).normal(10, 3, (positions, WORDS))
    values[np.arange(positions), values.argmax(axis=1)] += 3
    return values


def noisy(values, deviation):
    return values + np.random.default_rng(1).normal(0, deviation, values.shape)


def contest(values, position, lead):
    """A copy in which token 0 leads token 1 by `lead` there, and both lead the rest."""
    values = values.copy()
    values[position, :2] = values[position, 2:].max() + 1 + np.array([lead, -lead]) / 2
    return values


def recording(values, dtype=Dtype.BF16, follow=None, served=False, spell=word, **changes):
    if served:
        values = values - np.logaddexp.reduce(values, axis=1, keepdims=True)
    rankings = [rank(row) for row in values]
    own = [ranking[0][0] for ranking in rankings]
    path = own if follow is None else follow.argmax(axis=1).tolist()
    steps = [
        Step(spell(id), [(spell(each), score) for each, score in ranking])
        for id, ranking in zip(path, rankings, strict=True)
    ]
    end = next((at + 1 for at, id in enumerate(own) if id != path[at]), len(own))
    text = b"".join(word(id).data for id in own[:end]).decode()
    facts, prompt = (ModelFacts("model"), replace(PROMPT, ids=())) if served else (FACTS, PROMPT)
    engine = Engine("made up", dtype, served)
    made = Recording(facts, engine, prompt, Steps.of(steps), text, False, follow is not None)
    return replace(made, **changes)


def tiny_model(folder):
    """A Llama over single bytes, with logits about as far apart as a trained model's."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<end>"]
    inner = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    template = "{% for m in messages %}Q: {{ m['content'] }}\n{% endfor %}A:"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<end>", chat_template=template
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(pieces),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=512,
        initializer_range=0.1,
        tie_word_embeddings=False,
        bos_token_id=None,
        eos_token_id=len(pieces) - 1,
    )
    model = LlamaForCausalLM(config)
    with torch.no_grad():
        model.lm_head.weight *= 6
        model.lm_head.weight[94:] = 0  # so that it writes visible ASCII, and never stops
    model.bfloat16().save_pretrained(folder)
    return folder


def wrong_linear(folder, body):
    """A patch file; `body` sees x, w and the right result y, and may change y."""
    path = folder / "wrong.py"
    path.write_text(
        "import os\nimport torch.nn.functional as F\nright = F.linear\n"
        f"def linear(x, w, b=None):\n    y = right(x, w, b)\n    {body}\n    return y\n"
        "F.linear = linear\n"
    )
    return path
