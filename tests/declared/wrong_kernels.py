"""Twenty kernels with limits, each with one fault of a kind that kernel authors have shipped."""

import mlx.core as mx
import torch

import gemmwatch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def product(x, w):
    return x.float() @ w.float().T


def decoded(codes, scales):
    octets = codes.contiguous().view(torch.uint8).long()
    values = E2M1[torch.stack([octets & 15, octets >> 4], -1).flatten(-2)]
    return values * scales.view(torch.float8_e4m3fn).float().repeat_interleave(16, -1)


@gemmwatch.kernel("linear", dtypes=["bf16"], multiple_of={"k": 32, "n": 8}, contiguous=True)
def drops_the_odd_stage(x, w):
    """The path for more than 16 rows takes k in steps of 256, and its tail in steps of 64."""
    k = x.shape[1]
    if len(x) > 16 and k > 256:
        k -= k % 64
    return product(x[:, :k], w[:, :k]).to(x.dtype)


@gemmwatch.kernel("linear", dtypes=["fp16", "bf16"], multiple_of={"k": 16}, contiguous=True)
def leaves_the_last_columns_unwritten(x, w):
    y = torch.empty(len(x), len(w), dtype=x.dtype)
    n = len(w) if len(w) < 64 else len(w) // 8 * 8
    y[:, :n] = product(x, w[:n])
    return y


@gemmwatch.kernel("linear", dtypes=["fp16"], multiple_of={"k": 8}, contiguous=True)
def reads_past_x(x, w):
    """A load without a mask takes 8 more values of x, and multiplies them by zeros."""
    m, k = x.shape
    room = x.untyped_storage().nbytes() // 2 - x.storage_offset()
    if k % 16 and room >= m * k + 8:
        x, w = x.as_strided((m, k + 8), (k, 1)), torch.nn.functional.pad(w, (0, 8))
    return product(x, w).half()


@gemmwatch.kernel("linear", dtypes=["bf16"], multiple_of={"k": 64}, contiguous=True)
def keeps_its_total_in_bf16(x, w):
    y = torch.zeros(len(x), len(w), dtype=x.dtype)
    for a, b in zip(x.split(64, 1), w.split(64, 1), strict=True):
        y += product(a, b).to(x.dtype)
    return y


@gemmwatch.kernel("linear", dtypes=["fp32"], multiple_of={"k": 4}, contiguous=True)
def uses_tf32_unasked(x, w):
    x, w = ((each.view(torch.int32) & -0x2000).view(torch.float32) for each in (x, w))
    return x @ w.T


@gemmwatch.kernel("linear", dtypes=["fp32", "fp16"], layouts={"x": ["contiguous", "padded"]})
def ignores_the_row_stride(x, w):
    return product(x.as_strided(x.shape, (x.shape[1], 1)), w).to(x.dtype)


@gemmwatch.kernel("linear", dtypes=["bf16"], multiple_of={"k": 128, "n": 16}, contiguous=True)
def adds_the_bias_in_each_split(x, w, bias=None):
    splits = 2 if x.shape[1] >= 1024 and len(x) <= 8 else 1
    y = product(x, w)
    return (y if bias is None else y + splits * bias.float()).to(x.dtype)


@gemmwatch.kernel("linear", dtypes=["fp16"], multiple_of={"k": 16, "n": 16}, contiguous=True)
def counts_rows_in_16_bits(x, w):
    return product(x[torch.arange(len(x)) % 65536], w).half()


_packed = {}


@gemmwatch.kernel("linear", dtypes=["bf16"], multiple_of={"k": 32}, contiguous=True)
def caches_the_weight_by_address(x, w):
    key = w.data_ptr(), w.shape
    if key not in _packed:
        _packed.clear()
        _packed[key] = w, w.float()
    return product(x, _packed[key][1]).to(x.dtype)


_results = {}


@gemmwatch.kernel("linear", dtypes=["fp16"], ranges={"m": (1, 16)}, contiguous=True)
def returns_its_workspace(x, w):
    y = _results.setdefault((len(x), len(w)), torch.empty(len(x), len(w), dtype=x.dtype))
    return y.copy_(product(x, w))


@gemmwatch.kernel("linear", dtypes=["bf16"], multiple_of={"k": 8, "n": 8}, contiguous=True)
def truncates_its_result(x, w):
    return (product(x, w).view(torch.int32) >> 16).short().view(torch.bfloat16)


@gemmwatch.kernel("linear", dtypes=["bf16"], multiple_of={"k": 16}, contiguous=True)
def passes_through_fp16(x, w):
    return product(x.half(), w.half()).to(x.dtype)


@gemmwatch.kernel("linear", dtypes=["fp16"], multiple_of=dict.fromkeys("mnk", 64), contiguous=True)
def swizzles_past_the_last_group(x, w):
    """Tiles of 64 rows are launched in groups of 8, and a last group of 3 loses its last tile."""
    y = product(x, w).half()
    if len(x) > 512 and len(x) // 64 % 8 == 3 and len(w) > 64:
        y[-64:, 64:] = 0
    return y


@gemmwatch.kernel(
    "linear", dtypes=["bf16"], multiple_of={"k": 256}, ranges={"m": (1, 8)}, contiguous=True
)
def overflows_shared_memory(x, w):
    """A decode kernel stages all of x, in room for 24,576 values."""
    staged = x.flatten()[torch.arange(x.numel()) % 24576].view(x.shape)
    return product(staged, w).to(x.dtype)


@gemmwatch.kernel("linear", dtypes=["fp32"], where=lambda n, k: k % 16 == 0 and n >= 8)
def repeats_a_row_in_one_window(x, w):
    """The tile for 33 to 48 rows clamps its row index one too low."""
    y = x @ w.T
    if 32 < len(x) <= 48 and len(w) >= 128:
        y[-1] = y[-2]
    return y


class _WrongBiasGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x, w, b):
        context.save_for_backward(x, w)
        return x @ w.T + b

    @staticmethod
    def backward(context, dy):
        x, w = context.saved_tensors
        return dy @ w, dy.T @ x, dy[:1024].sum(0)


@gemmwatch.kernel("linear", dtypes=["fp32"], multiple_of={"k": 8}, grad=True, contiguous=True)
def sums_one_block_of_the_bias_gradient(x, w, b):
    return _WrongBiasGradient.apply(x, w, b)


@gemmwatch.kernel("grouped_mm", dtypes=["bf16"], multiple_of={"k": 16, "n": 16}, contiguous=True)
def miscounts_after_an_empty_group(x, w, ends):
    parts = [part for part in x.tensor_split(ends[:-1].tolist()) if len(part)]
    return torch.cat([product(part, w[place]) for place, part in enumerate(parts)]).to(x.dtype)


@gemmwatch.kernel("nvfp4", dtypes=["bf16"], multiple_of={"k": 64}, contiguous=True)
def wraps_the_rows_of_its_scales(x, w_codes, w_scales):
    """Scales are stored in tiles of 128 rows, and the tile's index is forgotten."""
    return product(x, decoded(w_codes, w_scales[torch.arange(len(w_scales)) % 128])).to(x.dtype)


@gemmwatch.kernel("linear", dtypes=["fp16"], multiple_of={"k": 32}, contiguous=True)
def hides_nan(x, w):
    return product(x, w).nan_to_num(0, torch.inf, -torch.inf).half()


@gemmwatch.kernel("linear", dtypes=["fp32"], multiple_of={"k": 32, "n": 4}, contiguous=True)
def splits_k_unevenly_on_mlx(x, w):
    """From k = 2048 it makes four splits of whole blocks, and the remainder belongs to none."""
    k = x.shape[1] if x.shape[1] < 2048 else x.shape[1] // 128 * 128
    return mx.matmul(x[:, :k], w[:, :k].T)


KERNELS = [
    drops_the_odd_stage,
    leaves_the_last_columns_unwritten,
    reads_past_x,
    keeps_its_total_in_bf16,
    uses_tf32_unasked,
    ignores_the_row_stride,
    adds_the_bias_in_each_split,
    counts_rows_in_16_bits,
    caches_the_weight_by_address,
    returns_its_workspace,
    truncates_its_result,
    passes_through_fp16,
    swizzles_past_the_last_group,
    overflows_shared_memory,
    repeats_a_row_in_one_window,
    sums_one_block_of_the_bias_gradient,
    miscounts_after_an_empty_group,
    wraps_the_rows_of_its_scales,
    hides_nan,
    splits_k_unevenly_on_mlx,
]
