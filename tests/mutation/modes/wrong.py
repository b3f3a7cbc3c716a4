"""Faults that only a mode brings out. They were written before the sweep of modes."""

from functools import partial

import torch

from mutation.modes.planting import Planted

bf16, fp16, fp32 = torch.bfloat16, torch.float16, torch.float32
SCALED = "_scaled_mm _scaled_mm_v2"


def with_gradient(tensor, change):
    tensor = tensor.view_as(tensor)
    if tensor.requires_grad:
        tensor.register_hook(change)
    return tensor


def no_bias(c):
    return c.right(c.x, c.w, None)


def stale_weight(c):
    old = c.first(c.w.detach().clone())
    return c.right(c.x, c.w + (old - c.w.detach())) if old.shape == c.w.shape else c.right()


def stale_at_its_address(c):
    old = c.program.kept.setdefault(c.w.data_ptr(), (c.w, c.w.detach().clone()))[1]
    return c.right(c.x, c.w + (old - c.w.detach()))


def stale_bias(c):
    return c.right(c.x, c.w, c.first(c.given[2].detach().clone()))


def rows_up_to(count):
    def kernel(c):
        y = c.right()
        kept = torch.arange(y.shape[-2]) < count(c, y.shape[-2])
        return torch.where(kept[:, None], y, 0)

    return kernel


def first_rows_in_dw(c):
    kept = torch.arange(c.x.shape[-2]) < c.first(c.x.shape[-2])
    part = c.right(c.x.detach() * kept[:, None])
    return c.right(c.x, c.w.detach()) + (part - part.detach())


def dropped_remainder(c):
    return c.right(torch.where(torch.arange(c.k) < c.k // 16 * 16, c.x, 0))


def half_partials(c):
    parts = zip(c.x.chunk(32, -1), c.w.chunk(32, -1), strict=True)
    return sum(c.right(x, w, None) for x, w in parts) + (c.given[2] if c.bias else 0)


def rounded_products(c):
    return (c.x[..., None, :] * c.w).sum(-1) + (c.given[2] if c.bias else 0)


def as_contiguous(tensor):
    return tensor.mT.reshape(tensor.shape)


def accumulated(c):
    def add(gradient):
        c.program.kept["dw"] = gradient + c.program.kept.get("dw", 0)
        return c.program.kept["dw"]

    return c.right(c.x, with_gradient(c.w, add))


def truncated(tensor):
    cut = (tensor.detach().view(torch.int32) & -(1 << 16)).view(fp32)
    return tensor + (cut - tensor.detach()).nan_to_num(0)


def beta_of_zero_multiplies(c):
    return c.right() + 0 * c.given[0]


def scaled_by_first(c):
    """As if each operand had one scale. The newer entry point takes lists."""
    at = 2 if c.real.__name__ == "_scaled_mm" else 5
    given, scale = list(c.given), c.given[at]
    one = scale[0] if isinstance(scale, list) else scale
    one = one.flatten()[:1].expand(one.numel()).reshape(one.shape).contiguous()
    given[at] = [one] if isinstance(scale, list) else one
    return c.right(*given)


def fused(c):
    return c.program.pointwise


def dynamic(c):
    return c.program.dynamic and c.x.ndim > 1


compiled = partial(Planted, "compile", "linear", "linear")
tuned = partial(Planted, "autotune", "linear", "linear")
graph = partial(Planted, "graph", "linear", "linear")
autocast = partial(Planted, "autocast", "linear", "linear")

faults = [
    Planted(
        "compile", "matmul", "addmm", "alpha and beta", lambda c: c.right(alpha=1, beta=1), fused
    ),
    Planted("compile", "matmul", "baddbmm", "alpha", lambda c: c.right(alpha=1), fused),
    Planted(
        "compile",
        "matmul",
        "addmm",
        "beta of zero",
        beta_of_zero_multiplies,
        lambda c: c.options.get("beta") == 0,
    ),
    Planted(
        "compile",
        "matmul",
        "bmm matmul",
        "one row in a batch",
        lambda c: c.right(c.x[:1].expand_as(c.x)),
        lambda c: c.x.ndim == 3 and c.x.shape[1] == 1,
    ),
    compiled("bias before a pointwise op", no_bias, lambda c: c.bias and fused(c) and c.half),
    compiled(
        "bias twice in inference",
        lambda c: c.right(c.x, c.w, 2 * c.given[2]),
        lambda c: c.bias and fused(c) and not c.training and c.x.ndim > 2,
    ),
    compiled("rows of the first shape", rows_up_to(lambda c, rows: c.first(rows)), dynamic),
    compiled(
        "whole tiles as in the first shape",
        rows_up_to(lambda c, rows: rows if c.first(rows) % 16 else rows // 16 * 16),
        dynamic,
    ),
    compiled("dw over the first shape", first_rows_in_dw, lambda c: dynamic(c) and c.half),
    compiled("frozen weight", stale_weight, lambda c: not c.training and c.x.dtype == fp16),
    compiled(
        "strides of w",
        lambda c: c.right(c.x, as_contiguous(c.w)),
        lambda c: c.w.stride(-1) > 1 and c.w.stride(-2) == 1,
    ),
    compiled(
        "padded rows of x",
        lambda c: c.right(c.x.as_strided(c.x.shape, torch.empty(c.x.shape).stride())),
        lambda c: c.x.ndim > 1 and c.x.stride(-1) == 1 and c.x.stride(-2) > c.k,
    ),
    compiled("one row as rounded products", rounded_products, lambda c: c.rows == 1 and c.half),
    compiled("padded k", dropped_remainder, lambda c: c.k % 8 and c.k > 16 and c.x.dtype == bf16),
    compiled(
        "dx of rank 3",
        lambda c: c.right(with_gradient(c.x, lambda dx: dx.flip(0))),
        lambda c: c.x.ndim == 3,
    ),
    Planted(
        "compile",
        "grouped_mm",
        "_grouped_mm",
        "empty groups",
        lambda c: c.right(c.x, with_gradient(c.w, lambda dw: dw + (dw == 0).all(1, True))),
    ),
    Planted("compile", "fp8", SCALED, "row scales as one", scaled_by_first),
    Planted("compile", "int8", "_int_mm", "sums in fp32", lambda c: c.right().float().int()),
    tuned("k in whole tiles", dropped_remainder, lambda c: c.k % 16 and c.k > 16),
    tuned("split k in half", half_partials, lambda c: c.half and c.k >= 32 * max(c.rows, len(c.w))),
    tuned("bias in the epilogue", no_bias, lambda c: c.bias and fused(c)),
    tuned("last tile of rows", rows_up_to(lambda c, rows: rows // 64 * 64), lambda c: c.rows > 64),
    Planted(
        "autotune",
        "matmul",
        "bmm matmul baddbmm",
        "strides of a batch",
        lambda c: c.right(*c.given[:-1], as_contiguous(c.w)),
        lambda c: c.w.ndim == 3 and c.w.stride(-1) > 1,
    ),
    Planted("autotune", "fp8", SCALED, "row scales as one", scaled_by_first),
    graph("weight of the capture", stale_weight),
    graph("weight of the capture in inference", stale_weight, lambda c: not c.training and c.half),
    graph("bias of the capture", stale_bias, lambda c: c.bias),
    graph("dw adds up over replays", accumulated),
    graph("second replay", lambda c: c.right() * 0, lambda c: c.program.runs == 3 and c.k > 1024),
    Planted("graph", "grouped_mm", "_grouped_mm", "weights of the capture", stale_weight),
    Planted("graph", "fp8", SCALED, "result of the capture", lambda c: c.first(c.right()).clone()),
    autocast("cached cast", stale_at_its_address, lambda c: c.w.is_leaf and c.w.requires_grad),
    autocast("bias", no_bias, lambda c: c.bias and c.x.ndim > 2),
    autocast(
        "fp16 through bf16",
        lambda c: c.right(c.x.bfloat16().float()),
        lambda c: torch.get_autocast_dtype("cpu") == fp16,
    ),
    autocast(
        "bf16 through fp16",
        lambda c: c.right(c.x.half().float()),
        lambda c: torch.get_autocast_dtype("cpu") == bf16,
    ),
    autocast("truncating cast", lambda c: c.right(truncated(c.x), truncated(c.w))),
    Planted("autocast", "matmul", "addmm baddbmm", "beta", lambda c: c.right(beta=1)),
]
