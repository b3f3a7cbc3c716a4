"""MLX's `matmul` and `addmm`, which take batches of any rank and broadcast them."""

import mlx.core as mx

from gemmwatch.backends import mlx_limits as limits
from gemmwatch.backends.device import Tensor
from gemmwatch.backends.kernel import Kernel


def product(x: Tensor, w: Tensor) -> Tensor:
    return mx.matmul(x, w)


def addmm(x: Tensor, w: Tensor, b: Tensor, alpha: float, beta: float) -> Tensor:
    return mx.addmm(b, x, w, alpha=alpha, beta=beta)


def kernels() -> list[Kernel]:
    return [
        Kernel(
            addmm,
            lambda case: case.op == "matmul" and case.adds,
            refusals=limits.refusals,
            takes=("n=vector",),
        ),
        Kernel(product, lambda case: case.op == "matmul", takes=("n=vector",)),
    ]
