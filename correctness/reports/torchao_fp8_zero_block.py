"""torchao's Float8Tensor.from_hp divides by amax / 448, which is 0 for a block of zeros.

So a padded row becomes NaN, unless the caller passes hp_value_lb. This is in torchao 0.18.0, with
every version of torch.
"""

from gemmwatch import Case, Deviation, Kind, ProbeKind, Report


def explains(case: Case, output: str, found: Deviation) -> bool:
    """Only the wide-range probe has blocks of zeros. The first wrong code is no finite multiple."""
    return found.probe is ProbeKind.WIDE and found.relative > 1e6


report = Report(
    name="torchao-fp8-zero-block",
    title="torchao's FP8 quantiser turns a block of zeros into NaN",
    cases=["fp8_quantize:m=64,k=16,dtype=fp32,scales=row"],
    ops=("fp8_quantize",),
    outputs=("codes",),
    kinds=(Kind.PRECISION,),
    explains=explains,
    backend="torch",
)
