"""No rows in, no rows out."""

import mlx.core as mx

codes, scales = mx.zeros((8, 8), mx.uint32), mx.ones((8, 1))
y = mx.quantized_matmul(mx.zeros((0, 64)), codes, scales, scales)
mx.eval(y)
assert y.shape == (0, 8), y.shape
