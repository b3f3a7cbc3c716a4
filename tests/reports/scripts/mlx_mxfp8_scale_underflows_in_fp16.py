"""The same values have the same scale in fp16 as in fp32. Here amax / 448 is subnormal in fp16."""

import mlx.core as mx

x = mx.full((1, 32), 456 * 2.0**-20, mx.float16)  # 2% above the largest code under 2^-20
half, single = (mx.quantize(each, mode="mxfp8")[1].item() for each in (x, x.astype(mx.float32)))
assert half == single, f"the scale is 2^{half - 127} in fp16, but 2^{single - 127} in fp32"
