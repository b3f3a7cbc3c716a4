"""MLX's sum keeps its running total in the input's format on the CPU, and db is such a sum.

The gradient of 4096 ones is 256 in bf16 and 2048 in fp16.
"""

from gemmwatch import Dtype, Kind, Linear, Report, Scale, rounding_explains

HALF = (Dtype.BF16, Dtype.FP16)

report = Report(
    name="mlx-bias-gradient-sums-in-half",
    title="the half-precision bias gradient accumulates in half precision on the CPU",
    cases=[Linear(m=(64,), n=16, k=8, dtype=dtype, bias=True) for dtype in HALF],
    ops=("linear", "matmul"),
    trigger=lambda case: case.dtype in HALF and case.terms("db") > 2,
    outputs=("db",),
    kinds=(Kind.PRECISION,),
    explains=lambda case, output, found: rounding_explains(
        case, output, found, case.dtype, depth=case.terms("db")
    ),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.26.5",  # the oldest release tested
    first_good="0.32.3",
)
