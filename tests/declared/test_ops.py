"""A kernel can be declared for any op, and its cases come from that op's own sweep."""

import functools

import mlx.core as mx
import pytest
import torch

import gemmwatch
from declared.wrong_kernels import product

pytestmark = pytest.mark.slow


@gemmwatch.kernel("matmul", dtypes="fp32", ndim=3, multiple_of={"k": 8})
def bmm(x, w):
    return torch.bmm(x, w)


@gemmwatch.kernel("matmul", dtypes="fp32", addend="any", grad=True)
def addmm(x, w, b, alpha, beta):
    return torch.addmm(b, x, w, alpha=alpha, beta=beta)


@gemmwatch.kernel("grouped_mm", dtypes="fp32", form="wgrad", ranges={"groups": (1, 16)})
def wgrad(x, dy, sizes):
    return torch.stack([a.T @ b for a, b in zip(dy.split(sizes), x.split(sizes), strict=True)])


@gemmwatch.kernel("fp8", dtypes="bf16", scales="block", multiple_of={"k": 128}, contiguous=True)
def blockwise_fp8(x_codes, x_scales, w_codes, w_scales):
    def decoded(codes, scales):
        return codes.view(torch.float8_e4m3fn).float() * scales.repeat_interleave(128, 1)

    w_scales = w_scales.repeat_interleave(128, 0)[: len(w_codes)]
    return product(decoded(x_codes, x_scales), decoded(w_codes, w_scales)).bfloat16()


@gemmwatch.kernel("int8", dtypes="fp32", contiguous=True, ranges={"groups": (1, 8)})
def int8_experts(x, w_codes, w_scales, sizes):
    parts = zip(x.split(sizes), w_codes * w_scales, strict=True)
    return torch.cat([part @ w.T for part, w in parts])


@gemmwatch.kernel("int8", contiguous=True, dtypes="fp32")
def int8_sums(x_codes, w_codes):
    return (x_codes.double() @ w_codes.double().T).int()


@gemmwatch.kernel("affine", dtypes="fp32", bits=[4, 8], group=[32, 64], contiguous=True)
def affine(x, w_codes, w_scales, w_biases, bits, group):
    return x @ mx.dequantize(w_codes, w_scales, w_biases, group, bits).T


@gemmwatch.kernel("mxfp8", dtypes="fp32", contiguous=True)
def mxfp8(x, w_codes, w_scales):
    values = w_codes.view(torch.float8_e4m3fn).double()
    return (
        x.double() @ (values * 2 ** (w_scales.double() - 127).repeat_interleave(32, 1)).T
    ).float()


@gemmwatch.kernel("nvfp4_quantize", dtypes="bf16", contiguous=True, allow="floor_scales")
def quantize(x):
    from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize

    scales, codes = nvfp4_quantize(x)
    return scales.view(torch.uint8).reshape(*x.shape[:-1], -1), codes


PRODUCTS = [bmm, addmm, wgrad, blockwise_fp8, int8_sums, int8_experts, affine, mxfp8]


@pytest.mark.parametrize("kernel", [*PRODUCTS, quantize])
def test_a_right_kernel_passes(kernel):
    cases = gemmwatch.cases(kernel)[:150]
    assert gemmwatch.assert_correct(kernel, cases).ran == 150


@pytest.mark.parametrize("kernel", PRODUCTS)
def test_a_fault_in_wide_results_is_found_and_shrunk(kernel):
    @functools.wraps(kernel)
    def wrong(*arguments, **keywords):
        y = kernel(*arguments, **keywords)
        return y + (y.shape[-1] > 130)

    with pytest.raises(AssertionError, match=r"WRONG +\w+:m=(1of)?1,(n=131,|n=1,k=131,)"):
        gemmwatch.assert_correct(wrong)
