"""Compute MLX's half-precision NVFP4 products in fp32.

Its CPU kernels sum in the format of x from 0.30.3 to 0.32.4. Import this file once, before the
model runs.
"""

import mlx.core as mx


def _in_fp32(product):
    def patched(x, *arguments, **options):
        if options.get("mode") != "nvfp4" or x.dtype not in (mx.bfloat16, mx.float16):
            return product(x, *arguments, **options)
        return product(x.astype(mx.float32), *arguments, **options).astype(x.dtype)

    return patched


for _name in ("quantized_matmul", "gather_qmm", "qqmm", "gather_qqmm"):
    if hasattr(mx, _name):  # the last two came later
        setattr(mx, _name, _in_fp32(getattr(mx, _name)))
