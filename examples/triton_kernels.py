"""Two Triton matmuls that ship with torchao, under Triton's interpreter.

pip install torch torchao triton
gemmwatch check --kernel examples/triton_kernels.py:matmul --budget 30
"""

import os

os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it on import

import torch
import triton
import triton.language as tl
from torchao.kernel import intmm_triton
from torchao.prototype.common.triton.matmul import _kernel

import gemmwatch

TILE = {"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 32, "GROUP_M": 8}


@gemmwatch.kernel("linear", dtypes=["fp16", "fp32"], device="cpu")
def matmul(x, w):
    """The one that was `triton.ops.matmul`. Its autotuner needs a GPU, so the tile is given."""
    (m, k), n = x.shape, len(w)
    y = torch.empty(m, n, dtype=x.dtype)
    tiles = triton.cdiv(m, TILE["BLOCK_M"]) * triton.cdiv(n, TILE["BLOCK_N"])
    strides = (*x.stride(), *w.T.stride(), *y.stride())
    options = {"input_precision": "ieee", "fp8_fast_accum": True, "SPLIT_K": 1, "AB_DTYPE": None}
    _kernel.fn[tiles, 1](x, w, y, m, n, k, *strides, acc_dtype=tl.float32, **options, **TILE)
    return y


@gemmwatch.kernel("int8", dtypes=["fp32"], scales="row", contiguous=True, device="cpu")
def int_scaled_matmul(x_codes, x_scales, w_codes, w_scales):
    """It is wrong where k is even but no multiple of BLOCK_K, since it then loads without masks."""
    y = torch.empty(len(x_codes), len(w_codes))
    scales = x_scales.expand(y.shape)
    intmm_triton.int_scaled_matmul_kernel(x_codes, w_codes.T, scales, y, triton.Config(TILE))
    return y * w_scales.T
