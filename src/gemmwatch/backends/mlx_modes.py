"""MLX's one mode, mx.compile. Repro scripts quote the wrapper."""

from functools import cache
from typing import Any

import mlx.core as mx

from gemmwatch.backends.device import Function, Mode, ModeSupport, Tensor
from gemmwatch.backends.kernel import need
from gemmwatch.ops.cases import Case, ModeName
from gemmwatch.records.record import CallPattern


@cache
def compiled(function: Function, pointwise: bool) -> Function:
    """One compiled function for all calls, which MLX traces again for each new shape."""

    def program(**arguments: Any) -> Tensor:
        y = function(**arguments)
        return -y * 1 if pointwise else y  # MLX generates a kernel only for two ops or more

    optimized: Function = mx.compile(program)
    return (lambda **arguments: -optimized(**arguments)) if pointwise else optimized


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
