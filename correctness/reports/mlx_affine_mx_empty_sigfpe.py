"""On the CPU, MLX's affine and MX products divide by the extents of empty operands."""

from gemmwatch import Operands, Report, Scale

report = Report(
    name="mlx-affine-mx-empty-sigfpe",
    title="an empty affine or MX product kills the process on the CPU",
    cases=["affine:m=0,n=8,k=64,dtype=fp32,quantized=w,bits=4,group=64"],
    ops=("affine", "mxfp4", "mxfp8"),
    trigger=lambda case: (
        case.quantized is Operands.W
        and (case.n * case.k == 0 or (case.rows == 0 and not case.grouped))
    ),
    crashes=("killed by SIGFPE",),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.0",  # the oldest release tested
    first_good="0.32.5",
)
