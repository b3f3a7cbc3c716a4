"""The quantised products that torch is known to have no kernel for.

The limits are those that torch's source checks: ScaledBlas.cpp, GroupedBlas.cpp, Blas.cpp and
int4mm.cu for CUDA and ROCm, and ScaledMM.mm and Quantized.mm for Metal.
"""

import torch

from gemmwatch.backends.kernel import need
from gemmwatch.backends.torch_device import TorchDevice
from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import Layout
from gemmwatch.ops.options import Entry, Operands
from gemmwatch.oracle.formats import INT8, INT32, Dtype, Fp8, Scales

MOST_GROUPS = 1023  # a grouped kernel prepares its groups in one thread block
_HOPPER, _BLACKWELL = 9, 10
_ALIGNED = {Layout.CONTIGUOUS, Layout.PADDED}
_ROW_MAJOR = {*_ALIGNED, Layout.OFFSET, Layout.SLICED}
_CONTIGUOUS = "torch's packed kernels take contiguous operands"
_OCP, _FNUZ = {Fp8.E4M3, Fp8.E5M2}, {Fp8.E4M3_FNUZ, Fp8.E5M2_FNUZ}
_NO_ALGORITHM = ("CUBLAS_STATUS_NOT_SUPPORTED", "HIPBLAS_STATUS_NOT_SUPPORTED")
_NO_FP8 = "FP8 needs compute capability 8.9, or an MI300 or a later GPU of AMD's"
_ABSENT = {
    "compute capability >= 9.0 or 8.9": _NO_FP8,
    "high precision output types are supported": "this torch has no such output for row scales",
    "requires cublasLt >= 12.9": "scales by block need cuBLAS 12.9",
    "Rowwise scaling is not currently supported": "this build has no row scales for this GPU",
    "only supported for ROCm": "this ROCm is too old for these codes",
    "USE_MSLK": "this torch was built without MSLK's kernels",
    "USE_FBGEMM_GENAI": "this torch was built without FBGEMM's kernels",
    "CUDA+FBGEMM_GENAI only": "this torch was built without FBGEMM's kernels",
    "greater than or equal to CDNA2": "packed int4 needs CDNA2 or later",
    "is not available for build": "this torch was built without packed int4",
    "not compiled for CUDA": "this torch was built without _int_mm",
}


def refusals(case: Case) -> dict[str, str]:
    """The BLAS library alone knows which ragged or strided operands it has a kernel for."""
    if is_plain(case):
        return _ABSENT
    declined = dict.fromkeys(_NO_ALGORITHM, "the BLAS library has no kernel for these rows")
    return _ABSENT | declined | {"expect A to be contiguous": _CONTIGUOUS}


def is_plain(case: Case) -> bool:
    """Whether the operands are contiguous, and in whole blocks or tiles of 16."""
    step = 128 if case.scales is Scales.BLOCK else 16
    contiguous = case.x is case.w is Layout.CONTIGUOUS
    return contiguous and not (case.k % step or case.n % step)


def require_fp8(device: TorchDevice, case: Case) -> None:
    _require_forward(case, Operands.XW)
    need(case.scales is not Scales.TILE, "torch has no product of two operands in 128x128 blocks")
    need(torch.__version__ >= (2, 5), "scaled_mm is run from torch 2.5")
    if device.family == "cpu":
        need(not case.grouped, "torch has no scaled_grouped_mm on the CPU")
        need(case.scales is not Scales.BLOCK, "torch has no scales by block on the CPU")
        release = (2, 8) if case.scales is Scales.TENSOR else (2, 12)
        _require_release(release, f"FP8 with {case.scales} scales on the CPU")
        return
    need({case.x, case.w} <= _ALIGNED, "scaled_mm needs rows that are aligned to 16 bytes")
    need(not (case.k % 16 or case.n % 16), "scaled_mm needs k and n to be multiples of 16")
    if device.family == "mps":
        _require_release((2, 15), "scaled_mm on MPS")
        need(case.x_type is case.w_type is Fp8.E4M3, "FP8 on MPS is E4M3")
        need(case.scales is not Scales.BLOCK, "torch has no scales by block on MPS")
        need(not case.grouped, "scaled_grouped_mm is not run on MPS")
        return
    _require_fp8_units(device, case)
    if case.grouped:
        need(case.scales is Scales.ROW, "scaled_grouped_mm takes FP8 with row scales")
        need(device.capability == _HOPPER or device.is_amd("gfx942"), "it needs Hopper or MI300")
        _require_groups(case, (2, 9))
    elif case.scales is Scales.ROW:
        need(case.w_type in (Fp8.E4M3, Fp8.E4M3_FNUZ), "with row scales, w must be E4M3")
        narrow = device.architecture and case.dtype is not Dtype.BF16
        need(not narrow, "with row scales, hipBLASLt gives only bf16")
    elif case.scales is Scales.BLOCK:
        need(device.capability == _HOPPER, "torch has scales by block only on Hopper")
        _require_release((2, 10), "scaled_mm with scales by block")
        need(case.flops and case.rows % 4 == 0, "scales by block need rows in multiples of 4")
        need(not case.fast_accum, "scales by block end the fast accumulator's run")


def require_mx(device: TorchDevice, case: Case) -> None:
    _require_forward(case, Operands.XW)
    eight = case.op == "mxfp8"
    need(case.x is case.w is Layout.CONTIGUOUS, "scaled_mm is run on contiguous MX operands")
    need(case.flops and case.n % 16 == 0, "scaled_mm needs n to be a multiple of 16, and no zero")
    if device.family == "mps":
        need(eight and not case.grouped, "torch's only MX product on MPS is dense MXFP8")
        need(case.x_type is case.w_type is Fp8.E4M3, "FP8 on MPS is E4M3")
        _require_release((2, 16), "MXFP8 on MPS")
        return
    amd = device.is_amd("gfx950") and not case.grouped
    has_units = amd or device.capability >= _BLACKWELL
    need(has_units, "torch multiplies MX operands on Blackwell and, without groups, on gfx950")
    _require_fp8_units(device, case)
    _require_release((2, 8) if eight and not amd else (2, 10), case.op.upper())
    if amd:
        whole = not (case.rows % 32 or case.n % 32 or case.k % 128)
        need(whole, "hipBLASLt needs rows and n in multiples of 32, and k of 128")
        need(case.dtype is not Dtype.FP32, "hipBLASLt gives no fp32 for MX operands")
    elif case.grouped or not eight:  # MSLK's kernels
        need(device.capability == _BLACKWELL, "this kernel needs compute capability 10")
        need(case.dtype is Dtype.BF16, "this kernel gives only bf16")
    if case.grouped:
        _require_groups(case, (2, 10))


def require_int_mm(device: TorchDevice, case: Case) -> None:
    _require_forward(case, Operands.XW)
    need(not case.grouped, "torch has no grouped int8 product")
    need(not case.block_format.block, "int8 sums are scaled by tensor or by row")
    fits = case.sums_integers or case.k * INT8.least**2 <= INT32.largest
    need(fits, "so many int8 products could overflow int32 before they are scaled")
    _require_release({"cpu": (2, 4), "mps": (2, 15)}.get(device.family, (2, 1)), "_int_mm here")
    if device.family == "cuda":
        need(case.rows > 16, "_int_mm needs more than 16 rows on CUDA")
        whole = case.n and case.k and not (case.n % 8 or case.k % 8)
        need(whole, "_int_mm needs k and n to be multiples of 8 on CUDA")
        shifted = {case.x, case.w} & {Layout.OFFSET, Layout.SLICED}
        need(not shifted, "cuBLAS needs int8 rows that are aligned to 4 bytes")


def require_int8pack(device: TorchDevice, case: Case) -> None:
    _require_weights(device, case)
    need(not case.block_format.block, "int8 weights are scaled by tensor or by row")
    _require_release((2, 9) if device.family == "cuda" else (2, 4), "_weight_int8pack_mm here")
    if device.family == "mps":
        need(not (case.n % 32 or case.k % 32), "MPS needs k and n to be multiples of 32")


def require_int4pack(device: TorchDevice, case: Case) -> None:
    _require_weights(device, case)
    need(case.bits == 4, "torch's packed kernels take 4 bits")
    need(case.group in (32, 64, 128, 256), "torch's packed kernels take groups of 32 to 256")
    _require_release((2, 6) if device.family == "cpu" else (2, 5), "this packed int4 kernel")
    step = 16 if device.family == "cpu" or device.architecture else 8
    need(case.n % step == 0, f"packed int4 needs n to be a multiple of {step}")
    if device.family == "cuda":
        need(case.dtype is Dtype.BF16, "packed int4 takes only bf16 on CUDA")
        need(device.architecture or device.capability >= 8, "packed int4 needs Ampere or later")


def _require_weights(device: TorchDevice, case: Case) -> None:
    _require_forward(case, Operands.W)
    need(not case.grouped, "torch has no grouped product of integer weights")
    # A GPU loads several elements of x at once, and an unaligned address would ruin the process.
    rows = _ROW_MAJOR if device.family == "cpu" else {Layout.CONTIGUOUS}
    contiguous = case.x in rows and case.w is Layout.CONTIGUOUS
    need(contiguous, _CONTIGUOUS)
    need(case.flops or device.family == "cpu", "torch's packed kernels launch no empty grid")


def _require_forward(case: Case, quantized: Operands) -> None:
    operands = "both operands" if quantized is Operands.XW else "w alone"
    need(case.quantized is quantized, f"torch's {case.op} kernel takes {operands} quantised")
    need(not case.gradients, f"torch has no gradient for {case.op}")
    need(case.entry is Entry.PLAIN, f"torch has no entry={case.entry} for {case.op}")


def _require_fp8_units(device: TorchDevice, case: Case) -> None:
    types = {case.x_type, case.w_type}
    recent = device.capability >= 8 or device.is_amd("gfx94", "gfx95", "gfx12")
    need(recent, _NO_FP8)
    if device.is_amd("gfx94"):
        need(types <= _FNUZ, "an MI300 multiplies only FNUZ codes")
    else:
        need(types <= _OCP, "only an MI300 multiplies FNUZ codes")
    need(types - {Fp8.E5M2, Fp8.E5M2_FNUZ}, "no GPU kernel of torch's takes two E5M2 operands")


def _require_groups(case: Case, release: tuple[int, int]) -> None:
    _require_release(release, f"grouped {case.op}")
    need({case.x_type, case.w_type} <= {Fp8.E4M3, Fp8.E4M3_FNUZ}, "grouped FP8 codes are E4M3")
    need(case.dtype is Dtype.BF16, "scaled_grouped_mm gives only bf16")
    need(case.flops, "scaled_grouped_mm is run on operands that are not empty")
    need(len(case.m) <= MOST_GROUPS, f"the grouped kernel takes at most {MOST_GROUPS} groups")


def _require_release(release: tuple[int, int], what: str) -> None:
    need(torch.__version__ >= release, f"{what} needs torch {release[0]}.{release[1]}")
