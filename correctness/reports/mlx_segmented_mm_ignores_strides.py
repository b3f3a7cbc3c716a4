"""MLX's half-precision segmented_mm takes a segment's length for a stride on the CPU.

That misplaces the elements of an operand whose contracted axis is the innermost in memory: a
transposed x or dy, or a dy with gaps, which MLX copies into that order.
"""

from gemmwatch import Dtype, Form, GroupedMM, Layout, Report, Scale

SHAPE = {"m": (3, 5), "n": 8, "k": 8, "form": Form.WGRAD}
SWAPPED = (Layout.TRANSPOSED, Layout.PERMUTED)
SPARED = (Layout.CONTIGUOUS, Layout.OFFSET, Layout.SCALAR)  # a scalar reads the same anywhere

report = Report(
    name="mlx-segmented-mm-ignores-strides",
    title="half-precision segmented_mm reads the wrong elements on the CPU",
    cases=[
        GroupedMM(**SHAPE, dtype=Dtype.BF16, dy=Layout.TRANSPOSED),
        GroupedMM(**SHAPE, dtype=Dtype.FP16, x=Layout.TRANSPOSED),
    ],
    ops=("grouped_mm",),
    trigger=lambda case: (
        case.form is Form.WGRAD
        and case.dtype is not Dtype.FP32
        and any(0 < size < case.rows for size in case.m)
        and ((case.x in SWAPPED and case.k > 1) or (case.dy not in SPARED and case.n > 1))
    ),
    outputs=("dw",),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.26.5",  # the oldest release tested
    first_good="0.32.5",
)
