"""2^-121 is a normal fp32 value, and MXFP8 holds it exactly: 64 under the smallest scale."""

import mlx.core as mx

codes, scales = mx.quantize(mx.full((1, 32), 2.0**-121), mode="mxfp8")
assert scales.item() == 0, f"the scale is 2^{scales.item() - 127}, wanted 2^-127"
