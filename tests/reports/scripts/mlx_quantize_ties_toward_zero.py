"""Each midpoint between two E2M1 values goes to the even code. The 6 makes the scale exactly 1."""

import mlx.core as mx

x = mx.array([[0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6] * 4])
word = mx.quantize(x, group_size=32, bits=4, mode="mxfp4")[0][0, 0].item()
got, wanted = [word >> shift & 15 for shift in range(0, 32, 4)], [0, 2, 2, 4, 4, 6, 6, 7]
assert got == wanted, f"got codes {got}, wanted {wanted}"
