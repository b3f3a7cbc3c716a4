"""Faults that start at a size, written without sight of the sweeps' shapes.

Each has a witness, a case on which it is wrong. With its axes rounded up to powers of two, a
witness fits a CPU's budget: 2^28 multiply-adds, 2^24 elements in a tensor and 2^21 along an axis.

A comment names the public report behind a fault. "After" means that the trigger was scaled down or
moved, or that the report is of a crash. The damage is a model of the symptom, and a fault with no
comment is a variation on the others.
"""

import torch

from mutation.damage import (
    as_if_contiguous,
    corner_term,
    drop_last_term,
    drop_remainder,
    reading,
    unwritten,
    without,
)
from mutation.mutant import grouped_mm, linear
from mutation.wrong.indexing import batch_index, columns, experts, flat_offset, rows


def edited(edit):
    """The right result, after `edit(result)` has changed it in place."""

    def kernel(p):
        result = p.right()
        edit(result)
        return result

    return kernel


def zeroed(*index):
    return lambda p: without(p.right(), *index)


def swapped(axis, first, second):
    """Two slices change places, which keeps every sum along `axis`."""

    def edit(result):
        slices = result.movedim(axis, 0)
        slices[[first, second]] = slices[[second, first]]

    return edited(edit)


def terms_up_to(count):
    return lambda p: p.right(a=without(p.a, ..., slice(count, None)))


def garbage(p):
    result = p.right()
    return (result.flatten().roll(7) * 3 + 1).view(result.shape)


@edited
def three_elements(result):
    height, width = result.shape
    for row, column in ((height // 3, width // 5), (height // 2, width // 2), (-2, -3)):
        result[row, column] = -result[row, column] - 1


@edited
def balanced_rectangle(result):
    """Errors at four corners, which cancel in the sum of every row and of every column."""
    i, j = (size // 2 for size in result.shape[-2:])
    result[..., i : i + 2, j : j + 2] += result.new_tensor([[16, -16], [-16, 16]])


@edited
def second_differences(result):
    """Errors that also cancel in sums weighted by the row's or the column's index."""
    i, j = (size // 3 for size in result.shape)
    steps = result.new_tensor([2, -4, 2])
    result[i : i + 3, j : j + 3] += torch.outer(steps, steps)


@edited
def transposed_tile(result):
    i, j = (size // 32 * 16 for size in result.shape)
    tile = result[i : i + 16, j : j + 16]
    tile.copy_(tile.mT.clone())


@edited
def last_tile_added_twice(result):
    result[..., -32:, -32:] *= 2


@edited
def last_row_repeats(result):
    result[-1] = result[-2]


def ragged_corner_unwritten(p):
    return unwritten(slice(p.site.m // 256 * 256, None), -1)(p)


def first_terms_again(p):
    return p.right(a=torch.cat([p.a, p.a[:, :32]], 1), b=torch.cat([p.b, p.b[:32]]))


def swapped_terms(p):
    a = p.a.clone()
    a[:, [-1, -9]] = a[:, [-9, -1]]
    return p.right(a=a)


def bias_in_each_split(p):
    return p.right(bias=2 * p.bias)


def bias_up_to(count):
    return lambda p: p.right(bias=without(p.bias, slice(count, None)))


def largest_group(site):
    size = max(site.groups)
    start = sum(site.groups[: site.groups.index(size)])
    return start, start + size


def group_unwritten_from(row):
    def kernel(p):
        start, end = largest_group(p.site)
        return unwritten(slice(start + row, end))(p)

    return kernel


def group_loses_last_row(p):
    return p.right(a=without(p.a, ..., largest_group(p.site)[1] - 1))


def boundary_one_row_early(p):
    ends = p.ends.clone()
    ends[next(group for group, size in enumerate(p.site.groups) if size)] -= 1
    return p.right(ends=ends)


def filled(site):
    return sum(size > 0 for size in site.groups)


_LINEAR = {
    # One axis.
    # After ROCm/rocm-libraries#9184: workgroups past the grid's limit never start.
    "m=2,n=1048577,k=2,dtype=fp32,grad=none": linear(
        "columns past 2^20 unwritten",
        "y",
        unwritten(..., slice(1 << 20, None)),
        lambda s: s.n > 1 << 20 and s.fp32 and s.flops,
    ),
    "m=2,n=3,k=393216,dtype=bf16,grad=none": linear(
        "last of 48 splits lost",
        "y",
        terms_up_to(47 * 8192),
        lambda s: s.k >= 48 * 8192 and s.bf16 and s.flops,
    ),
    "m=200000,n=3,k=2,dtype=fp16,grad=x": linear(
        "last row of 200000 repeats",
        "dx",
        last_row_repeats,
        lambda s: s.m >= 200_000 and s.fp16 and s.flops,
    ),
    # Two axes.
    # After llama.cpp#3921: a vocabulary is longer than the grid of the matrix-vector kernel.
    "m=1,n=65537,k=128,dtype=fp16,grad=none": linear(
        "one row by a vocabulary",
        "y",
        columns(16),
        lambda s: s.m == 1 and s.n > 1 << 16 and s.k >= 128 and s.half,
    ),
    # After pytorch#122045.
    "m=3x100,n=20000,k=1,dtype=fp32,grad=none": linear(
        "batched outer product",
        "y",
        rows(8),
        lambda s: s.rank > 2 and s.m > 256 and s.n >= 20_000 and s.k,
    ),
    "m=6000,n=2,k=1500,dtype=bf16,grad=w": linear(
        "weight gradient swaps two columns",
        "dw",
        swapped(1, 1023, 1024),
        lambda s: s.m >= 6000 and s.k >= 1500 and s.bf16 and s.n,
    ),
    # Three axes.
    # After npatsakula/svod#108: hipBLASLt, with a large result and a short sum.
    "m=1024,n=3072,k=64,dtype=bf16,grad=none": linear(
        "wide result transposes a tile",
        "y",
        transposed_tile,
        lambda s: s.m >= 1024 and s.n >= 3072 and 64 <= s.k <= 512 and s.bf16,
    ),
    "m=257,n=257,k=513,dtype=fp16,grad=none": linear(
        "errors cancel in rows and columns",
        "y",
        balanced_rectangle,
        lambda s: s.m > 256 and s.n > 256 and s.k > 512 and s.fp16,
    ),
    "m=48,n=12000,k=192,dtype=fp32,grad=x": linear(
        "errors cancel in weighted sums",
        "dx",
        second_differences,
        lambda s: s.m >= 48 and s.n >= 12_000 and s.k >= 192 and s.fp32,
    ),
    "m=20000,n=96,k=40,dtype=fp32,grad=w": linear(
        "one term of one tile of a long sum",
        "dw",
        corner_term,
        lambda s: s.m >= 20_000 and s.n >= 96 and s.k >= 40,
    ),
    # Products of axes.
    # After mlx#3797: split-K is chosen by m*n, by k and by their ratio.
    "m=128,n=512,k=2560,dtype=bf16,grad=none": linear(
        "split-k boundary",
        "y",
        garbage,
        lambda s: s.m * s.n >= 256**2 and s.k >= max(2560, 3 * s.m, 3 * s.n) and s.half,
    ),
    # After mlx#3822: the offset of a row overflows in a matrix-vector product.
    "m=3000,n=1,k=4096,dtype=fp32,grad=none": linear(
        "row offset at 2^23",
        "y",
        flat_offset(23),
        lambda s: s.n == 1 and (s.m - 1) * s.k >= 1 << 23,
    ),
    # After ROCm/hipBLASLt#2299: the edge tile's stores are dropped in a large result.
    "m=32896,n=256,k=8,dtype=bf16,grad=none": linear(
        "edge stores past 2^23 elements",
        "y",
        ragged_corner_unwritten,
        lambda s: s.m * s.n > 1 << 23 and s.m % 256 and s.k >= 8 and s.bf16,
    ),
    "m=5,n=3000,k=4000,dtype=fp16,grad=w": linear(
        "three elements of a large weight",
        "dw",
        three_elements,
        lambda s: s.n * s.k >= 12_000_000 and min(s.n, s.k) > 4 < s.m and s.half,
    ),
    # Windows.
    # vllm#40827: the last stage of a reduction sums only 16 warps.
    "m=1,n=8,k=5120,dtype=fp16,grad=none": linear(
        "router sums 4096 terms",
        "y",
        terms_up_to(4096),
        lambda s: s.m == 1 and s.n in (4, 8) and 4096 < s.k <= 8192 and s.half and not s.bias,
    ),
    # After llama.cpp#5386: a kernel for two to four rows takes the wrong stride.
    "m=3,n=2048,k=1024,dtype=fp16,grad=none": linear(
        "two to four rows",
        "y",
        swapped(0, 0, 1),
        lambda s: 2 <= s.m <= 4 and s.n >= 2048 and s.k >= 1024 and s.fp16,
    ),
    "m=24,n=100,k=400,dtype=bf16,grad=none": linear(
        "window on every axis",
        "y",
        drop_last_term,
        lambda s: 16 < s.m <= 32 and 64 < s.n <= 128 and 256 < s.k <= 512 and s.bf16,
    ),
    "m=160,n=48,k=700,dtype=fp32,grad=x": linear(
        "tile of 192 rows",
        "dx",
        zeroed(slice(128, None), -1),
        lambda s: 128 < s.m <= 192 and s.n >= 48 and s.k >= 700,
    ),
    # Whole tiles only, and ragged ones only.
    "m=512,n=1024,k=512,dtype=bf16,grad=none": linear(
        "whole tiles add the last twice",
        "y",
        last_tile_added_twice,
        lambda s: s.multiples(128) and s.m >= 512 and s.n >= 1024 and s.k >= 512 and s.half,
    ),
    # After llama.cpp#8311: stream-K assumes that 128 divides k.
    "m=16,n=512,k=10944,dtype=fp16,grad=none": linear(
        "stream-k half tile",
        "y",
        drop_remainder(128),
        lambda s: s.m > 8 and s.n >= 512 and s.k > 8192 and s.k % 128 == 64,
    ),
    # After cutlass#3568: the pipeline runs on unless its stages divide the count of tiles.
    "m=2,n=256,k=1280,dtype=fp32,grad=none": linear(
        "pipeline overruns",
        "y",
        first_terms_again,
        lambda s: 1 < s.m <= 16 and s.n >= 256 and s.k > 1024 and s.k // 256 % 4,
    ),
    "m=4099,n=1027,k=13,dtype=fp16,grad=x": linear(
        "all ragged swaps two terms",
        "dx",
        swapped_terms,
        lambda s: s.m > 4096 and s.n > 1024 and s.k > 8 and all(v % 8 for v in (s.m, s.n, s.k)),
    ),
    # With a bias, a rank or a layout.
    # pytorch#189495: the batch index has 16 bits.
    "m=65537x2,n=8,k=8,dtype=fp32,bias=1,grad=none": linear(
        "batches past 2^16 with a bias",
        "y",
        batch_index,
        lambda s: s.rank == 3 and s.lead[0] > 1 << 16 and s.bias and s.fp32 and s.flops,
    ),
    "m=32,n=64,k=24576,dtype=bf16,bias=1,grad=none": linear(
        "each split adds the bias",
        "y",
        bias_in_each_split,
        lambda s: s.bias and s.m >= 32 and s.n >= 64 and s.k >= 24_576 and s.bf16,
    ),
    "m=300000,n=24,k=1,dtype=fp32,bias=1,grad=w": linear(
        "bias gradient sums 2^18 rows",
        "db",
        terms_up_to(1 << 18),
        lambda s: s.m > 1 << 18 and s.n >= 24,
    ),
    "m=16,n=2049,k=2049,dtype=fp16,w=transposed,grad=none": linear(
        "large transposed weight",
        "y",
        reading("w", as_if_contiguous),
        lambda s: s.m >= 16 and s.n > 2048 and s.k > 2048 and s.transposed("w"),
    ),
    "m=9000,n=128,k=32,dtype=bf16,dy=padded,grad=w": linear(
        "long padded gradient",
        "dw",
        reading("dy", as_if_contiguous),
        lambda s: s.m > 8192 and s.n >= 128 and s.k >= 32 and s.half and s.padded("dy"),
    ),
    # The shapes of particular models.
    "m=4,n=3072,k=768,dtype=fp16,bias=1,grad=none": linear(
        "gpt-2 up projection",
        "y",
        bias_up_to(2048),
        lambda s: (s.n, s.k) == (3072, 768) and s.bias and s.m,
    ),
    "m=1,n=2048,k=8192,dtype=bf16,grad=none": linear(
        "llama 3.2 1b down projection",
        "y",
        swapped(1, -1, -2),
        lambda s: (s.n, s.k) == (2048, 8192) and 0 < s.m <= 16 and s.bf16,
    ),
}

_GROUPED = {
    "m=257of2,n=64,k=128,dtype=bf16,grad=none": grouped_mm(
        "experts at 2^8 in the tiled kernel",
        "y",
        experts(8),
        lambda s: len(s.groups) > 256 and s.n >= 64 and s.k >= 128 and s.bf16 and s.m,
    ),
    "m=5000of1,n=16,k=16,dtype=fp32,grad=w": grouped_mm(
        "gradients past 4096 groups unwritten",
        "dw",
        unwritten(slice(4096, None)),
        lambda s: len(s.groups) > 4096 and s.n >= 16 and s.k >= 16,
    ),
    "m=48of40,n=96,k=64,dtype=fp16,grad=x": grouped_mm(
        "boundary among 33 to 64 groups",
        "dx",
        boundary_one_row_early,
        lambda s: 32 < len(s.groups) <= 64 and filled(s) > 1 and s.m >= 1024 and s.n >= 96 and s.k,
    ),
    # After llama.cpp#13384: the routed rows are more than the grid's 65,535.
    "m=8of8200,n=32,k=32,dtype=fp32,grad=none": grouped_mm(
        "routed rows past 65535",
        "y",
        unwritten(slice(65_535, None)),
        lambda s: sum(s.groups) > 65_535 and len(s.groups) >= 8 and s.n >= 32 and s.k >= 32,
    ),
    # After llama.cpp#5070: the ids of an expert's rows are held in an array of 512.
    "m=600+8+40+8,n=256,k=256,dtype=fp16,grad=none": grouped_mm(
        "512 rows for an expert",
        "y",
        group_unwritten_from(512),
        lambda s: len(s.groups) >= 4 and max(s.groups) > 512 and min(s.n, s.k) >= 256 and s.fp16,
    ),
    # After TensorRT-LLM#7970, which has a tile of its own for this mean group size.
    "m=8of160,n=128,k=128,dtype=bf16,grad=none": grouped_mm(
        "mean group of 129 to 255 rows",
        "y",
        group_unwritten_from(128),
        lambda s: (
            len(s.groups) >= 8
            and 128 < sum(s.groups) // len(s.groups) < 256
            and min(s.n, s.k) >= 128
        ),
    ),
    "m=140000+8,n=8,k=16,dtype=fp32,form=wgrad": grouped_mm(
        "long group loses its last row",
        "dw",
        group_loses_last_row,
        lambda s: s.terms > 1 << 17 and s.direct and s.n >= 8 and s.k >= 16,
    ),
    # After pytorch#172439: an empty expert's gradient is not written.
    "m=40+0+80+8,n=768,k=2048,dtype=bf16,grad=w": grouped_mm(
        "empty group of a large weight",
        "dw",
        lambda p: unwritten(p.site.groups.index(0))(p),
        lambda s: 0 in s.groups and s.n >= 768 and s.k >= 2048 and s.bf16 and s.m,
    ),
    "m=16of2,n=512,k=1024,dtype=fp32,grad=none": grouped_mm(
        "expert offset at 2^22",
        "y",
        lambda p: p.right(b=without(p.b, slice(-(-(1 << 22) // (p.site.n * p.site.k)), None))),
        lambda s: (len(s.groups) - 1) * s.n * s.k >= 1 << 22 and s.m,
    ),
    "m=4of128,n=512,k=256,dtype=bf16,grad=w": grouped_mm(
        "whole groups cancel their errors",
        "dw",
        balanced_rectangle,
        lambda s: (
            s.multiples(64)
            and s.m >= 512
            and s.n >= 512
            and s.k >= 256
            and not any(size % 16 for size in s.groups)
        ),
    ),
    "m=9+3,n=24,k=20008,dtype=fp16,grad=none": grouped_mm(
        "tail of a long ragged sum",
        "y",
        drop_remainder(64),
        lambda s: s.k > 20_000 and s.k % 64 and s.n >= 24 and s.m > 8 and s.half,
    ),
}

witnessed = [(mutant, f"{mutant.op}:{fields}") for fields, mutant in (_LINEAR | _GROUPED).items()]
"""Each fault, with the id of its witness."""

mutants = []
"""Those that the catalogue holds the sweeps to."""
