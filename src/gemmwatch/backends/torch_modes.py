"""torch's modes: torch.compile, CUDA graphs and autocast. Repro scripts quote the wrappers."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from gemmwatch.backends.device import Device, Function, Mode, ModeSupport, Tensor
from gemmwatch.backends.kernel import need
from gemmwatch.errors import Unsupported, summary
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import ModeName
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import CallPattern

_PRESETS = {ModeName.COMPILE: "default", ModeName.AUTOTUNE: "max-autotune-no-cudagraphs"}
_NOT_COMPILED = {
    "Expected inputs of BF16 type": "torch.compile traces grouped_mm only in bf16",
}


def compiled(function: Function, preset: str, dynamic: bool, pointwise: bool) -> Function:
    import torch._dynamo.config
    import torch._functorch.config
    import torch._inductor.config

    torch._dynamo.config.cache_size_limit = 64  # compiled versions of one function
    torch._functorch.config.donated_buffer = False  # the backward pass may be repeated
    torch._inductor.config.fx_graph_cache = False  # a graph from another day would hide a patch

    def program(arguments: dict[str, Any]) -> tuple[Tensor, bool]:
        y = function(**arguments)
        return -y if pointwise else y, torch.compiler.is_compiling()

    optimized = torch.compile(program, fullgraph=True, mode=preset, dynamic=dynamic)

    def call(**arguments: Any) -> Tensor:
        y, was_compiled = optimized(arguments)
        if not was_compiled:
            raise Unsupported("torch.compile ran the function without compiling it")
        return -y if pointwise else y

    return call


def graphed(function: Function) -> Function:
    """Captured at the first call on an operand's memory, and replayed on what it holds later."""
    from torch.utils._pytree import tree_flatten, tree_unflatten

    graphs = vars(graphed).setdefault("graphs", {})

    def call(**arguments: Any) -> Tensor:
        leaves, tree = tree_flatten(arguments)
        places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        tensors = [leaves[at] for at in places]
        weights = [
            w for leaf in leaves if isinstance(leaf, torch.nn.Module) for w in leaf.parameters()
        ]

        def run(*inputs: Tensor) -> Tensor:
            given = dict(enumerate(leaves)) | dict(zip(places, inputs, strict=False))
            return function(**tree_unflatten(list(given.values()), tree))

        forms = ((each.shape, each.requires_grad) for each in tensors + weights)
        key = tensors[0].data_ptr(), torch.is_grad_enabled(), *forms
        if key not in graphs:
            for old in list(graphs)[:-7]:  # each holds on to its operands
                del graphs[old]
            aliases = [t.detach().requires_grad_(t.requires_grad) for t in tensors]
            graphs[key] = torch.cuda.make_graphed_callables(run, (*aliases, *weights))
        return graphs[key](*tensors, *weights)

    return call


def under_autocast(function: Function, device: str, narrow: str, dtype: str) -> Function:
    """The operands are handed over in fp32, as master weights are, and autocast narrows them."""

    def widened(value: Any) -> Any:
        return value.float() if getattr(value, "dtype", None) == getattr(torch, dtype) else value

    def call(**arguments: Any) -> Tensor:
        with torch.autocast(device, getattr(torch, narrow)):
            y = function(**{name: widened(value) for name, value in arguments.items()})
        if y.dtype == torch.float32:
            raise Unsupported("autocast leaves this op in fp32")
        return y.to(getattr(torch, dtype))

    return call


def within_autocast(function: Function, device: str, narrow: str) -> Function:
    """For quantised operands, which autocast must leave as they are."""
    wrapped: Function = torch.autocast(device, getattr(torch, narrow))(function)
    return wrapped


def modes(device: Device) -> dict[ModeName, ModeSupport]:
    compiler = ModeSupport(
        _compiled_mode,
        partial(_require_compiler, device.type),
        refusal=_compiler_refusal,
        forget=lambda: torch.compiler.reset(),
    )
    return {
        **dict.fromkeys(_PRESETS, compiler),
        ModeName.GRAPH: ModeSupport(
            lambda case, way: Mode(graphed, {}),
            partial(_require_graphs, device),
        ),
        ModeName.AUTOCAST: ModeSupport(
            partial(_autocast_mode, device.type),
            partial(_require_autocast, device.type),
            contract=partial(_autocast_contract, device),
        ),
    }


def _compiled_mode(case: Case, way: CallPattern) -> Mode:
    variant = {"dynamic": way is CallPattern.RESHAPED, "pointwise": way is CallPattern.FUSED}
    return Mode(compiled, {"preset": _PRESETS[case.mode], **variant})


def _require_compiler(device: str, case: Case) -> None:
    need(torch.__version__ >= (2, 5), "torch.compile is run from torch 2.5")
    need(device != "mps" or torch.__version__ >= (2, 7), "torch compiles for MPS from 2.7")
    failure = _compiler_failure(device)
    need(not failure, f"torch.compile does not work here ({failure})")


@cache
def _compiler_failure(device: str) -> str:
    """Compile a function without a product, so that a missing toolchain is blamed on no kernel."""
    try:
        compiled(lambda x: x + 1, "default", False, False)(x=torch.ones(2, device=device))
    except Exception as error:  # a missing compiler, header or Triton each has its own type
        return summary(error)
    return ""


def _compiler_refusal(error: Exception) -> str:
    from torch._dynamo.exc import Unsupported as GraphBreak

    if isinstance(error, GraphBreak):
        return f"torch.compile cannot take the kernel as one graph ({summary(error)})"
    return next((meaning for text, meaning in _NOT_COMPILED.items() if text in str(error)), "")


def _require_graphs(device: Any, case: Case) -> None:
    need(device.type == "cuda", "torch captures graphs only on CUDA and ROCm")
    need(torch.__version__ >= (2, 5), "graphs are captured from torch 2.5")
    need(case.flops, "an empty product launches nothing that a graph could hold")
    if case.grouped and device.package == "torch":
        # A failed capture would ruin the process.
        fused = device.capability in (9, 10) and case.dtype is Dtype.BF16
        need(fused, "grouped_mm reads its offsets on the host here, which a graph cannot hold")


def _narrow(case: Case) -> Dtype:
    """An fp32 case is narrowed to the half format that has fp32's range."""
    return Dtype.BF16 if case.dtype is Dtype.FP32 else case.dtype


def _autocast_mode(device: str, case: Case, way: CallPattern) -> Mode:
    scope = {"device": device, "narrow": _narrow(case).info.name}
    if case.quantized:
        return Mode(within_autocast, scope)
    return Mode(under_autocast, scope | {"dtype": case.dtype.info.name})


def _require_autocast(device: str, case: Case) -> None:
    need(torch.__version__ >= (2, 5), "autocast is run from torch 2.5")
    with torch.autocast(device, getattr(torch, _narrow(case).info.name)):
        need(torch.is_autocast_enabled(device), f"this device has no autocast to {_narrow(case)}")


def _autocast_contract(device: Device, case: Case, usual: Contract) -> Contract:
    """In an fp32 case, operands and result are rounded to bf16.

    The allowance for 8-bit operands is that of two truncations. Rounding them to nearest takes
    half of it, which leaves room for the result. Partial sums in bf16 take one bit more.
    """
    if case.dtype is not Dtype.FP32:
        return usual
    half = device.contract(Dtype.BF16)
    bits = Dtype.BF16.info.precision - bool(half.partials)
    return replace(usual, operand_bits=bits, flushes=half.flushes, truncates=half.truncates)
