"""On the CPU, MLX's quantized_matmul and gather_qmm divide by the extents of empty operands."""

from gemmwatch import NVFP4, Dtype, Operands, Report, Scale

report = Report(
    name="mlx-nvfp4-empty-sigfpe",
    title="an empty NVFP4 product kills the process on the CPU",
    cases=[NVFP4(m=(0,), n=8, k=32, dtype=Dtype.FP32, quantized=Operands.W)],
    ops=("nvfp4",),
    trigger=lambda case: (
        case.quantized is Operands.W
        and (case.n * case.k == 0 or (case.rows == 0 and not case.grouped))
    ),
    crashes=("killed by SIGFPE",),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.4",  # the first release with NVFP4
    first_good="0.32.5",
)
