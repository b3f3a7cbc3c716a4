"""`python models.py dense|moe infer|train`: a transformers model, and a digest of its results."""

import hashlib
import os
import sys

import torch
from transformers import AutoModelForCausalLM, Qwen3MoeConfig

kind, task = sys.argv[1:]
torch.manual_seed(0)
if kind == "dense":
    model = AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32"
    )
else:
    config = Qwen3MoeConfig(
        vocab_size=512,
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_experts=8,
        num_experts_per_tok=2,
        moe_intermediate_size=48,
    )
    model = AutoModelForCausalLM.from_config(config, experts_implementation="grouped_mm")

start = os.times().user  # page faults make system time erratic
if task == "infer":
    prompt = torch.randint(3, 500, (1, 12))
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    results = model.generate(prompt, min_new_tokens=24, max_new_tokens=24, **options).logits
else:
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-3)
    for _ in range(2 if kind == "dense" else 60):
        tokens = torch.randint(3, 500, (2, 16))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    results = list(model.parameters())
print(f"model seconds: {os.times().user - start}", file=sys.stderr)
digest = hashlib.sha256()
for tensor in results:
    digest.update(tensor.detach().numpy().tobytes())
print(digest.hexdigest())
