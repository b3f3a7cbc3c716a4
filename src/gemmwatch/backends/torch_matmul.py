"""torch's `mm` and its kin. A case goes to the entry point that takes exactly its shapes."""

from typing import Any

import torch

from gemmwatch.backends.device import Tensor
from gemmwatch.backends.kernel import Kernel, need
from gemmwatch.ops.cases import Case

_PLAIN = {(1, 1): "dot", (2, 1): "mv", (2, 2): "mm", (3, 3): "bmm"}
_ADDING = {"mv": "addmv", "mm": "addmm", "bmm": "baddbmm"}
_TAKE_OUT_DTYPE = ("mm", "bmm", "addmm", "baddbmm")


def product(x: Tensor, w: Tensor, entry: str, options: dict[str, Any], b: Tensor = None) -> Tensor:
    operands = (x, w) if b is None else (b, x, w)
    return getattr(torch, entry)(*operands, **options)


def product_with_options(
    x: Tensor,
    w: Tensor,
    entry: str,
    options: dict[str, Any],
    b: Tensor = None,
    out: Tensor = None,
    out_dtype: str = "",
    inplace: bool = False,
) -> Tensor:
    if out_dtype:
        options = options | {"out_dtype": getattr(torch, out_dtype)}
    if out is None:
        return product(x, w, entry, options, b)
    product(x, w, entry, options | {"out": out}, out.copy_(b) if inplace else b)
    return out


def entry_of(case: Case) -> str:
    """The name of the function in `torch`; empty if there is none."""
    x, w = case.shape("x"), case.shape("w")
    plain = _PLAIN.get((len(x), len(w)), "matmul") if x[:-2] == w[:-2] else "matmul"
    if case.reduce:
        return "addbmm" if plain == "bmm" else ""
    return _ADDING.get(plain, "") if case.adds else plain


def kernels() -> list[Kernel]:
    common: dict[str, Any] = {
        "require": _require,
        "constants": _constants,
        "takes": ("n=vector", "reduce", "out", "out_dtype", "inplace"),
    }
    return [
        Kernel(
            product_with_options,
            lambda case: bool(case.out or case.out_dtype),
            refusals=_refusals,
            **common,
        ),
        Kernel(product, lambda case: case.op == "matmul", **common),
    ]


def _require(case: Case) -> None:
    entry = entry_of(case)
    need(entry, "torch adds only to the product of a matrix, or of two batches of one axis")
    if case.out_dtype:
        need(entry in _TAKE_OUT_DTYPE, f"torch.{entry} takes no out_dtype")
        need(torch.__version__ >= (2, 8), "torch has out_dtype from 2.8")


def _refusals(case: Case) -> dict[str, str]:
    """The dispatcher's words on a CPU, and those of MPS."""
    if not case.out_dtype:
        return {}
    op = f"aten::{entry_of(case)}.dtype"
    texts = f"Could not run '{op}", f"The operator '{op}"
    return dict.fromkeys(texts, "this torch has no out_dtype on this device")


def _constants(case: Case) -> dict[str, Any]:
    options = {"alpha": case.alpha, "beta": case.addend_scale} if case.adds else {}
    found: dict[str, Any] = {"entry": entry_of(case), "options": options}
    if case.out_dtype:
        found["out_dtype"] = case.result.name
    return found | ({"inplace": True} if case.inplace else {})
