"""The gradients of affine scales and biases end in a sum over each group, by MLX's `sum`.

On the CPU that keeps its running total in the input's format, as it does for a linear's bias.
"""

from gemmwatch import Dtype, Kind, Report, Scale, rounding_explains

report = Report(
    name="mlx-scale-gradients-sum-in-half",
    title="the gradients of affine scales and biases accumulate in half precision on the CPU",
    cases=["affine:m=4,n=64,k=256,dtype=fp16,quantized=w,bits=4,group=128,grad=w"],
    ops=("affine",),
    trigger=lambda case: case.dtype is not Dtype.FP32 and "w_scales" in case.gradients,
    outputs=("dw_scales", "dw_biases"),
    kinds=(Kind.PRECISION,),
    explains=lambda case, output, found: rounding_explains(
        case, output, found, case.dtype, depth=case.group
    ),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.0",  # the oldest release tested
    first_good="0.32.3",
)
