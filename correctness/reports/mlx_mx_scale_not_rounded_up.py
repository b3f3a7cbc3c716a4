"""MLX's MX quantiser rounds log2(amax / largest code) toward zero, and from 0.29.4 to nearest.

No published rule does either. A block's largest values then saturate, by up to half of their size.
"""

from gemmwatch import Case, Deviation, Kind, ProbeKind, Report, Scale


def explains(case: Case, output: str, found: Deviation) -> bool:
    """One binade, to either side of whichever rule comes nearest.

    Where mlx-mxfp8-scale-wraps strikes the same scales, their error says nothing of this fault.
    """
    wraps = case.op == "mxfp8_quantize" and found.probe is ProbeKind.WIDE
    return wraps or found.relative in (-0.5, 1)


report = Report(
    name="mlx-mx-scale-not-rounded-up",
    title="quantize chooses MX scales under which the largest values are clipped",
    cases=["mxfp4_quantize:m=32,k=256,dtype=fp32"],
    ops=("mxfp4_quantize", "mxfp8_quantize"),
    outputs=("scales",),
    kinds=(Kind.PRECISION,),
    explains=explains,
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.0",  # the oldest release tested
    first_good="0.32.2",
)
