"""What each version of MLX lacks, on each kind of device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import mlx.core as mx

from gemmwatch.backends import mlx_calls as calls
from gemmwatch.backends.base import Tensor
from gemmwatch.errors import Unsupported
from gemmwatch.ops.cases import NVFP4, Case, Form, GroupedMM, Linear, Operands, Quantize, Recipe
from gemmwatch.oracle.formats import Dtype

DTYPES = {Dtype.FP32: mx.float32, Dtype.BF16: mx.bfloat16, Dtype.FP16: mx.float16}

_LACKS_QQMM = "this MLX has no qqmm kernel for this device and number of rows"
_LACKS_ADDMM = "this MLX has addmm only in fp32 on the CPU"
_LACKS_GLOBAL_SCALE = "this MLX has no global scale on this device"
_NO_QQMM = (
    "Only supported on GPU with the CUDA backend",
    "[QQMatmul] NYI",
    "QQMatmul NYI",
    "QQMatmul has no",
)
_NO_GLOBAL_SCALE = (
    "Global scale is not supported on",
    "Global scale (tensor-scale nvfp4) is not supported",
    "Global scale is only supported on",
)


@dataclass(frozen=True)
class Build:
    version: tuple[int, ...]
    on_cpu: bool
    on_metal: bool

    def require(self, first: tuple[int, ...], feature: str) -> None:
        if first > self.version:
            raise Unsupported(f"MLX has {feature} from {'.'.join(map(str, first))}")


def require(case: Case, build: Build) -> None:
    if isinstance(case, Linear) and case.recipe is not Recipe.NONE:
        raise Unsupported("only TransformerEngine's linear takes a recipe")
    if isinstance(case, GroupedMM) and case.form is Form.FORWARD:
        if case.spare:
            raise Unsupported("gather_mm gives every row a group")
        if case.shuffled and not (case.rows and case.n and case.k):
            build.require((0, 30, 4), "the indexing that shuffles an empty array")
        if build.on_cpu and not _gathers(case.dtype):
            raise Unsupported("gather_mm supports only fp32 on the CPU")
    if isinstance(case, NVFP4 | Quantize):
        build.require((0, 29, 4), "NVFP4")
        if case.global_scale:
            build.require((0, 31, 0), "global scales")
    if isinstance(case, NVFP4):
        _require_product(case, build)


def refusals(case: Case) -> dict[str, str]:
    known = {"greater than the maximum allowed buffer size": "too large for one Metal buffer"}
    if isinstance(case, Linear) and case.bias and case.dtype is not Dtype.FP32:
        known["[AddMM::eval_cpu] Currently only supports float32"] = _LACKS_ADDMM
    if isinstance(case, NVFP4) and case.quantized is Operands.XW:
        known |= dict.fromkeys(_NO_QQMM, _LACKS_QQMM)
    if isinstance(case, NVFP4 | Quantize) and case.global_scale:
        known |= dict.fromkeys(_NO_GLOBAL_SCALE, _LACKS_GLOBAL_SCALE)
    return known


def _require_product(case: NVFP4, build: Build) -> None:
    if build.on_metal:
        build.require((0, 30, 3), "NVFP4 products on Metal")
    if case.quantized is Operands.W:
        if not case.global_scale:
            return
        if not case.grouped:
            raise Unsupported("quantized_matmul takes no global scale")
        build.require((0, 32, 3), "a global scale in gather_qmm")
        if build.on_cpu:
            raise Unsupported("gather_qmm takes a global scale only on a GPU")
    elif case.grouped:
        build.require((0, 32, 1), "gather_qqmm")
        if build.on_cpu:
            raise Unsupported("gather_qqmm runs only on a GPU")
    else:
        build.require((0, 30, 1), "qqmm")
        if not _multiplies_quantized(case.rows == 1):
            raise Unsupported(_LACKS_QQMM)
        if case.global_scale and not _multiplies_with_global_scales():
            raise Unsupported(_LACKS_GLOBAL_SCALE)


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
    a, index = mx.ones((1, 1, 1), DTYPES[dtype]), mx.zeros(1, mx.uint32)
    return _runs(mx.gather_mm, [a, a, index, index], ("only supports float32",))


def _qqmm_operands(rows: int) -> list[Tensor]:
    return [mx.zeros((rows, 64)), mx.zeros((8, 8), mx.uint32), mx.zeros((8, 4), mx.uint8)]


@cache
def _multiplies_quantized(one_row: bool) -> bool:
    return _runs(calls.qqmm, _qqmm_operands(1 if one_row else 2), _NO_QQMM)


@cache
def _multiplies_with_global_scales() -> bool:
    amaxes = dict.fromkeys(("global_scale_x", "global_scale_w"), mx.array(1.0))
    return _runs(lambda *given: calls.qqmm(*given, **amaxes), _qqmm_operands(1), _NO_GLOBAL_SCALE)
