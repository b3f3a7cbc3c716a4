"""The backends by name, for code that must not import a framework."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Adapter:
    framework: str
    """The module that must be installed."""
    module: str
    factory: str
    device: str = ""
    """As the framework names it, if it has to be told."""
    automatic: bool = True
    """Whether it may be opened without being named."""


# Best device first: without a name, the first that opens is used.
BACKENDS = {
    "torch-cuda": Adapter("torch", "torch_cuda", "TorchCuda", "cuda"),
    "torch-mps": Adapter("torch", "torch_mps", "TorchMps", "mps"),
    "torch-cpu": Adapter("torch", "torch_cpu", "TorchCpu", "cpu"),
    "mlx": Adapter("mlx", "mlx", "Mlx"),
    # Its pure-Python wheel installs anywhere, and where it does run, so does torch-cuda.
    "te": Adapter("transformer_engine", "te", "TransformerEngine", "cuda", automatic=False),
}

_SWITCHES = (
    "ATEN_CPU_CAPABILITY",
    "CUBLAS_",
    "CUBLASLT_",
    "DNNL_",
    "HIPBLASLT_",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_NUM_THREADS",
    "MLX_",
    "NVIDIA_TF32_OVERRIDE",
    "NVTE_",
    "OMP_",
    "ONEDNN_",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_NUM_THREADS",
    "PYTORCH_ENABLE_MPS_FALLBACK",
    "PYTORCH_MPS_",
    "PYTORCH_TUNABLEOP_ENABLED",
    "ROCBLAS_",
    "ROCM_ALLOW_GROUP_GEMM_CK",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "TORCH_BLAS_PREFER_",
    "VECLIB_MAXIMUM_THREADS",
)
_PRIVATE = ("KEY", "PASSWORD", "SECRET", "TOKEN")


def switches(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that change numerics or the choice of kernel.

    Records are published, so anything that looks like a path, an address or a secret stays out.
    """
    return {
        name: value
        for name, value in sorted(variables.items())
        if name.startswith(_SWITCHES)
        and "/" not in value
        and not any(word in name for word in _PRIVATE)
    }
