"""MLX's MX quantiser rounds log2(amax / largest code) toward zero, and from 0.29.4 to nearest.

No published rule does either. A block's largest values then saturate, by up to half of their size.
"""

from gemmwatch import Kind, Report, Scale

report = Report(
    name="mlx-mx-scale-not-rounded-up",
    title="quantize chooses MX scales under which the largest values are clipped",
    cases=["mxfp4_quantize:m=32,k=256,dtype=fp32"],
    ops=("mxfp4_quantize", "mxfp8_quantize"),
    outputs=("scales",),
    kinds=(Kind.PRECISION,),
    # One binade, to either side of whichever rule comes nearest.
    explains=lambda case, output, found: found.relative in (-0.5, 1),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.0",  # the oldest release tested
    first_good="0.32.2",
)
