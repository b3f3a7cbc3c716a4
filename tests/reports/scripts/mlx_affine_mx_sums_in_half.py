"""A sum of 16,384 ones, which bf16 holds exactly, though its partial sums need more bits."""

import mlx.core as mx

k = 16384
x, codes = mx.ones((1, k), mx.bfloat16), mx.full((1, k // 8), 0x22222222, mx.uint32)
halves = mx.full((1, k // 32), 0.5, mx.bfloat16)
ones = mx.full((1, k // 32), 127, mx.uint8)  # in E8M0; E2M1 code 2 is 1 too
affine = mx.quantized_matmul(x, codes, halves, 0 * halves, group_size=32, bits=4).item()
mxfp4 = mx.quantized_matmul(x, codes, ones, group_size=32, bits=4, mode="mxfp4").item()
assert affine == mxfp4 == k, f"affine gives {affine} and mxfp4 {mxfp4}, wanted {k}"
