"""The cases that TransformerEngine is known to have no call for."""

import os
import re

from gemmwatch.backends.kernel import need
from gemmwatch.backends.te_device import TransformerEngine
from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import Layout
from gemmwatch.ops.op_table import OPS
from gemmwatch.ops.options import Form, ModeName, Operands, Recipe
from gemmwatch.oracle.formats import BLOCK_FORMATS, Dtype, Fp8, Scales

_BLOCK = BLOCK_FORMATS["nvfp4"].block
_NO_ALGORITHM = ("Unable to find suitable cuBLAS GEMM", "Unable to find any suitable algorithms")
_MOST_GROUPS = 4096
_FP4_STEP = 32  # cuBLAS wants rows of 16 bytes, and a byte holds two codes
_ALIGNMENT = 16  # bytes
BY_TENSOR = (Recipe.FP8, Recipe.FP8_DELAYED)
_HOPPER = 9

# By format, the variables that change its quantiser, each with the value that does not.
_VARIANTS: dict[str, dict[str, str | None]] = {
    "nvfp4": {
        "NVTE_NVFP4_4OVER6": "none",
        "NVTE_NVFP4_ROW_SCALED_ACTIVATION": "0",
        "NVTE_USE_FAST_MATH": "0",
    },
    "fp8": {"NVTE_FP8_CURRENT_SCALING_POWER_2_SCALES": "0"},
}


def require(device: TransformerEngine, case: Case) -> None:
    if format := format_of(case):
        (_require_nvfp4 if format == "nvfp4" else _require_fp8)(device, case)
        for name, neutral in {"NVTE_BACKWARD_OVERRIDE": None, **_VARIANTS.get(format, {})}.items():
            need(os.environ.get(name, neutral) == neutral, f"{name} changes the recipe; unset it")
    stateful = case.recipe in (Recipe.FP8_DELAYED, Recipe.NVFP4_DEFAULT)
    need(
        not (stateful and case.mode is ModeName.GRAPH),
        "a plain graph cannot hold this recipe's state",
    )
    even = case.share.n * case.share.k * case.ranks == case.n * case.k
    need(even, "TransformerEngine splits a layer evenly over its ranks")
    _require_form(case.share)


def refusals(case: Case) -> dict[str, str]:
    meaning = "the BLAS library has no kernel for these rows, which are not aligned"
    return {} if is_aligned(case) else dict.fromkeys(_NO_ALGORITHM, meaning)


def format_of(case: Case) -> str:
    """The format that a case is quantised to, inside a layer or beforehand; else empty."""
    if case.recipe is not Recipe.NONE:
        return case.recipe.partition("_")[0]
    row = OPS[case.op].format
    return row.name if row else ""


def _uses_nvfp4(case: Case) -> bool:
    return format_of(case) == "nvfp4"


def _require_nvfp4(device: TransformerEngine, case: Case) -> None:
    need(*_support("nvfp4", "TransformerEngine has NVFP4 from 2.8"))
    triton = device.is_amd("gfx") and os.environ.get("NVTE_GEMM_BACKEND", "").lower() == "triton"
    need(case.quantizes or not triton, "NVTE_GEMM_BACKEND chooses Triton, which has no NVFP4 GEMM")
    fnuz = case.op != "linear" and device.is_amd("gfx94")
    need(not fnuz, "gfx942 stores scales as E4M3 FNUZ, which is not NVFP4's format")
    if case.recipe is Recipe.NVFP4_DEFAULT and case.gradients and device.capability not in (0, 10):
        # A device error would enforce this, and ruin the process.
        release = tuple(map(int, re.findall(r"\d+", device.version)[:2]))
        need(release >= (2, 20), "before 2.20, stochastic rounding needs compute capability 10")


def _require_fp8(device: TransformerEngine, case: Case) -> None:
    format, share = format_of(case), case.share
    blocks = case.recipe is Recipe.FP8_BLOCK or case.scales in (Scales.BLOCK, Scales.TILE)
    feature = "fp8_block_scaling" if blocks else format
    need(*_support(feature, "this TransformerEngine is too old for the format"))
    step = 32 if format == "mxfp8" else 16
    sizes = (share.rows, share.k) if case.quantizes else (share.rows, share.n, share.k)
    whole = all(size and size % step == 0 for size in sizes)
    need(
        whole, f"TransformerEngine's {format.upper()} is run on sizes that are multiples of {step}"
    )
    need(
        Layout.OFFSET not in (case.x, case.dy), "its quantisers need addresses aligned to 16 bytes"
    )
    fnuz = device.is_amd("gfx94")
    if case.recipe is not Recipe.NONE:
        need(not fnuz, "no probe is known to survive the scales that gfx942 gives FNUZ codes")
        return
    need(case.scales is not Scales.ROW, "TransformerEngine has no FP8 scales by row")
    types = {case.x_type} if case.quantizes else {case.x_type, case.w_type}
    own = {Fp8.E4M3_FNUZ, Fp8.E5M2_FNUZ} if fnuz else {Fp8.E4M3, Fp8.E5M2}
    need(types <= own, "an MI300 has FNUZ codes, and no other GPU has")
    if not case.quantizes:
        _require_codes(case)
        need(types - {Fp8.E5M2, Fp8.E5M2_FNUZ}, "its GEMM takes no two E5M2 operands")
        need(case.scales is not Scales.TILE, "its GEMM takes no two operands in 128x128 blocks")
        hopper = device.capability == _HOPPER
        need(not blocks or hopper, "only Hopper takes scales by block that are no powers of two")


def _require_codes(case: Case) -> None:
    need(case.quantized is Operands.XW, "TransformerEngine's GEMM quantises both operands")
    need(not case.grouped, "TransformerEngine's GEMM on given codes is run without groups")
    plain = case.x is case.w is Layout.CONTIGUOUS
    need(plain, "TransformerEngine's quantised tensors are contiguous")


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
        else:
            _require_fp4_product(case)


def is_aligned(case: Case) -> bool:
    """Whether every row of every matrix that reaches cuBLASLt or hipBLASLt is aligned."""
    if case.quantizes:
        return True
    case = case.share
    if case.recipe is Recipe.FP8_BLOCK or case.scales is Scales.BLOCK:
        return not (case.rows % 128 or case.n % 128 or case.k % 128)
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
        _require_codes(case)
    elif case.recipe is Recipe.NVFP4_DEFAULT:
        need(case.dtype is Dtype.BF16, "the default recipe's Hadamard transform takes only bf16")
    need(case.dtype is not Dtype.FP16, "TransformerEngine's FP4 GEMM has no fp16 output")
    need(case.n > 0 and case.n % _BLOCK == 0, "TransformerEngine's NVFP4 needs n in blocks of 16")
    lengths = [case.terms(name) for name in case.outputs if name != "db"]
    need(
        not any(length % _FP4_STEP for length in lengths),
        f"an FP4 GEMM sums a multiple of {_FP4_STEP} terms: k for y, n for dx and the rows for dw",
    )


def _support(feature: str, absent: str) -> tuple[bool, str]:
    """Whether this version has a format on this device, and if not, why."""
    import transformer_engine.pytorch as te

    if ask := getattr(te, f"is_{feature}_available", None):  # from 2.9
        available, reason = ask(return_reason=True)
        return available, reason
    import transformer_engine.pytorch.fp8 as fp8

    available, reason = getattr(fp8, f"check_{feature}_support", lambda: (False, absent))()
    return available, reason
