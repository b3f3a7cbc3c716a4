"""MLX's CPU kernels step through NVFP4 rows 32 at a time, as for MXFP4, and so past their end.

With an odd number of blocks in a row, the forward pass reads beyond the weights, and the input
gradient writes beyond its result. How the process ends depends on what lay there.
"""

from gemmwatch import NVFP4, REPEATED_CALLS, Dtype, Operands, Report, Scale

report = Report(
    name="mlx-nvfp4-overruns-odd-blocks",
    title="NVFP4 products overrun their buffers on the CPU when k is not a multiple of 32",
    cases=[
        NVFP4(m=(64,), n=64, k=16, dtype=Dtype.FP32, quantized=Operands.W, calls=REPEATED_CALLS)
    ],
    ops=("nvfp4",),
    trigger=lambda case: case.k % 32 != 0 and case.rows * case.n > 0,
    crashes=("killed by SIGSEGV", "killed by SIGABRT", "killed by SIGBUS", "hung: "),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.4",  # the first release with NVFP4
    first_good="0.30.3",
)
