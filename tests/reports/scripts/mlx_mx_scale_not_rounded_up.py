"""For an amax of 8.25, both the OCP's rule and rounding up give a scale of 2. With 1 it clips."""

import mlx.core as mx

x = mx.full((1, 32), 8.25)
codes, scales = mx.quantize(x, group_size=32, bits=4, mode="mxfp4")
assert scales.item() == 128, f"the scale is 2^{scales.item() - 127}, wanted 2^1"
