"""Give te.Linear's fp32 NVFP4 forward GEMM a bf16 output, then upcast it.

For https://github.com/ROCm/TransformerEngine/issues/580. Import this file once, before the model
runs. Outputs keep only the 8 significant bits of bf16; the backward pass is as it was.
"""

import torch
import transformer_engine.pytorch.module.linear as linear

_general_gemm = linear.general_gemm


def general_gemm(A, B, *arguments, **options):
    # The storage classes have been renamed, but always start like this.
    nvfp4 = type(A).__name__.startswith("NVFP4Tensor")
    # The backward pass sets grad. The others name a buffer or a format that the result must have.
    bound = any(options.get(name) is not None for name in ("out", "ub", "quantization_params"))
    if not nvfp4 or bound or options.get("grad") or options.get("out_dtype") is not torch.float32:
        return _general_gemm(A, B, *arguments, **options)
    output, *rest = _general_gemm(A, B, *arguments, **options | {"out_dtype": torch.bfloat16})
    return output.float(), *rest


linear.general_gemm = general_gemm
