"""The result has the type of x, as it does with affine weights and in every later release."""

import mlx.core as mx

codes, scales = mx.zeros((1, 4), mx.uint32), mx.zeros((1, 1), mx.uint8)
x = mx.ones((1, 32), mx.float16)
y = mx.quantized_matmul(x, codes, scales, group_size=32, bits=4, mode="mxfp4")
assert y.dtype == mx.float16, y.dtype
