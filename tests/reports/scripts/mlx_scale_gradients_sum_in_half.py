"""The gradient of a bias is here the sum of x over its group: 128 + 64 * 2^-4, exactly 132."""

import mlx.core as mx

x = mx.array([[128.0] + [2.0**-4] * 64 + [0.0] * 63], mx.bfloat16)
codes, scales = mx.zeros((1, 16), mx.uint32), mx.ones((1, 1), mx.bfloat16)
layer = mx.grad(lambda b: mx.quantized_matmul(x, codes, scales, b, group_size=128, bits=4).sum())
got = layer(scales).item()
assert got == 132, f"got {got}, wanted 132"
