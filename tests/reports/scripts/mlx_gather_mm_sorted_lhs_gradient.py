"""sorted_indices is only a hint, so it must not change a gradient."""

import mlx.core as mx

a, b, picks = mx.array([1.0, 10.0]).reshape(2, 1, 1), mx.ones((3, 1, 1)), mx.array([0, 0, 1])
gradient = mx.grad(lambda b: mx.gather_mm(a, b, lhs_indices=picks, sorted_indices=True).sum())
got = gradient(b).flatten().tolist()
assert got == [1, 1, 10], f"got {got}, wanted [1, 1, 10]"
