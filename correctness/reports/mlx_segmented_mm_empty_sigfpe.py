"""On the CPU, MLX's segmented_mm divides by zero if a segment has terms but the result is empty.

The weight gradient of gather_mm with sorted indices is a segmented_mm.
"""

from gemmwatch import Dtype, GroupedMM, Report, Scale

report = Report(
    name="mlx-segmented-mm-empty-sigfpe",
    title="segmented_mm with an empty result kills the process on the CPU",
    cases=[GroupedMM(m=(3, 4), n=0, k=8, dtype=Dtype.FP32)],
    ops=("grouped_mm",),
    trigger=lambda case: (
        case.n * case.k == 0 and any(case.m) and "dw" in case.outputs and not case.shuffled
    ),
    crashes=("killed by SIGFPE",),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.26.5",  # the oldest release tested
)
