"""MLX's one mode, mx.compile. Repro scripts quote the wrapper."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import mlx.core as mx

from gemmwatch.backends.device import Function, Mode, ModeSupport, Tensor, Tensors
from gemmwatch.backends.kernel import need
from gemmwatch.backends.mlx_tensors import backward
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import ModeName
from gemmwatch.records.record import CallPattern


@cache
def compiled(function: Function, pointwise: bool) -> Function:
    """One compiled function for all calls, which MLX traces again for each new shape."""

    def program(**arguments: Any) -> Tensor:
        y = function(**arguments)
        return -y * 1 if pointwise else y  # MLX generates a kernel only for two ops or more

    def vjp(arguments: Tensors, names: Sequence[str], dy: Tensor) -> Any:
        return backward(program, arguments, names, dy, finish=lambda lazy: lazy)[1]()

    forward, compiled_vjp = mx.compile(program), mx.compile(vjp)

    def call(**arguments: Any) -> Tensor:
        return -forward(**arguments) if pointwise else forward(**arguments)

    def gradients(arguments: Tensors, names: Sequence[str], dy: Tensor) -> Any:
        return compiled_vjp(arguments, names, -dy if pointwise else dy)

    vars(call)["gradients"] = gradients
    return call


def _require_compiler(case: Case) -> None:
    """Where MLX does not compile, it silently calls the function each time."""
    traces: list[None] = []

    def program(x: Tensor) -> Tensor:
        traces.append(None)
        return -x

    twice = mx.compile(program)
    twice(twice(mx.ones(2)))
    need(len(traces) == 1, "mx.compile is turned off, or this build has none for its device")


MODES = {
    ModeName.COMPILE: ModeSupport(
        lambda case, way: Mode(compiled, {"pointwise": way is CallPattern.FUSED}),
        _require_compiler,
        forget=compiled.cache_clear,
    )
}
