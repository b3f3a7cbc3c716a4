"""What each version of MLX lacks, on each kind of device."""

from collections.abc import Callable
from functools import cache, partial

import mlx.core as mx

from gemmwatch.backends.device import Tensor
from gemmwatch.backends.kernel import need
from gemmwatch.backends.mlx_device import Mlx
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Entry, Form, Operands, Recipe
from gemmwatch.oracle.formats import Dtype, Fp8

_FIRST_WITH_FORMAT = {"affine": (), "mxfp4": (0, 29, 0), "mxfp8": (0, 29, 4), "nvfp4": (0, 29, 4)}
_AFFINE_BITS, _AFFINE_GROUPS = (2, 3, 4, 5, 6, 8), (32, 64, 128)
_LACKS_QQMM = "this MLX has no qqmm kernel for this device and number of rows"
_LACKS_ADDMM = "this MLX has addmm only in fp32 on the CPU"
_LACKS_GLOBAL_SCALE = "this MLX has no global scale on this device"
_NO_QQMM = (
    "Only supported on GPU with the CUDA backend",
    "[QQMatmul] NYI",
    "QQMatmul NYI",
    "QQMatmul has no",
    "QQMM is only supported",
)
_NO_GLOBAL_SCALE = (
    "Global scale is not supported on",
    "Global scale (tensor-scale nvfp4) is not supported",
    "Global scale is only supported on",
)


def require(device: Mlx, case: Case) -> None:
    need(case.recipe is Recipe.NONE, "only TransformerEngine's linear takes a recipe")
    if device.on_cuda:
        _require_cuda_kernel(device, case)
    if case.op == "grouped_mm" and case.form is not Form.WGRAD:
        need(not case.spare, "gather_mm gives every row a group")
        if case.shuffled and not (case.rows and case.n and case.k):
            _since(device, (0, 30, 4), "the indexing that shuffles an empty array")
        need(not device.on_cpu or _gathers(case.dtype), "gather_mm supports only fp32 on the CPU")
    if case.quantized or case.quantizes:
        format = case.block_format.name
        need(format in _FIRST_WITH_FORMAT, f"MLX has no {format.upper()}")
        _since(device, _FIRST_WITH_FORMAT[format], format.upper())
        _since(device, (0, 29, 0), "the argument `mode`")
        need(case.x_type is case.w_type is Fp8.E4M3, "MLX's MXFP8 has only E4M3 codes")
        if case.block_format.biased:
            need(case.bits in _AFFINE_BITS, "MLX has no affine codes of 7 bits")
            need(case.group in _AFFINE_GROUPS, "MLX's affine groups hold 32, 64 or 128 codes")
        if case.global_scale:
            _since(device, (0, 31, 0), "global scales")
    if case.quantized:
        _require_product(device, case)


def refusals(case: Case) -> dict[str, str]:
    known = {}
    if case.adds and case.dtype is not Dtype.FP32:
        known["[AddMM::eval_cpu] Currently only supports float32"] = _LACKS_ADDMM
    if case.quantized is Operands.XW:
        known |= dict.fromkeys(_NO_QQMM, _LACKS_QQMM)
        known["Only 'nvfp4' and 'mxfp8' quantization modes"] = "this MLX has no qqmm for MXFP4"
    if case.quantized:
        known["] No implementation for problem shape"] = (
            "this MLX has no CUDA kernel for this shape"
        )
    if case.global_scale:
        known |= dict.fromkeys(_NO_GLOBAL_SCALE, _LACKS_GLOBAL_SCALE)
    return known


def _since(device: Mlx, first: tuple[int, ...], feature: str) -> None:
    need(device.version >= first, f"MLX has {feature} from {'.'.join(map(str, first))}")


def _require_cuda_kernel(device: Mlx, case: Case) -> None:
    if case.form is Form.WGRAD:
        _since(device, (0, 31, 1), "segmented_mm on CUDA")
    elif case.grouped:
        _since(device, (0, 31, 2), "all of its grouped products on CUDA")
    elif case.quantized is Operands.W or (case.quantized and case.gradients):
        _since(device, (0, 31, 1), "quantized_matmul on CUDA")


def _require_product(device: Mlx, case: Case) -> None:
    if device.on_metal and case.op in ("nvfp4", "mxfp8"):
        _since(device, (0, 30, 3), f"{case.op.upper()} products on Metal")
    gathers = case.grouped and case.entry is Entry.PLAIN
    if gathers and "w_scales" in case.gradients and device.on_cpu:
        need(_gathers(case.dtype), "the gradients of scales need gather_mm, which has only fp32")
    if case.quantized is Operands.W:
        if case.global_scale:
            need(case.grouped, "quantized_matmul takes no global scale")
            _since(device, (0, 32, 3), "a global scale in gather_qmm")
            need(not device.on_cpu, "gather_qmm takes a global scale only on a GPU")
    elif case.grouped:
        _since(device, (0, 32, 1), "gather_qqmm")
        need(not device.on_cpu, "gather_qqmm runs only on a GPU")
    else:
        _since(device, (0, 30, 1), "qqmm")
        need(_multiplies_quantized(case.rows == 1), _LACKS_QQMM)
        need(not case.global_scale or _multiplies_with_global_scales(), _LACKS_GLOBAL_SCALE)


def _runs(call: Callable[..., Tensor], operands: list[Tensor], refusals: tuple[str, ...]) -> bool:
    """Ask with a call whose inputs are all evaluated.

    When evaluation throws with other work queued, old versions free that work's buffers, and
    the process crashes later.
    """
    mx.eval(operands)
    try:
        mx.eval(call(*operands))
    except (RuntimeError, ValueError) as error:
        return not any(message in str(error) for message in refusals)
    return True


@cache
def _gathers(dtype: Dtype) -> bool:
    a, index = mx.ones((1, 1, 1), getattr(mx, dtype.info.name)), mx.zeros(1, mx.uint32)
    return _runs(mx.gather_mm, [a, a, index, index], ("only supports float32",))


def _qqmm_operands(rows: int) -> list[Tensor]:
    return [mx.zeros((rows, 64)), mx.zeros((8, 8), mx.uint32), mx.zeros((8, 4), mx.uint8)]


@cache
def _multiplies_quantized(one_row: bool) -> bool:
    return _runs(partial(mx.qqmm, mode="nvfp4"), _qqmm_operands(1 if one_row else 2), _NO_QQMM)


@cache
def _multiplies_with_global_scales() -> bool:
    amaxes = dict.fromkeys(("global_scale_x", "global_scale_w"), mx.array(1.0))
    return _runs(partial(mx.qqmm, mode="nvfp4", **amaxes), _qqmm_operands(1), _NO_GLOBAL_SCALE)
