"""The cases that TransformerEngine is known to have no call for."""

import os
import re

from gemmwatch.backends.kernel import need
from gemmwatch.backends.te_device import TransformerEngine
from gemmwatch.ops.cases import Case, Form, Operands, Recipe
from gemmwatch.ops.layouts import Layout
from gemmwatch.oracle.formats import BLOCK_FORMATS, Dtype

_BLOCK = BLOCK_FORMATS["nvfp4"].block
_NO_ALGORITHM = ("Unable to find suitable cuBLAS GEMM", "Unable to find any suitable algorithms")
_MOST_GROUPS = 4096
_FP4_STEP = 32  # cuBLAS wants rows of 16 bytes, and a byte holds two codes
_ALIGNMENT = 16  # bytes

# Each makes another quantiser of the one under test. Beside it is the value that does not.
_VARIANTS = {
    "NVTE_BACKWARD_OVERRIDE": None,
    "NVTE_NVFP4_4OVER6": "none",
    "NVTE_NVFP4_ROW_SCALED_ACTIVATION": "0",
    "NVTE_USE_FAST_MATH": "0",
}


def require(device: TransformerEngine, case: Case) -> None:
    if _uses_nvfp4(case):
        _require_nvfp4(device, case)
    even = case.share.n * case.share.k * case.ranks == case.n * case.k
    need(even, "TransformerEngine splits a layer evenly over its ranks")
    _require_form(case.share)


def refusals(case: Case) -> dict[str, str]:
    meaning = "the BLAS library has no kernel for these rows, which are not aligned"
    return {} if is_aligned(case) else dict.fromkeys(_NO_ALGORITHM, meaning)


def _uses_nvfp4(case: Case) -> bool:
    return case.recipe is not Recipe.NONE or bool(case.quantized) or case.quantizes


def _require_nvfp4(device: TransformerEngine, case: Case) -> None:
    need(*_nvfp4_support())
    for name, neutral in _VARIANTS.items():
        need(os.environ.get(name, neutral) == neutral, f"{name} changes the recipe; unset it")
    triton = device.is_amd("gfx") and os.environ.get("NVTE_GEMM_BACKEND", "").lower() == "triton"
    need(case.quantizes or not triton, "NVTE_GEMM_BACKEND chooses Triton, which has no NVFP4 GEMM")
    fnuz = case.op != "linear" and device.is_amd("gfx94")
    need(not fnuz, "gfx942 stores scales as E4M3 FNUZ, which is not NVFP4's format")
    if case.recipe is Recipe.NVFP4_DEFAULT and case.gradients and device.capability not in (0, 10):
        # A device error would enforce this, and ruin the process.
        release = tuple(map(int, re.findall(r"\d+", device.version)[:2]))
        need(release >= (2, 20), "before 2.20, stochastic rounding needs compute capability 10")


def _require_form(case: Case) -> None:
    """Raise `Unsupported` for a case that is run on no version and no device."""
    if not (case.quantized or case.quantizes):
        _require_layer(case)
    if _uses_nvfp4(case):
        need(
            case.rows > 0 and case.k > 0 and case.rows % _BLOCK == 0,
            "TransformerEngine's NVFP4 needs rows in whole blocks of 16",
        )
        offset = case.x is Layout.OFFSET or (case.dy is Layout.OFFSET)
        need(not offset, "TransformerEngine's NVFP4 needs addresses aligned to 16 bytes")
    if case.quantizes:
        need(case.global_scale, "TransformerEngine's quantiser is run with its global scale")
    elif _uses_nvfp4(case):
        _require_fp4_product(case)


def is_aligned(case: Case) -> bool:
    """Whether every row of every matrix that reaches cuBLASLt or hipBLASLt is aligned."""
    if case.quantizes:
        return True
    case = case.share
    step = _ALIGNMENT // case.dtype.info.itemsize
    # TransformerEngine copies x and dy unless they are contiguous, as one sliced row is.
    shifted = {Layout.OFFSET, Layout.SLICED} if case.rows == 1 else {Layout.OFFSET}
    return not (case.n % step or case.k % step or shifted & {case.x, case.dy})


def _require_layer(case: Case) -> None:
    parameters = {layout for name, layout in case.layouts.items() if name in ("w", "b")}
    need(parameters <= {Layout.CONTIGUOUS}, "TransformerEngine's parameters are contiguous")
    need(case.n > 0 and case.k > 0, "TransformerEngine's layers need n and k of at least 1")
    if case.op == "linear":
        need(bool(case.m), "te.Linear is run on inputs of two or more dimensions")
        return
    need(case.form is Form.FORWARD, "GroupedLinear gives dw only in its backward pass")
    need(not case.spare, "GroupedLinear gives every row a group")
    need(not case.shuffled, "GroupedLinear takes rows sorted by group")
    need(
        len(case.m) <= _MOST_GROUPS,
        f"GroupedLinear has a parameter for each group, so it is built for at most {_MOST_GROUPS}",
    )


def _require_fp4_product(case: Case) -> None:
    if case.quantized:
        need(case.quantized is Operands.XW, "TransformerEngine's GEMM quantises both operands")
        need(not case.grouped, "TransformerEngine's GEMM on given codes is run without groups")
        plain = case.x is case.w is Layout.CONTIGUOUS
        need(plain, "TransformerEngine's quantised tensors are contiguous")
    elif case.recipe is Recipe.NVFP4_DEFAULT:
        need(case.dtype is Dtype.BF16, "the default recipe's Hadamard transform takes only bf16")
    need(case.dtype is not Dtype.FP16, "TransformerEngine's FP4 GEMM has no fp16 output")
    need(case.n > 0 and case.n % _BLOCK == 0, "TransformerEngine's NVFP4 needs n in blocks of 16")
    lengths = [case.terms(name) for name in case.outputs if name != "db"]
    need(
        not any(length % _FP4_STEP for length in lengths),
        f"an FP4 GEMM sums a multiple of {_FP4_STEP} terms: k for y, n for dx and the rows for dw",
    )


def _nvfp4_support() -> tuple[bool, str]:
    """Whether this version has NVFP4 on this device, and if not, why."""
    import transformer_engine.pytorch as te

    if hasattr(te, "is_nvfp4_available"):  # from 2.9
        available, reason = te.is_nvfp4_available(return_reason=True)
        return available, reason
    import transformer_engine.pytorch.fp8 as fp8

    if hasattr(fp8, "check_nvfp4_support"):
        available, reason = fp8.check_nvfp4_support()
        return available, reason
    return False, "TransformerEngine has NVFP4 from 2.8"
