"""Which of torch's kernels takes a quantised case. Emulated NVFP4 takes what these leave."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from gemmwatch.backends import torch_fp8, torch_integer, torch_quantizers, torch_scaled_mm
from gemmwatch.backends import torch_limits as limits
from gemmwatch.backends.kernel import Kernel
from gemmwatch.backends.torch_device import TorchDevice
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Operands
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Scales

_TYPE_NAMES = {"float4_e2m1fn": "float4_e2m1fn_x2"}


def kernels(device: TorchDevice) -> list[Kernel]:
    kernel = partial(Kernel, refusals=limits.refusals, constants=partial(_constants, device))
    return [
        *_microscaled(device, kernel),
        *_fp8(device, kernel),
        *_integer(device, partial(kernel, is_portable=limits.is_plain)),
        *_quantizers(partial(kernel, require=torch_quantizers.require)),
    ]


def _microscaled(device: TorchDevice, kernel: "partial[Kernel]") -> list[Kernel]:
    def is_nvfp4(case: Case) -> bool:
        return torch_scaled_mm.is_native(case, device.capability, torch.__version__)

    def accepts(case: Case) -> bool:
        return case.op in ("mxfp4", "mxfp8") or is_nvfp4(case)

    def require(case: Case) -> None:
        if not is_nvfp4(case):
            limits.require_mx(device, case)

    def contract(case: Case, output: str, usual: Contract) -> Contract:
        if is_nvfp4(case):
            return replace(usual, truncates=True)
        return device.arithmetic.scaled(device.family, case.dtype, fp8=False)

    kernel = partial(kernel, require=require, contract=contract)
    return [
        kernel(
            torch_scaled_mm.scaled_grouped_mm,
            lambda case: case.grouped and accepts(case),
            prepare=torch_scaled_mm.swizzled_by_group,
        ),
        kernel(torch_scaled_mm.scaled_mm, accepts, prepare=torch_scaled_mm.swizzled),
    ]


def _fp8(device: TorchDevice, kernel: "partial[Kernel]") -> list[Kernel]:
    def contract(case: Case, output: str, usual: Contract) -> Contract:
        return device.arithmetic.scaled(device.family, case.dtype, fast=case.fast_accum)

    def needs_recipe(case: Case) -> bool:
        return case.op == "fp8" and (case.scales is Scales.BLOCK or device.family == "mps")

    kernel = partial(
        kernel,
        require=partial(limits.require_fp8, device),
        contract=contract,
        prepare=torch_fp8.fp8_operands,
        is_portable=limits.is_plain,
    )
    return [
        kernel(torch_fp8.scaled_grouped_mm, lambda case: case.op == "fp8" and case.grouped),
        kernel(torch_fp8.scaled_mm_by_recipe, needs_recipe),
        kernel(torch_fp8.scaled_mm, lambda case: case.op == "fp8"),
    ]


def _integer(device: TorchDevice, kernel: "partial[Kernel]") -> list[Kernel]:
    of_codes = partial(kernel, require=partial(limits.require_int_mm, device))
    return [
        kernel(
            torch_integer.int8pack_mm,
            lambda case: case.op == "int8" and case.quantized is Operands.W,
            partial(limits.require_int8pack, device),
            prepare=torch_integer.int8_row_scales,
        ),
        of_codes(torch_integer.int_mm, lambda case: case.op == "int8" and case.sums_integers),
        of_codes(
            torch_integer.scaled_int_mm,
            lambda case: case.op == "int8",
            contract=lambda case, output, usual: Contract(flushes=usual.flushes),
        ),
        kernel(
            torch_integer.int4pack_mm,
            lambda case: case.op == "affine",
            partial(limits.require_int4pack, device),
            prepare=torch_integer.int4_packed,
        ),
    ]


def _quantizers(kernel: "partial[Kernel]") -> list[Kernel]:
    kernel = partial(kernel, refusals=torch_quantizers.refusals)
    return [
        kernel(
            torch_quantizers.nvfp4_quantize,
            lambda case: case.op == "nvfp4_quantize",
            contract=lambda case, output, usual: replace(usual, floors_scales=True),
        ),
        kernel(
            torch_quantizers.mx_quantize,
            lambda case: case.op in ("mxfp4_quantize", "mxfp8_quantize"),
        ),
        kernel(torch_quantizers.fp8_quantize, lambda case: case.op == "fp8_quantize"),
        kernel(torch_quantizers.int8_quantize, lambda case: case.op == "int8_quantize"),
        kernel(torch_quantizers.int4_quantize, lambda case: case.op == "affine_quantize"),
    ]


def _constants(device: TorchDevice, case: Case) -> dict[str, Any]:
    names = {f"{operand}_type": case.format_of(operand).element.name for operand in "xw"}
    return {key: _TYPE_NAMES.get(name, name) for key, name in names.items()} | {
        "scale_type": case.block_format.scale.name,
        "swizzles": bool(device.capability),
        "scales": str(case.scales),
        "group": case.group,
        "fast_accum": case.fast_accum,
    }
