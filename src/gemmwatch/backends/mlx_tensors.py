"""How a repro script handles MLX's arrays. It quotes these functions."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from gemmwatch.backends.device import Function, Launch, Tensor, Tensors
from gemmwatch.oracle.formats import Array


def tensor(array: Array, dtype: str) -> Tensor:
    return evaluated(mx.array(array).astype(getattr(mx, dtype)))


def host(tensor: Tensor) -> Any:
    wide = tensor.astype(mx.float32) if tensor.dtype == mx.bfloat16 else tensor
    return np.array(evaluated(wide)).astype(np.float64)


def evaluated(tree: Any) -> Any:
    mx.eval(tree)
    return tree


def strided(memory: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    # Some versions do not take an empty array from NumPy for contiguous.
    return evaluated(
        mx.as_strided(memory if memory.size else mx.zeros(1, memory.dtype), shape, strides, offset)
    )


def assign(memory: Tensor, values: Tensor) -> None:
    """Through the buffer, since MLX has no in-place update that its views would see."""
    old, new = (np.array(each.reshape(-1).view(mx.uint8), copy=False) for each in (memory, values))
    old[...] = new


def backward(
    kernel: Function,
    arguments: Tensors,
    names: Sequence[str],
    dy: Tensor,
    finish: Function = evaluated,
) -> tuple[Tensor, Launch]:
    # The y inside is lazy, and no gradient needs it, so this runs no forward kernel.
    def layer(*values: Tensor) -> Tensor:
        return kernel(**{**arguments, **dict(zip(names, values, strict=True))})

    own = getattr(kernel, "gradients", None)  # of a compiled kernel; mx.vjp would not compile it
    return finish(kernel(**arguments)), lambda: finish(
        own(arguments, names, dy)
        if own
        else [*mx.vjp(layer, [*map(arguments.get, names)], [dy])[1]]
    )
