"""MLX's CPU kernels for NVFP4 keep their products and running sums in the format of x.

A sum of ones in bf16 stops at 4096 in y, which adds a block at a time, and at 256 in dx.
"""

from gemmwatch import (
    NVFP4,
    Case,
    Deviation,
    Dtype,
    Kind,
    Operands,
    Report,
    Scale,
    rounding_explains,
)

HALF = (Dtype.BF16, Dtype.FP16)


def explains(case: Case, output: str, found: Deviation) -> bool:
    block = case.block_format.block
    depth = block + case.k // block if output == "y" else case.terms(output)
    return rounding_explains(case, output, found, case.dtype, depth)


report = Report(
    name="mlx-nvfp4-sums-in-half",
    title="half-precision NVFP4 products accumulate in half precision on the CPU",
    cases=[NVFP4(m=(4,), n=32, k=256, dtype=dtype, quantized=Operands.W) for dtype in HALF],
    workarounds=("nvfp4_in_fp32",),
    ops=("nvfp4",),
    trigger=lambda case: case.dtype in HALF and case.rows * case.n * case.k > 0,
    outputs=("y", "dx"),
    kinds=(Kind.PRECISION,),
    explains=explains,
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.30.3",  # the first release whose CPU kernels decode NVFP4
    first_good="0.32.5",
)
