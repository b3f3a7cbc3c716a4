"""How the hooks read torch's tensors."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from mmap import mmap
from typing import Any

import torch

from ..backends.torch_state import lossy_settings
from .library import ALIGNMENT, Library, Opaque, Tensor

_NODES_TO_A_WEIGHT = 4  # a transpose, a cast and a view may lie between a product and its leaf

_plain_types = {torch.Tensor, torch.nn.Parameter}


def _other(value: Any) -> Hashable:
    """The signature of what is not known to be a plain tensor."""
    if isinstance(value, list):
        return TORCH.signature(value)
    if isinstance(value, torch.Tensor):
        if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise Opaque  # it hands the work to plain tensors, or is a compiler's stand-in
        _plain_types.add(type(value))
        return TORCH.signature([value])
    if isinstance(value, (torch.SymInt, torch.SymFloat)):
        raise Opaque
    return value  # type: ignore[no-any-return]


def _source(weight: Tensor) -> Tensor:
    """The parameter that autocast made this from, where autograd knows it."""
    node = weight.grad_fn
    if node is not None and node.name() == "ToCopyBackward0":
        return getattr(node.next_functions[0][0], "variable", weight)
    return weight


def _stepped(tensor: Tensor, step: str, value: Any) -> Tensor:
    if step == "slice":
        return tensor[tuple([slice(*bounds) for bounds in value])]
    if step == "take":
        return tensor[value]
    return tensor.mT if step == "swap" else getattr(tensor, step)(value)


class Torch(Library):
    name = "torch"
    tensor = torch.Tensor
    module = torch.nn.Module

    def signature(self, arguments: Iterable[Any]) -> Hashable:
        try:
            return tuple(
                [
                    (it.shape, it.stride(), it.dtype, it.device, it.data_ptr() % ALIGNMENT)
                    if type(it) in _plain_types
                    else _other(it)
                    for it in arguments
                ]
            )
        except RuntimeError:  # a tensor has no strides or no memory
            tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
            if any(each.is_nested or each.layout is not torch.strided for each in tensors):
                raise Opaque("products of sparse, nested or oneDNN tensors") from None
            raise Opaque from None  # torch.func's wrappers, which give way to plain tensors

    def describe(self, tensor: Tensor) -> tuple[str, Sequence[int], Sequence[int], int]:
        if tensor.is_meta:
            raise Opaque
        dtype = str(tensor.dtype).removeprefix("torch.")
        return dtype, tuple(tensor.shape), tensor.stride(), tensor.data_ptr() % ALIGNMENT

    def device(self, given: dict[str, Any]) -> str:
        return f"torch_{given['x'].device.type}"

    def facts(self, given: dict[str, Any]) -> dict[str, Any]:
        device = given["x"].device
        found = {"settings": lossy_settings(device.type), "flushes": sys.float_info.min / 2 == 0}
        if device.type == "cuda":
            properties = torch.cuda.get_device_properties(device)
            found["architecture"] = properties.gcnArchName if torch.version.hip else ""
            found["capability"] = 0 if torch.version.hip else properties.major
        elif device.type == "cpu" and "group" in given:
            found["int4_layout"] = _int4_layout()
        return found

    def address(self, weight: Tensor) -> int:
        return _source(weight).data_ptr()  # type: ignore[no-any-return]

    def owner(self, weight: Tensor) -> object:
        return _source(weight).untyped_storage()

    def is_parameter(self, tensor: Tensor) -> bool:
        return any(isinstance(it, torch.nn.Parameter) for it in (_source(tensor), tensor._base))

    def in_backward(self) -> bool:
        return torch._C._current_autograd_node() is not None

    def trained_weights(self) -> list[Tensor]:
        nodes = [torch._C._current_autograd_node()]
        for _ in range(_NODES_TO_A_WEIGHT):
            nodes = [after for node in nodes if node for after, _ in node.next_functions if after]
            if leaves := [node.variable for node in nodes if hasattr(node, "variable")]:
                return leaves
        return []

    def before_call(self, given: dict[str, Any]) -> dict[str, Any]:
        _require_eager(given["x"])
        written = given.get("out", given.get("b") if given.get("in_place") else None)
        if written is None:
            return given
        with torch._C._DisableTorchDispatch():
            copies = {
                name: value.detach().clone()
                for name, value in given.items()
                if name in ("x", "w", "b") and _overlap(value, written)
            }
        return {**given, **copies}

    def versions(self, given: dict[str, Any]) -> object:
        return [it._version for it in (given["x"], given["w"]) if not it.is_inference()]

    def wait(self, result: Tensor) -> None:
        if result.is_cuda:
            torch.cuda.current_stream(result.device).synchronize()
        elif result.is_mps:
            torch.mps.synchronize()

    def copy(self, parts: list[tuple[Tensor, list[Any], int]], window: mmap) -> None:
        # Dispatch modes must not see this: selective checkpointing counts the ops that it sees.
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            for tensor, steps, offset in parts:
                part = tensor.detach()
                if part.element_size() == 1:  # few ops take the 8-bit floats
                    part = part.view(torch.uint8)
                for step in steps:
                    part = _stepped(part, *step)
                there = torch.frombuffer(
                    window, dtype=part.dtype, count=part.numel(), offset=offset
                )
                there.view(part.shape).copy_(part)

    def values(self, indices: Tensor) -> list[int]:
        _require_eager(indices)
        with torch._C._DisableTorchDispatch():
            return list(indices.reshape(-1).tolist())

    def layers(self, module: Any) -> Iterable[tuple[str, Any, Iterable[Tensor]]]:
        for name, layer in module.named_modules():
            held = (*layer.parameters(recurse=False), *layer.buffers(recurse=False))
            readable = (it for it in held if type(it) in _plain_types)
            yield name, layer, [it for it in readable if it.layout is torch.strided]

    def save(self, tensors: dict[str, Tensor], path: str) -> dict[str, str]:
        """Each with its strides and its alignment, but without the rest of its storage."""
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            torch.save({name: _alone(each) for name, each in tensors.items()}, f"{path}.pt")
        imports, device = "import torch\n", tensors["y"].device.type
        if precision := lossy_settings(device).get("fp32_precision"):
            level = "medium" if precision == "bf16" else "high"
            imports += f"\ntorch.set_float32_matmul_precision({level!r})"
        load = f"torch.load(Path(__file__).with_suffix('.pt'), {device!r}, weights_only=True)"
        return {"imports": imports.strip(), "load": load}

    def spell(self, op: str, given: dict[str, str], names: Sequence[str]) -> str:
        if output := given.get("output"):
            gradients = "t['x'], t['dy'], t['w'], (True, True, False)"
            return f"torch.ops.aten.{op}({gradients})[{('dx', 'dw').index(output[1:-1])}]"
        if op == "F.linear":
            return f"torch.nn.functional.linear({', '.join(given.values())})"
        packet = getattr(torch.ops.aten, f"{op}_" if "in_place" in given else op)
        overloads = (getattr(packet, name)._schema for name in packet.overloads())
        schema = next(each for each in overloads if len(each.arguments) == len(names))
        arguments = []
        for name, parameter in zip(names, schema.arguments):  # noqa: B905
            text = given.get(name, None if parameter.has_default_value() else "None")
            if text and "dtype" in name and text != "None":
                text = f"torch.{text[1:-1]}"
            elif text and "List[Tensor]" in str(parameter.type):
                text = f"[{', '.join(it for key, it in given.items() if key.startswith(name))}]"
            arguments += [f"{parameter.name}={text}"] if text else []
        return f"torch.ops.aten.{schema.name.partition('::')[2]}({', '.join(arguments)})"


@cache
def _int4_layout() -> tuple[int, bool]:
    """The rows of a band and their order, which depend on the CPU. See `auditing.quantized`."""
    with torch._C._DisableTorchDispatch():
        codes = torch.zeros(256, 32, dtype=torch.int32, device="cpu")
        codes[0, 1], codes[1, 0] = 1, 2
        octets = torch._convert_weight_to_int4pack_for_cpu(codes, 1).reshape(-1).tolist()
    return 2 * octets.index(1), octets[1] == 2


def _require_eager(tensor: Tensor) -> None:
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise Opaque("CUDA graphs")


def _span(tensor: Tensor) -> int:
    """The elements from its first to its last."""
    steps = zip(tensor.shape, tensor.stride())  # noqa: B905
    return int(tensor.numel() and 1 + sum((size - 1) * stride for size, stride in steps))


def _overlap(first: Tensor, second: Tensor) -> bool:
    ends = [it.data_ptr() + _span(it) * it.element_size() for it in (first, second)]
    return bool(max(first.data_ptr(), second.data_ptr()) < min(ends))


def _alone(tensor: Tensor) -> Tensor:
    offset = tensor.data_ptr() % ALIGNMENT // tensor.element_size()
    memory = tensor.detach().as_strided((_span(tensor),), (1,))
    padded = torch.empty(offset + len(memory), dtype=tensor.dtype, device=tensor.device)
    padded[:offset], padded[offset:] = memory[:1], memory
    return padded.as_strided(tensor.shape, tensor.stride(), offset)


TORCH = Torch()
