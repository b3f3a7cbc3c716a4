"""No rows meet MLX's documented conditions: two axes, the last a multiple of the group size."""

import mlx.core as mx

codes, scales = mx.quantize(mx.zeros((0, 32)), group_size=32, bits=4, mode="mxfp4")
mx.eval(codes, scales)
assert (codes.shape, scales.shape) == ((0, 4), (0, 1)), (codes.shape, scales.shape)
