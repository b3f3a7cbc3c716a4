"""The backends by name, for code that must not import a framework."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gemmwatch.privacy import names_a_secret


@dataclass(frozen=True)
class Adapter:
    framework: str
    """The module that must be installed."""
    module: str
    device: str
    """The class of its device in `module`."""
    kernels: str
    """The module whose function `kernels` lists them for a device."""
    automatic: bool = True
    """Whether it may be opened without being named."""


# Best device first: without a name, the first that opens is used.
BACKENDS = {
    "torch-cuda": Adapter("torch", "torch_cuda", "TorchCuda", "torch_kernels"),
    "torch-mps": Adapter("torch", "torch_mps", "TorchMps", "torch_kernels"),
    "torch-cpu": Adapter("torch", "torch_cpu", "TorchCpu", "torch_kernels"),
    "mlx": Adapter("mlx", "mlx_device", "Mlx", "mlx_kernels"),
    # Its pure-Python wheel installs anywhere, and where it does run, so does torch-cuda.
    "te": Adapter(
        "transformer_engine", "te_device", "TransformerEngine", "te_kernels", automatic=False
    ),
}

_NAME_ONLY = "(set)"


@dataclass(frozen=True)
class _Library:
    """The variables of one library that change numerics, speed or the choice of kernel."""

    backends: tuple[str, ...]
    prefixes: tuple[str, ...]
    """Of its variables. One that is not known may be a new switch, or may hold anything."""
    known: str
    """A regular expression for the whole names of those whose values are recorded."""
    paths: tuple[str, ...] = ()
    """Those that choose kernels through a file or a folder, whose path is not published."""


_LIBRARIES = (
    # Threads and the CPU's BLAS, which every worker loads.
    _Library(
        tuple(BACKENDS),
        ("OMP_",),
        "OMP_(NUM_THREADS|WAIT_POLICY|DYNAMIC|PROC_BIND|PLACES|SCHEDULE|THREAD_LIMIT|STACKSIZE"
        "|NESTED|MAX_ACTIVE_LEVELS)|MKL_(CBWR|ENABLE_INSTRUCTIONS|NUM_THREADS)"
        "|OPENBLAS_(CORETYPE|NUM_THREADS)|VECLIB_MAXIMUM_THREADS",
    ),
    _Library(("torch-cuda", "torch-mps", "torch-cpu"), (), "TORCHAO_FORCE_SKIP_LOADING_SO_FILES"),
    _Library(
        ("torch-cpu",),
        ("DNNL_", "ONEDNN_"),
        "(DNNL|ONEDNN)_(MAX_CPU_ISA|CPU_ISA_HINTS|DEFAULT_FPMATH_MODE|PRIMITIVE_CACHE_CAPACITY)"
        "|ATEN_CPU_CAPABILITY|TORCH_MKLDNN_MATMUL_MIN_(DIM|SIZE)",
    ),
    _Library(
        ("torch-mps",),
        ("PYTORCH_MPS_",),
        "PYTORCH_MPS_(FAST_MATH|PREFER_METAL|(HIGH|LOW)_WATERMARK_RATIO)"
        "|PYTORCH_ENABLE_MPS_FALLBACK",
    ),
    _Library(
        ("torch-cuda", "te", "mlx"),
        ("CUBLAS_", "CUBLASLT_"),
        "CUBLAS_(WORKSPACE_CONFIG|EMULATION_STRATEGY|EMULATE_(SINGLE|DOUBLE)_PRECISION)"
        "|CUBLASLT_(WORKSPACE_SIZE|HEURISTICS_CACHE_CAPACITY)|NVIDIA_TF32_OVERRIDE",
    ),
    _Library(
        ("torch-cuda", "te"),
        ("HIPBLASLT_", "ROCBLAS_", "TENSILE_"),
        "HIPBLASLT_(ALLOW_TF32|WORKSPACE_SIZE)|ROCM_ALLOW_GROUP_GEMM_CK"
        "|ROCBLAS_(INTERNAL_FP16_ALT_IMPL(_RNZ)?|USE_HIPBLASLT(_BATCHED)?|DEFAULT_ATOMICS_MODE)"
        "|TORCH_BLAS_PREFER_(CUBLASLT|HIPBLASLT)|TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"
        "|PYTORCH_TUNABLEOP_(ENABLED|TUNING)|DISABLE_ADDMM_(CUDA|HIP)_LT"
        r"|HSA_OVERRIDE_GFX_VERSION(_\d+)?|HSA_XNACK|HIP_FORCE_DEV_KERNARG"
        "|TENSILE_(SOLUTION_SELECTION_METHOD|STREAMK_(DYNAMIC_GRID|FIXED_GRID|MAX_CUS))",
        (
            "HIPBLASLT_TENSILE_LIBPATH",
            "HIPBLASLT_TUNING_OVERRIDE_FILE",
            "PYTORCH_TUNABLEOP_FILENAME",
            "ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH",
            "ROCBLAS_TENSILE_LIBPATH",
        ),
    ),
    _Library(
        ("te",),
        ("NVTE_", "TE_HIPBLASLT_"),
        "NVTE_(ALLOW_NONDETERMINISTIC_ALGO|BACKWARD_OVERRIDE|DISABLE_NVRTC|EXT_MARGIN_SM"
        "|GEMM_BACKEND|USE_CAST_TRANSPOSE_TRITON"
        "|FUSED_ATTN|TORCH_COMPILE|UNFUSED_FP8_UPDATE|MXFP8_PER_TILE_SWIZZLE"
        "|USE_(FAST_MATH|HIPBLASLT|ROCBLAS|(CUTLASS|CK|HIPKITTENS)_GROUPED_GEMM|GROUPED_GEMM_TRITON)"
        "|NVFP4_(DISABLE_(RHT|2D_QUANTIZATION|STOCHASTIC_ROUNDING)|ROW_SCALED_ACTIVATION"
        "|4OVER6(_E4M3_USE_256|_ERR_MODE|_ERR_USE_FAST_MATH)?))"
        "|TE_HIPBLASLT_(ALGO_SELECTION|TUNING_(ALGO|RUN)_COUNT)",
        ("TE_HIPBLASLT_ALGO_LOAD",),
    ),
    _Library(
        ("mlx",),
        ("MLX_",),
        "MLX_(ENABLE_TF32|DISABLE_COMPILE|METAL_(GPU_ARCH|FAST_SYNCH)|MAX_(OPS|MB)_PER_BUFFER"
        "|BFS_MAX_WIDTH|USE_CUDA_GRAPHS|CUDA_GRAPH_CACHE_SIZE)",
    ),
)


def switches(variables: Mapping[str, str], backend: str) -> dict[str, str]:
    """The variables that bear on a backend, as they may be published.

    Only a known switch keeps its value. A secret is left out, and so is a path that chooses no
    kernels.
    """
    libraries = [each for each in _LIBRARIES if backend in each.backends]
    found = {}
    for name, value in sorted(variables.items()):
        if any(name in each.paths for each in libraries):
            found[name] = _NAME_ONLY
        elif "/" in value or names_a_secret(name):
            continue
        elif any(re.fullmatch(each.known, name) for each in libraries):
            found[name] = value
        elif any(name.startswith(each.prefixes) for each in libraries):
            found[name] = _NAME_ONLY
    return found


def public_switches(recorded: Mapping[str, str], backend: str) -> dict[str, str]:
    """A platform's switches without the variables that `switches` would not have recorded.

    The rest are flags that the backend read from its library, and have names in lower case.
    """
    flags = {name: value for name, value in recorded.items() if name[:1].islower()}
    return switches(recorded, backend) | flags
