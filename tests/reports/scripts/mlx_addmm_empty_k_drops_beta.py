"""With nothing to sum, addmm gives beta times its addend."""

import mlx.core as mx

got = mx.addmm(mx.ones((1, 2)), mx.zeros((1, 0)), mx.zeros((0, 2)), beta=3.0).tolist()
assert got == [[3, 3]], f"got {got}, wanted [[3, 3]]"
