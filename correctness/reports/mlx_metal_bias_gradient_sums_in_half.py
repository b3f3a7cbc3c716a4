"""MLX's sum keeps its running totals in the input's format on Metal too, and db is such a sum.

This is known from the source of 0.32.1, and has not been seen on a GPU. A long sum is shared among
at least 32 threads, so it loses far less than on the CPU.
"""

from gemmwatch import Case, Deviation, Dtype, Kind, Linear, Report, Scale, rounding_explains

HALF = (Dtype.BF16, Dtype.FP16)


def explains(case: Case, output: str, found: Deviation) -> bool:
    # Besides its share, one thread may add a run of 64 terms, and then 32 threads' totals.
    depth = min(case.terms("db"), case.terms("db") // 32 + 64 + 32)
    return rounding_explains(case, output, found, case.dtype, depth)


report = Report(
    name="mlx-metal-bias-gradient-sums-in-half",
    title="the half-precision bias gradient accumulates in half precision on Metal",
    cases=[Linear(m=(64,), n=16, k=8, dtype=dtype, bias=True) for dtype in HALF],
    ops=("linear", "matmul"),
    trigger=lambda case: case.dtype in HALF and case.terms("db") > 2,
    outputs=("db",),
    kinds=(Kind.PRECISION,),
    explains=explains,
    backend="mlx",
    scale=Scale.LAPTOP,
)
