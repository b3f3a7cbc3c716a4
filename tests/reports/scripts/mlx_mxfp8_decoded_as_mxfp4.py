"""32 ones sum to 32."""

import mlx.core as mx

codes = mx.full((1, 8), 0x38383838, mx.uint32)  # 1 in E4M3, but -0 and 1.5 in E2M1
scales = mx.full((1, 1), 127, mx.uint8)  # 1 in E8M0
got = mx.quantized_matmul(mx.ones((1, 32)), codes, scales, mode="mxfp8").item()
assert got == 32, f"got {got}, wanted 32"
