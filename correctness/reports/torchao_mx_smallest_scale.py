"""torchao's to_mx stores a scale of 2^-127, but divides the block by 2^-126.

So a block with that scale decodes to half its values. This is in torchao 0.18.0, with every
version of torch.
"""

from gemmwatch import Case, Deviation, Kind, ProbeKind, Report


def explains(case: Case, output: str, found: Deviation) -> bool:
    """Half a value, once both are rounded to a code; at the least code, that may be zero."""
    return found.probe is ProbeKind.WIDE and -1 <= found.relative <= -0.25


report = Report(
    name="torchao-mx-smallest-scale",
    title="torchao's MX quantiser halves a block whose scale is 2^-127",
    cases=["mxfp8_quantize:m=2x9,k=96,dtype=fp32"],
    ops=("mxfp8_quantize", "mxfp4_quantize"),
    outputs=("codes",),
    kinds=(Kind.PRECISION,),
    explains=explains,
    backend="torch",
)
