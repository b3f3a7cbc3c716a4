"""How the hooks read MLX's arrays."""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Hashable, Iterable, Sequence
from mmap import mmap
from typing import Any

import mlx.core as mx

from .library import Library, Opaque, Tensor

COMPILED = "products inside mx.compile or mx.vmap"


class _Thread(threading.local):
    tracing = 0
    """The depth of the transformations that may call a function on stand-ins."""
    differentiating = 0
    transposed: tuple[Any, Any] | None = None
    """Weak references to the last transpose that was taken, and to its source."""


thread = _Thread()


def remember_transpose(result: Tensor, source: Tensor) -> Tensor:
    """A layer transposes its weight anew at each call, and a lazy array does not say so."""
    thread.transposed = weakref.ref(result), weakref.ref(source)
    return result


def _source(array: Tensor) -> Tensor:
    pair = thread.transposed
    source = pair[1]() if pair and pair[0]() is array else None
    return array if source is None else source


def _evaluate(arrays: object) -> None:
    try:
        mx.eval(arrays)
    except ValueError:
        if thread.tracing:
            raise Opaque(COMPILED) from None
        raise


def _stepped(array: Tensor, step: str, value: Any) -> Tensor:
    if step == "slice":
        return array[tuple([slice(*bounds) for bounds in value])]
    if step == "take":
        return array[mx.array(value)]
    if step == "swap":
        return mx.swapaxes(array, -1, -2)
    return mx.reshape(array, value) if step == "reshape" else mx.broadcast_to(array, value)


class Mlx(Library):
    name = "mlx"
    tensor = mx.array

    @property
    def module(self) -> type:  # type: ignore[override]
        import mlx.nn

        return mlx.nn.Module  # type: ignore[no-any-return]

    def signature(self, arguments: Iterable[Any]) -> Hashable:
        if thread.tracing:  # only evaluation tells whether compiling is turned off
            _evaluate([each for each in arguments if isinstance(each, mx.array)])
        return tuple(
            [
                (it.shape, it.dtype, _source(it) is it)
                if isinstance(it, mx.array)
                else it
                if isinstance(it, (int, float, str))
                else repr(it)
                for it in arguments
            ]
        )

    def describe(self, tensor: Tensor) -> tuple[str, Sequence[int], Sequence[int], int]:
        _evaluate(tensor)
        strides = tuple(step // tensor.itemsize for step in memoryview(tensor).strides or ())
        return str(tensor.dtype).rpartition(".")[2], tuple(tensor.shape), strides, 0

    def device(self, given: dict[str, Any]) -> str:
        stream = given.get("stream", mx.default_device())
        device = getattr(stream, "device", stream)
        if getattr(device, "type", device) == mx.cpu:
            return "mlx_cpu"
        return "mlx_metal" if mx.metal.is_available() else "mlx_cuda"

    def facts(self, given: dict[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {"version": [*map(int, re.findall(r"\d+", mx.__version__)[:3])]}
        if self.device(given) == "mlx_metal":
            info = getattr(mx, "device_info", None) or mx.metal.device_info  # the first from 0.30.4
            found["architecture"] = info().get("architecture", "")
        return found

    def address(self, weight: Tensor) -> int:
        return id(_source(weight))

    def owner(self, weight: Tensor) -> object:
        return _source(weight)

    def wait(self, result: Tensor) -> None:
        _evaluate(result)

    def copy(self, parts: list[tuple[Tensor, list[Any], int]], window: mmap) -> None:
        flat = []
        for part, steps, _ in parts:
            for step in steps:
                part = _stepped(part, *step)
            flat.append(mx.contiguous(part).reshape(-1).view(mx.uint8))
        mx.eval(flat)
        for octets, (_, _, offset) in zip(flat, parts):  # noqa: B905
            window[offset : offset + octets.size] = memoryview(octets)

    def values(self, indices: Tensor) -> list[int]:
        return list(indices.reshape(-1).tolist())

    def layers(self, module: Any) -> Iterable[tuple[str, Any, Iterable[Tensor]]]:
        for name, layer in module.named_modules():
            yield name, layer, [each for each in layer.values() if isinstance(each, mx.array)]

    def save(self, tensors: dict[str, Tensor], path: str) -> dict[str, str]:
        """The file holds no strides, so a transpose is saved as its source."""
        swapped = [name for name, each in tensors.items() if self._is_transposed(each)]
        saved = {
            name: it.swapaxes(-1, -2) if name in swapped else it for name, it in tensors.items()
        }
        mx.save_safetensors(f"{path}.safetensors", {it: mx.contiguous(saved[it]) for it in saved})
        load = "mx.load(str(Path(__file__).with_suffix('.safetensors')))"
        load += "".join(f"\nt[{name!r}] = t[{name!r}].swapaxes(-1, -2)" for name in swapped)
        return {"imports": "import mlx.core as mx", "load": load}

    def _is_transposed(self, array: Tensor) -> bool:
        strides = self.describe(array)[2]
        return len(strides) > 1 and 0 < strides[-2] < strides[-1]

    def spell(self, op: str, given: dict[str, str], names: Sequence[str]) -> str:
        output, operands = given.get("output"), names[: names.index("w") + 1]
        leaf = output and output[2]
        arguments = ["leaf" if name == leaf else given[name] for name in operands]
        others = (name for name in given if name not in (*operands, "output", "dy", "stream"))
        call = f"mx.{op}({', '.join([*arguments, *(f'{it}={given[it]}' for it in others)])})"
        return f"mx.vjp(lambda leaf: {call}, [t[{leaf!r}]], [t['dy']])[1][0]" if leaf else call


MLX = Mlx()
