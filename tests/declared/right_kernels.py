"""Ten right kernels. Most raise, or give garbage, on any case outside their limits."""

import mlx.core as mx
import torch

import gemmwatch
from declared.wrong_kernels import decoded, product


@gemmwatch.kernel("linear", dtypes=["bf16"], multiple_of={"k": 32, "n": 8}, contiguous=True)
def aligned(x, w):
    assert x.dtype == torch.bfloat16 and x.is_contiguous() and w.is_contiguous()
    assert x.ndim == 2 and x.shape[1] % 32 == 0 and len(w) % 8 == 0
    return product(x, w).to(x.dtype)


def bare(a, b):
    return (a.double() @ b.double().T).to(a.dtype)


@gemmwatch.kernel("linear", dtypes=["fp16"], multiple_of=dict.fromkeys("mnk", 64), contiguous=True)
def whole_tiles(x, w):
    tiles = x.float().view(-1, 64, x.shape[1] // 64, 64).flatten(2)
    return (tiles @ w.float().view(-1, 64, w.shape[1]).flatten(0, 1).T).flatten(0, 1).half()


@gemmwatch.kernel("linear", dtypes=["fp32"], multiple_of={"k": 4}, contiguous=True, allow=["tf32"])
def tf32(x, w):
    x, w = ((each.view(torch.int32) & -0x2000).view(torch.float32) for each in (x, w))
    return x @ w.T


@gemmwatch.kernel("linear", dtypes=["bf16", "fp16"], multiple_of={"k": 64}, allow=["split_k"])
def split_k(x, w):
    halves = zip(x.chunk(4, 1), w.chunk(4, 1), strict=True)
    return sum(product(a, b).to(x.dtype) for a, b in halves)


@gemmwatch.kernel(
    "linear", dtypes=["bf16"], multiple_of={"k": 256}, ranges={"m": (1, 8), "n": (16, None)}
)
def decode(x, weight, bias=None):
    assert len(x) <= 8 and len(weight) >= 16
    if x.stride(1) != 1:
        raise NotImplementedError("rows of x must be dense")
    y = product(x, weight)
    return (y if bias is None else y + bias.float()).to(x.dtype)


@gemmwatch.kernel("linear", dtypes=["fp32"], grad=True, ndim=[2, 3], where=lambda n, k: n <= 4 * k)
def trained(x, w, b):
    assert x.ndim in (2, 3) and len(w) <= 4 * w.shape[1]
    return torch.einsum("...k,nk->...n", x, w) + b


@gemmwatch.kernel(
    "grouped_mm",
    dtypes=["bf16"],
    multiple_of={"k": 16, "n": 16},
    ranges={"groups": (1, 64)},
    contiguous=True,
)
def experts(x, w, ends):
    assert len(w) <= 64
    parts = zip(x.tensor_split(ends[:-1].tolist()), w, strict=True)
    return torch.cat([product(part, weight) for part, weight in parts]).to(x.dtype)


@gemmwatch.kernel("nvfp4", dtypes=["bf16", "fp32"], multiple_of={"k": 64}, contiguous=True)
def weights_in_fp4(x, w_codes, w_scales):
    assert x.shape[1] % 64 == 0
    return product(x, decoded(w_codes, w_scales)).to(x.dtype)


@gemmwatch.kernel("linear", dtypes=["fp32", "fp16"], multiple_of={"k": 32, "n": 4})
def on_mlx(x, w):
    assert x.shape[1] % 32 == 0
    return mx.matmul(x.astype(mx.float32), w.astype(mx.float32).T).astype(x.dtype)


KERNELS = [
    aligned,
    bare,
    whole_tiles,
    tf32,
    split_k,
    decode,
    trained,
    experts,
    weights_in_fp4,
    on_mlx,
]
