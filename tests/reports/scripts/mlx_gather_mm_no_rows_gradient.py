"""With no rows, the gradient of the rows is empty, as it is with sorted_indices."""

import mlx.core as mx

w, ids = mx.ones((2, 8, 8)), mx.zeros(0, mx.uint32)
gradient = mx.grad(lambda x: mx.gather_mm(x, w, rhs_indices=ids).sum())
assert gradient(mx.zeros((0, 1, 8))).shape == (0, 1, 8)
