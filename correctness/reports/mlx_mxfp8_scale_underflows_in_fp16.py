"""On the CPU, MLX's quantize divides amax by 448 in the input's format before it rounds that up.

In fp16 the quotient is subnormal for an amax below 0.027. One that lies just above a power of two
then falls on it, so the scale is half of what it should be, and the largest values are clipped.
"""

from gemmwatch import Dtype, Kind, Report, Scale

report = Report(
    name="mlx-mxfp8-scale-underflows-in-fp16",
    title="the MXFP8 scale of a small fp16 block can be a binade too low on the CPU",
    cases=["mxfp8_quantize:m=512,k=256,dtype=fp16"],
    ops=("mxfp8_quantize",),
    trigger=lambda case: case.dtype is Dtype.FP16,
    outputs=("scales",),
    kinds=(Kind.PRECISION,),
    explains=lambda case, output, found: found.relative == -0.5,
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.32.2",  # the first release that rounds the quotient up
)
