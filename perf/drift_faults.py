"""Wrong linears to plant under a transformers model, from gross to subtle."""

import torch.nn.functional as F

right = F.linear


def drops(terms):
    return lambda x, w: right(x[..., :-terms], w[:, :-terms])


def sums_in_bf16(x, w):
    """Eight terms at a time, as a vector unit would. The vocabulary's product is spared."""
    if len(w) > 10_000:
        return right(x, w)
    total = 0
    for k in range(0, w.shape[1], 8):
        total = total + right(x[..., k : k + 8].float(), w[:, k : k + 8].float()).bfloat16()
    return total.to(x.dtype)


def skips_last_tile(x, w):
    y = right(x, w)
    y[..., -8:] = 0
    return y


def in_one_layer(wrong):
    """In the middle one of SmolLM2-135M's 30 down projections."""
    seen = []

    def linear(x, w):
        if w.shape == (576, 1536) and id(w) not in seen:
            seen.append(id(w))
        return (wrong if seen[15:16] == [id(w)] else right)(x, w)

    return linear


def faults():
    """Anew for each model, as some remember its weights."""
    return {
        "every linear leaves its last 8 columns zero": skips_last_tile,
        "every linear drops its last 16 terms": drops(16),
        "every linear drops its last term": drops(1),
        "every linear is 1% too large": lambda x, w: right(x, w) * 1.01,
        "every linear sums in bf16": sums_in_bf16,
        "one linear gives zeros": in_one_layer(lambda x, w: right(x, w) * 0),
        "one linear drops its last 64 terms": in_one_layer(drops(64)),
        "one linear leaves its last 8 columns zero": in_one_layer(skips_last_tile),
        "one linear drops its last term": in_one_layer(drops(1)),
    }
