"""Two tokens with two experts each, in sorted order: each expert's gradient is its token."""

import mlx.core as mx

x, w, ids = (
    mx.array([1.0, 10.0]).reshape(2, 1, 1, 1),
    mx.ones((4, 1, 1)),
    mx.arange(4).reshape(2, 2),
)
gradient = mx.grad(lambda w: mx.gather_mm(x, w, rhs_indices=ids, sorted_indices=True).sum())
got = gradient(w).flatten().tolist()
assert got == [1, 1, 10, 10], f"got {got}, wanted [1, 1, 10, 10]"
