"""On the CPU, MLX's quantize does not clamp an MXFP8 scale's exponent before it makes a byte of it.

A block whose amax is below 448 * 2^-128, about 1.3e-36, gets a scale near 2^127, or NaN.
"""

from gemmwatch import Dtype, Kind, ProbeKind, Report, Scale

report = Report(
    name="mlx-mxfp8-scale-wraps",
    title="the MXFP8 scale of a tiny block wraps round to a huge one on the CPU",
    cases=["mxfp8_quantize:m=128,k=256,dtype=fp32"],
    ops=("mxfp8_quantize",),
    trigger=lambda case: case.dtype is not Dtype.FP16,  # which holds no such value
    outputs=("scales", "codes"),
    kinds=(Kind.PRECISION,),
    explains=lambda case, output, found: found.probe is ProbeKind.WIDE,
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.4",  # the first release with MXFP8
)
