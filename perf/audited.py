"""The programs that perf/auditing.py audits: `python -m perf.audited NAME ARGUMENT...`."""

import sys
import time
import warnings
from pathlib import Path

import psutil

MODELS = {
    "gpt2": ("openai-community/gpt2", "CausalLM"),
    "distilgpt2": ("distilbert/distilgpt2", "CausalLM"),
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "CausalLM"),
    "t5-small": ("google-t5/t5-small", "Seq2SeqLM"),
    "BERT": ("google-bert/bert-base-uncased", "MaskedLM"),
    "granite": ("ibm-granite/granite-3.1-1b-a400m-instruct", "CausalLM"),  # a mixture of experts
}
DTYPES = ("float32", "bfloat16", "float16")
PROMPT = "The quickest way to multiply two large matrices is to"
TEXT = (Path(__file__).parents[1] / "README.md").read_text()


def load(name, dtype="float32"):
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    repository, head = MODELS[name]
    kind = getattr(transformers, f"AutoModelFor{head}")
    experts = {"experts_implementation": "grouped_mm"} if name == "granite" else {}
    model = kind.from_pretrained(repository, dtype=dtype, **experts)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(repository)


def infer(model, tokenizer, tokens):
    import torch

    inputs = tokenizer(PROMPT, return_tensors="pt")
    if not model.can_generate():
        with torch.no_grad():
            return model(**inputs)
    return model.generate(**inputs, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens)


def train(model, tokenizer, steps, batch, length):
    import torch

    tokens = tokenizer(TEXT, return_tensors="pt").input_ids[0]
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-4)
    for step in range(steps):
        start = step * batch * length % (len(tokens) - batch * length)
        rows = tokens[start : start + batch * length].view(batch, length)
        model(rows, labels=rows).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def plant(op, wrong):
    """`wrong(right, *operands)` becomes the op's CPU kernel, for as long as the result is kept."""
    import torch

    library, right = torch.library.Library("aten", "IMPL"), torch.library.get_kernel(op, "CPU")

    def kernel(keys, *operands, **options):
        return wrong(lambda *given: right.call_boxed(keys, *given, **options), *operands)

    with warnings.catch_warnings(action="ignore"):
        library.impl(op, kernel, "CPU", with_keyset=True)
    return library


def planted_linears(dtype):
    """Each in a block of its own, so that the model is loaded once."""
    import torch

    import gemmwatch
    from perf import drift_faults

    model, tokenizer = load("SmolLM2", dtype)
    inputs = tokenizer(PROMPT, return_tensors="pt").input_ids[:, :4]
    drift_faults.right = lambda x, w: x @ w.t()
    for name, wrong in drift_faults.faults().items():
        with torch.library._scoped_library("aten", "IMPL") as library, torch.no_grad():
            library.impl("linear", lambda x, w, b=None, wrong=wrong: wrong(x, w), "CPU")
            with gemmwatch.audit() as report:
                model(inputs)
        layers = [finding.place.layer for finding in report.findings]
        layer = "15.mlp.down_proj" if name.startswith("one") else "0.self_attn.q_proj"
        print("caught" if layers and f"layers.{layer}" in layers[0] else "missed", name)


def right(name):
    for dtype in DTYPES:
        model, tokenizer = load(name, dtype)
        infer(model, tokenizer, 4)
        train(model, tokenizer, *((1, 1, 6) if dtype == "float16" else (3, 2, 32)))  # it is slow


def generate(name, tokens, fault=""):
    model, tokenizer = load(name.removesuffix("-int8"))
    if name.endswith("-int8"):
        from torchao import quantization

        quantization.quantize_(model, quantization.Int8DynamicActivationInt8WeightConfig())
    faults = {
        "addmm": lambda right, b, x, w: right(b, x[:, :-16], w[:-16]),
        "_int_mm": lambda right, x, w: right(x[:, :-16], w[:-16]),
    }
    library = plant(f"aten::{fault}", faults[fault]) if fault else None
    infer(model, tokenizer, int(tokens))
    del library


def mlx_4bit(dtype, tokens, fault=""):
    import mlx.core as mx
    import mlx.nn as nn
    import mlx_lm
    from huggingface_hub import snapshot_download

    kinds = ["*.json", "model.safetensors", "*.txt"]
    folder = snapshot_download(MODELS["SmolLM2"][0], allow_patterns=kinds, ignore_patterns="*/*")
    model, tokenizer = mlx_lm.load(folder)
    model.set_dtype(getattr(mx, dtype))
    nn.quantize(model, bits=4)
    if fault:  # a kernel that reads the scales of the wrong group
        right = mx.quantized_matmul
        mx.quantized_matmul = lambda x, w, scales, **rest: right(
            x, w, mx.roll(scales, 1, axis=-1), **rest
        )
    mlx_lm.generate(model, tokenizer, PROMPT, max_tokens=int(tokens))


def timed(task, length):
    """The seconds of the work alone: on the clock, and on the CPU with those of the judge."""
    model, tokenizer = load("SmolLM2")
    sum(float(each.detach().sum()) for each in model.parameters())  # pages them in

    def clocks():
        judge = sum(psutil.Process().parent().cpu_times()[:2])
        return time.perf_counter(), time.process_time() + judge

    start = clocks()
    if task == "decode":
        infer(model, tokenizer, int(length))
    else:
        train(model, tokenizer, int(length), 2, 64)
    print("seconds:", *(end - begin for begin, end in zip(start, clocks(), strict=True)))


def endless(steps):
    """New shapes and new activations without end. It prints the peaks of both processes."""
    import torch

    layers = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16))
    for step in range(int(steps)):
        x = layers(torch.randn(1 + step % 97, 16))
        (x @ torch.randn(16, 1 + step % 1009)).sum().backward()
    own = psutil.Process()
    print("bytes:", own.memory_info().rss + own.parent().memory_info().rss)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
