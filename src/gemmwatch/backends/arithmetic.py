"""The usual contract of each backend's products, from plain facts about a process.

This file imports no framework, so that `audit` can judge another process's calls by it.
"""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gemmwatch.backends import mlx_metal
from gemmwatch.devices import metal
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype

_TF32_BITS, _BF16_BITS = 11, 8
_OPERAND_BITS = {"bf16": _BF16_BITS, "tf32": _TF32_BITS}
_MATH_MODES = ("ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE")
_SPLIT_OPERANDS = (
    "hipBLASLt emulates TF32 with two bf16 parts of each operand, and inf - inf is NaN"
)
_CUBLAS_PARTIALS = 64  # torch and MLX both leave cuBLASLt's split-K reductions on
_M5_FAMILY = 10
_SHORT_FP8_SUMS = (8, 9)  # the capabilities of Ada and Hopper
_FP8_SUM_BITS = 14
_PROMOTED_TERMS = 128  # CUTLASS adds its totals to fp32 ones after four instructions of 32 terms


@dataclass(frozen=True)
class Arithmetic:
    """What decides how a device multiplies. Each method gives `Device.contract` of one backend."""

    variables: Mapping[str, str]
    """The process's environment."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """Those of `torch_state.lossy_settings` that the user chose."""
    architecture: str = ""
    """Of an AMD GPU, such as gfx942, or of any GPU as MLX names it."""
    version: tuple[int, ...] = ()
    """Of MLX."""
    capability: int = 0
    """The major compute capability of an NVIDIA GPU."""

    def torch_cpu(self, dtype: Dtype, gradient: str = "") -> Contract:
        modes = [self.variables.get(name, "") for name in _MATH_MODES]
        modes.append(self.settings.get("fp32_precision", ""))
        narrowed = dtype is Dtype.FP32
        bits = min(_OPERAND_BITS.get(mode.lower(), 24) for mode in modes) if narrowed else 24
        # The bf16 dot-product instructions of x86 and Arm flush subnormals whatever the mode.
        flushes = dtype is Dtype.BF16 or bits < 24
        # db is a plain sum, so it passes through no matrix unit.
        return Contract(operand_bits=24 if gradient == "db" else bits, flushes=flushes)

    def torch_cuda(self, dtype: Dtype, gradient: str = "") -> Contract:
        forced = self.variables.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1"
        contract = self._blas(dtype, tf32=forced or "fp32_precision" in self.settings)
        if gradient == "db":  # torch's own sum, in fp32
            return Contract()
        if dtype is not Dtype.FP16:
            return contract
        alternate = self.variables.get("ROCBLAS_INTERNAL_FP16_ALT_IMPL")
        if self._is_amd("gfx90a") and gradient and alternate != "0":
            # The backward pass goes through bf16 so that it does not flush fp16's subnormals.
            contract = replace(contract, operand_bits=_BF16_BITS, flushes=False)
        elif self._is_amd("gfx90a") and alternate == "1":
            # It may still flush, since hipBLASLt does not read the variable.
            contract = replace(contract, operand_bits=_BF16_BITS)
        return replace(contract, narrow_accumulator="allow_fp16_accumulation" in self.settings)

    def torch_mps(self, dtype: Dtype, gradient: str = "") -> Contract:
        # Metal's specification lets the subnormals of every format flush. Apple does not document
        # the adders of its matrix units, through which db, a plain sum, does not pass.
        units = gradient != "db" and metal.supports_apple_family(_M5_FAMILY)
        return Contract(flushes=True, truncates=units)

    def te(self, dtype: Dtype, gradient: str = "", may_be_tf32: bool = True) -> Contract:
        """That of torch's BLAS library, without torch's switches. db may come from an epilogue."""
        tf32 = not self._is_amd("gfx") and self.variables.get("NVIDIA_TF32_OVERRIDE") != "0"
        contract = self._blas(dtype, tf32 and dtype is Dtype.FP32 and may_be_tf32)
        if gradient and dtype is Dtype.FP16 and self._is_amd("gfx90a"):
            # ROCm's fork goes through bf16 with rocBLAS, and flushes with hipBLASLt.
            return replace(contract, operand_bits=_BF16_BITS)
        return contract

    def scaled(self, device: str, dtype: Dtype, fp8: bool = True, fast: bool = False) -> Contract:
        """Of a product of codes under scales, on torch's cpu, mps or cuda, or in TE.

        `fp8` is false for microscaled codes, which no unit with a short accumulator takes.
        """
        if device == "mps":
            return self.torch_mps(dtype)
        if device == "cpu":  # which decodes to fp32, and multiplies that
            single = self.torch_cpu(Dtype.FP32)
            return replace(single, flushes=single.flushes or dtype is Dtype.BF16)
        # torch's switches for reduced-precision reductions do not reach its scaled products.
        usual = Contract(truncates=True, partials=_CUBLAS_PARTIALS, own_partials=True)
        if not (fp8 and self.capability in _SHORT_FP8_SUMS):
            return usual
        promoted = 0 if fast else _PROMOTED_TERMS
        return replace(usual, accumulator_bits=_FP8_SUM_BITS, promotes_every=promoted)

    def mlx_cpu(self, dtype: Dtype, gradient: str = "") -> Contract:
        return Contract()

    def mlx_metal(self, dtype: Dtype, gradient: str = "") -> Contract:
        macos = platform.mac_ver()[0]
        units = mlx_metal.uses_matrix_units(self.architecture, self.version, macos)
        units = units and gradient != "db"  # a plain sum
        bits = _TF32_BITS if units and self._mlx_takes_tf32(dtype) else 24
        # Metal's specification lets the subnormals of every format flush.
        return Contract(bits, flushes=True, truncates=units)

    def mlx_cuda(self, dtype: Dtype, gradient: str = "") -> Contract:
        if gradient == "db":  # a plain sum
            return Contract()
        tf32 = self._mlx_takes_tf32(dtype) and self.variables.get("NVIDIA_TF32_OVERRIDE") != "0"
        return self._blas(dtype, tf32)

    def _mlx_takes_tf32(self, dtype: Dtype) -> bool:
        return dtype is Dtype.FP32 and self.variables.get("MLX_ENABLE_TF32") != "0"

    def _is_amd(self, *families: str) -> bool:
        return self.architecture.startswith(families)

    def _blas(self, dtype: Dtype, tf32: bool) -> Contract:
        half = dtype is not Dtype.FP32
        split = tf32 and not half and self._is_amd("gfx95", "gfx125")
        return Contract(
            operand_bits=_TF32_BITS if tf32 else 24,
            # TF32 keeps the top bits of a subnormal, so often none.
            flushes=self._is_amd("gfx90a") if half else tf32,
            truncates=half or tf32 or self._is_amd("gfx"),
            partials=_CUBLAS_PARTIALS if half else 0,
            nan_for_infinity=_SPLIT_OPERANDS if split else "",
        )
