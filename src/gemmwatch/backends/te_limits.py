"""The cases that TransformerEngine is known to have no call for. Nothing here imports it."""

from collections.abc import Mapping

from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import (
    NVFP4,
    Case,
    Form,
    Gemm,
    GroupedMM,
    Linear,
    Operands,
    Quantize,
    Recipe,
)
from gemmwatch.ops.layouts import Layout
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.nvfp4 import BLOCK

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


def uses_nvfp4(case: Case) -> bool:
    recipe = isinstance(case, Linear) and case.recipe is not Recipe.NONE
    return recipe or isinstance(case, NVFP4 | Quantize)


def require_form(case: Case) -> None:
    """Raise `Unsupported` for a case that is run on no version and no device."""
    if isinstance(case, Linear | GroupedMM):
        _require_layer(case)
    if uses_nvfp4(case):
        _need(
            case.rows > 0 and case.k > 0 and case.rows % BLOCK == 0,
            "TransformerEngine's NVFP4 needs rows in whole blocks of 16",
        )
        offset = case.x is Layout.OFFSET or (isinstance(case, Gemm) and case.dy is Layout.OFFSET)
        _need(not offset, "TransformerEngine's NVFP4 needs addresses aligned to 16 bytes")
    if isinstance(case, Quantize):
        _need(case.global_scale, "TransformerEngine's quantiser is run with its global scale")
    elif isinstance(case, Gemm) and uses_nvfp4(case):
        _require_fp4_product(case)


def require_standard_quantizer(variables: Mapping[str, str]) -> None:
    for name, neutral in _VARIANTS.items():
        _need(variables.get(name, neutral) == neutral, f"{name} changes the recipe; unset it")


def is_aligned(case: Gemm) -> bool:
    """Whether every row of every matrix that reaches cuBLASLt or hipBLASLt is aligned."""
    step = _ALIGNMENT // case.dtype.info.itemsize
    # TransformerEngine copies x and dy unless they are contiguous, as one sliced row is.
    shifted = {Layout.OFFSET, Layout.SLICED} if case.rows == 1 else {Layout.OFFSET}
    return not (case.n % step or case.k % step or shifted & {case.x, case.dy})


def _require_layer(case: Linear | GroupedMM) -> None:
    parameters = {layout for name, layout in case.layouts.items() if name in ("w", "b")}
    _need(parameters <= {Layout.CONTIGUOUS}, "TransformerEngine's parameters are contiguous")
    _need(case.n > 0 and case.k > 0, "TransformerEngine's layers need n and k of at least 1")
    if isinstance(case, Linear):
        _need(bool(case.m), "te.Linear is run on inputs of two or more dimensions")
        return
    _need(case.form is Form.FORWARD, "GroupedLinear gives dw only in its backward pass")
    _need(not case.spare, "GroupedLinear gives every row a group")
    _need(not case.shuffled, "GroupedLinear takes rows sorted by group")
    _need(
        len(case.m) <= _MOST_GROUPS,
        f"GroupedLinear has a parameter for each group, so it is built for at most {_MOST_GROUPS}",
    )


def _require_fp4_product(case: Gemm) -> None:
    if isinstance(case, NVFP4):
        _need(case.quantized is Operands.XW, "TransformerEngine's GEMM quantises both operands")
        _need(not case.grouped, "TransformerEngine's GEMM on given codes is run without groups")
        plain = case.x is case.w is Layout.CONTIGUOUS
        _need(plain, "TransformerEngine's quantised tensors are contiguous")
    elif isinstance(case, Linear) and case.recipe is Recipe.NVFP4_DEFAULT:
        _need(case.dtype is Dtype.BF16, "the default recipe's Hadamard transform takes only bf16")
    _need(case.dtype is not Dtype.FP16, "TransformerEngine's FP4 GEMM has no fp16 output")
    _need(case.n > 0 and case.n % BLOCK == 0, "TransformerEngine's NVFP4 needs n in blocks of 16")
    lengths = [case.terms(name) for name in case.outputs if name != "db"]
    _need(
        not any(length % _FP4_STEP for length in lengths),
        f"an FP4 GEMM sums a multiple of {_FP4_STEP} terms: k for y, n for dx and the rows for dw",
    )


def _need(condition: bool, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)
