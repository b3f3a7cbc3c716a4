"""torch's kernels. Entry points are looked up at each call, so that patches apply."""

from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F

from gemmwatch.backends import torch_matmul, torch_nvfp4, torch_quantized
from gemmwatch.backends.device import Tensor
from gemmwatch.backends.kernel import Kernel, need
from gemmwatch.backends.torch_device import TorchDevice
from gemmwatch.backends.torch_limits import MOST_GROUPS
from gemmwatch.backends.torch_nvfp4 import GlobalScale, decode
from gemmwatch.backends.torch_parallel import parallel_linear
from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import Layout, view_of
from gemmwatch.ops.options import Entry, Form, Recipe
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype

_ALIGNMENT = 16  # bytes, for the strides of a grouped operand
_MISALIGNED = ("should be multiple of 16 bytes", "Invalid strides/sizes", "aligned to 16 bytes")


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return torch.mm(a, b)


def linear(x: Tensor, w: Tensor, b: Tensor | None = None) -> Tensor:
    return F.linear(x, w, b)


def grouped_mm(x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    entry = getattr(F, "grouped_mm", None) or torch._grouped_mm
    return entry(x, w.transpose(-2, -1), offs=ends)


def grouped_wgrad(x: Tensor, dy: Tensor, ends: Tensor) -> Tensor:
    entry = getattr(F, "grouped_mm", None) or torch._grouped_mm
    return entry(dy.t(), x, offs=ends)


def grouped_by_columns(x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    entry = getattr(F, "grouped_mm", None) or torch._grouped_mm
    return entry(w, x.t(), offs=ends).t()


def grouped_batch(x: Tensor, w: Tensor) -> Tensor:
    entry = getattr(F, "grouped_mm", None) or torch._grouped_mm
    return entry(x.unflatten(0, (len(w), len(x) // len(w))), w.transpose(-2, -1)).flatten(0, 1)


def emulated_nvfp4(
    x: Tensor,
    w_codes: Tensor,
    w_scales: Tensor,
    tables: tuple[Tensor, Tensor],
    dtype: str,
    x_codes: Tensor | None = None,
    x_scales: Tensor | None = None,
    alpha: Tensor | None = None,
    ends: Tensor | None = None,
) -> Tensor:
    """As ROCm does it without FP4 hardware: decode to bf16, multiply, apply the global scale."""
    # In fp16 the unscaled product could overflow although the result does not.
    working = getattr(torch, "float32" if alpha is not None and dtype == "float16" else dtype)
    x = (x if x_codes is None else decode(x_codes, x_scales, *tables)).to(working)
    w = decode(w_codes, w_scales, *tables).to(working)
    if alpha is not None and x.requires_grad:
        x = GlobalScale.apply(x, None, alpha)
    y = linear(x, w) if ends is None else grouped_mm(x, w, ends)
    return (y if alpha is None else GlobalScale.apply(y, alpha, None)).to(getattr(torch, dtype))


def kernels(device: TorchDevice) -> list[Kernel]:
    grouped = partial(
        Kernel,
        require=partial(_require_grouped, device),
        refusals=_grouped_refusals,
        is_portable=_is_aligned,
    )

    def emulator_contract(case: Case, output: str, usual: Contract) -> Contract:
        if not (case.global_scale and case.dtype is Dtype.FP16):
            return usual
        in_fp32 = device.contract(Dtype.FP32).operand_bits
        return replace(usual, operand_bits=min(usual.operand_bits, in_fp32))

    return [
        Kernel(parallel_linear, lambda case: case.ranks > 1, _require_shards),
        Kernel(linear, lambda case: case.op == "linear", _require_no_recipe, takes=("n=vector",)),
        *torch_matmul.kernels(),
        grouped(
            grouped_wgrad,
            lambda case: case.form is Form.WGRAD or case.entry is Entry.WGRAD_BACKWARD,
            takes=("entry=wgrad_backward",),
        ),
        grouped(
            grouped_by_columns,
            lambda case: case.entry is Entry.TRANSPOSED,
            takes=("entry=transposed",),
        ),
        grouped(
            grouped_batch,
            lambda case: case.op == "grouped_mm" and case.entry is Entry.BATCHED,
            takes=("entry=batched",),
        ),
        grouped(grouped_mm, lambda case: case.op == "grouped_mm"),
        *torch_quantized.kernels(device),
        grouped(
            emulated_nvfp4,
            lambda case: case.op == "nvfp4",
            refusals=lambda case: device.refusals(Dtype.BF16, 0) | _grouped_refusals(case),
            contract=emulator_contract,
            constants=torch_nvfp4.constants,
            prepare=torch_nvfp4.decoding,
            emulated=True,
        ),
    ]


def _require_no_recipe(case: Case) -> None:
    need(case.recipe is Recipe.NONE, "only TransformerEngine's linear takes a recipe")


def _require_shards(case: Case) -> None:
    _require_no_recipe(case)
    last_share = case.n * case.k - (case.ranks - 1) * case.share.n * case.share.k
    need(case.rows and last_share > 0, "DTensor cannot reshape a tensor with an empty shard")


def _require_grouped(device: TorchDevice, case: Case) -> None:
    if not case.grouped:
        return
    need(not case.shuffled, "torch's grouped_mm takes rows sorted by group")
    need(hasattr(torch, "_grouped_mm"), "torch has grouped_mm from 2.8")
    if not (device.capability in (9, 10) and case.dtype is Dtype.BF16):  # torch then loops over mm
        need(
            torch.__version__ >= (2, 9), "before 2.9, torch has grouped_mm only for bf16 on Hopper"
        )
        return
    need(len(case.m) <= MOST_GROUPS, f"the grouped kernel takes at most {MOST_GROUPS} groups")
    # A device assert would enforce this, and ruin the process.
    along_columns = case.entry is Entry.TRANSPOSED or Layout.TRANSPOSED in (case.x, case.dy)
    ragged = along_columns and any(size % 8 for size in case.m)
    need(not ragged, "groups along a contiguous axis must be multiples of 8")


def _grouped_refusals(case: Case) -> dict[str, str]:
    known = {"_grouped_mm' is not currently implemented": "this torch has no grouped_mm on MPS"}
    misaligned = () if _is_aligned(case) else _MISALIGNED
    return known | dict.fromkeys(misaligned, "grouped_mm needs rows aligned to 16 bytes")


def _is_aligned(case: Case) -> bool:
    """Whether grouped_mm must accept the operands, and those of its own backward pass.

    One of the last two strides must be 1 and the other a multiple of 16 bytes, as must the address.
    """
    if not case.grouped:
        return True
    step = _ALIGNMENT // case.dtype.info.itemsize
    if not (case.n and case.k):
        return False
    for name, layout in case.layouts.items():
        view = view_of(layout, case.shape(name))
        inner, outer = sorted(view.strides[-2:])
        if inner != 1 or outer % step or view.offset % step:
            return False
    return True
