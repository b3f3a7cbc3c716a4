"""With beta = 0 the addend is not read, whether or not there is anything to sum."""

import mlx.core as mx

c = mx.full((2, 3), float("nan"))
for k in (1, 0):
    got = mx.addmm(c, mx.zeros((2, k)), mx.zeros((k, 3)), beta=0.0).tolist()
    assert got == [[0, 0, 0]] * 2, f"k = {k}: got {got}, wanted zeros"
