"""Kernels that are right, though no library here computes this way."""

import numpy as np
import torch

from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import E2M1, E4M3, Dtype
from mutation.damage import half_partials, partial_sums, tf32
from mutation.mutant import EVERY_PRODUCT, Mutant, grouped_mm, linear
from mutation.wrong.quantizers import block_amax, scaled_by

_ALL = f"{EVERY_PRODUCT} db"


def _small(s):
    """These kernels hold every term of every sum at once."""
    return 0 < s.flops <= 1 << 20


def _terms(p):
    return p.a.float().T[:, :, None] * p.b.float()[:, None, :]


def _one_by_one(terms):
    """NumPy adds in order and in fp32, which torch's cumsum does not."""
    return torch.from_numpy(np.cumsum(terms.cpu().numpy(), axis=0)[-1].copy()).to(terms.device)


def sequential(p):
    return p.finish(_one_by_one(_terms(p)))


def backwards(p):
    return p.finish(_one_by_one(_terms(p).flip(0)))


def ascending(p):
    """All negative terms first, which makes the partial sums as large as they can be."""
    terms = np.sort(_terms(p).cpu().numpy(), axis=0)
    return p.finish(_one_by_one(torch.from_numpy(terms)).to(p.a.device))


def bias_first(p):
    terms = _terms(p)
    if p.bias is not None:
        terms = torch.cat([p.bias.float().expand_as(terms[:1]), terms])
    return _one_by_one(terms).to(p.a.dtype)


def pairwise(p):
    terms = _terms(p)
    while (half := len(terms) // 2) > 0:
        terms = torch.cat([terms[:half] + terms[half : 2 * half], terms[2 * half :]])
    return p.finish(terms[0])


def kahan(p):
    total = lost = 0
    for part in partial_sums(p, 16):
        step = part - lost
        total, lost = total + step, ((total + step - total) - step).nan_to_num(0, 0, 0)
    return p.finish(total)


def float64(p):
    return p.finish(p.a.double() @ p.b.double())


def split_k(p):
    return p.finish(sum(partial_sums(p, 8)))


def atomics(p):
    parts = list(partial_sums(p, 8))
    p.process.chance.shuffle(parts)
    return p.finish(sum(parts))


def late_bias(p):
    product = p.right(bias=None)
    return product if p.bias is None else product + p.bias


def padded_result(p):
    right = p.right()
    wide = right.new_full((*right.shape[:-1], right.shape[-1] + 8), torch.nan)
    return wide[..., : right.shape[-1]].copy_(right)


def column_major(p):
    return p.right().mT.contiguous().mT


def negative_zeros(p):
    return -p.right(a=-p.a, bias=None if p.bias is None else -p.bias)


def zero_padded_operands(p):
    pad = -p.a.shape[1] % 64
    return p.right(
        a=torch.nn.functional.pad(p.a, (0, pad)), b=torch.nn.functional.pad(p.b, (0, 0, 0, pad))
    )


def repacks_changed_weights(p):
    kept = p.process.kept
    old = kept.get("b")
    if old is None or old.dtype != p.b.dtype or not torch.equal(old, p.b):
        kept["b"] = p.b.clone()
    return p.right(b=kept["b"])


def junk_in_spare_rows(p):
    result = p.right()
    result[sum(p.site.groups) :] = 12345
    return result


def grouped_in_fp32(p):
    return p.right(a=p.a.float(), b=p.b.float()).to(p.a.dtype)


def truncating_adders(p):
    """As tensor cores do: four terms join the total at once, and the sum is cut toward zero."""
    a, b = p.a.double(), p.b.double()
    if not (a.frac().any() or b.frac().any()) and (a.abs() @ b.abs()).max() < 1 << 24:
        return p.right()  # nothing to cut
    terms = (a.T[:, :, None] * b[:, None, :]).cpu().numpy()
    total = np.zeros(terms.shape[1:])
    bits = total.view(np.int64)
    for step in np.add.reduceat(terms, np.arange(0, len(terms), 4)):
        total += step
        bits &= -1 << 29
    return p.finish(torch.from_numpy(total).float().to(p.a.device))


def _decoded(words, scales):
    """The codes' values in blocks, and each block's scale."""
    import mlx.core as mx

    codes = words[..., None] >> mx.arange(0, 32, 4, dtype=mx.uint32) & 15
    values, steps = (mx.array(t.astype(np.float32)) for t in (E2M1.values, E4M3.values))
    return values[codes].reshape(*scales.shape, 16), steps[scales]


def block_scale_late(real, x, words, scales, **options):
    values, steps = _decoded(words, scales)
    blocks = x.astype(values.dtype).reshape(-1, steps.shape[1], 16).swapaxes(0, 1)
    sums = blocks @ values.transpose(1, 2, 0) * steps.T[:, None, :]
    return sums.sum(0).reshape(*x.shape[:-1], -1).astype(x.dtype)


def decodes_first(real, x, words, scales, **options):
    values, steps = _decoded(words, scales)
    w = (values * steps[..., None]).flatten(1)
    return (x.astype(w.dtype) @ w.T).astype(x.dtype)


def _always(site):
    return True


kernels = [
    *(
        linear(kernel.__name__, _ALL, kernel, _small)
        for kernel in (sequential, backwards, ascending, bias_first, pairwise)
    ),
    *(
        linear(kernel.__name__, _ALL, kernel, _always)
        for kernel in (
            *(kahan, float64, split_k, atomics, late_bias, padded_result, column_major),
            *(negative_zeros, zero_padded_operands, repacks_changed_weights),
        )
    ),
    grouped_mm("junk in spare rows", "y dx", junk_in_spare_rows),
    grouped_mm("in fp32", EVERY_PRODUCT, grouped_in_fp32),
    grouped_mm("padded result", EVERY_PRODUCT, padded_result),
    Mutant("nvfp4_quantize", "by division", "scales codes", scaled_by(block_amax)),
    Mutant("quantized_matmul", "block scale late", "y", block_scale_late, _small),
    Mutant("quantized_matmul", "decodes first", "y", decodes_first),
]

_HALF_PARTIALS = linear("half partials", _ALL, half_partials(8), lambda s: s.half and s.terms > 16)
_TRUNCATING = linear(
    "truncating adders",
    _ALL,
    truncating_adders,
    lambda s: 0 < s.flops <= 1 << 22,
    first=lambda case: case.dtype is Dtype.FP32 and case.k > 16384,
)
_TF32 = linear("tf32", EVERY_PRODUCT, tf32(False), lambda s: s.fp32 and s.flops)

allowed = {
    _HALF_PARTIALS: Contract(partials=8, flushes=True),
    _TRUNCATING: Contract(truncates=True, flushes=True),
    _TF32: Contract(operand_bits=11, flushes=True),
}
"""Each with a contract under which it is right."""
