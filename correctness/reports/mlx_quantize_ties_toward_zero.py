"""On the CPU, MLX's quantize takes the first of two equally near E2M1 values, not the even one.

So 0.75, 1.75 and 3.5 become 0.5, 1.5 and 3, where MLX's own qqmm makes them 1, 2 and 4.
"""

from gemmwatch import Case, Deviation, Dtype, Kind, Layout, Quantize, Report, Scale

SHORTFALLS = (0.5 / 1 - 1, 1.5 / 2 - 1, 3 / 4 - 1)
BY_CHANCE = 4  # elements; a tie must also fall in a block whose scale is a power of two


def explains(case: Case, output: str, found: Deviation) -> bool:
    """Only a midpoint is wrong, and by one step. Gaussian values seldom lie on one.

    An octave holds one such midpoint at most, among the 1/(2·unit) values of the input's format.
    Their density varies by less than twice over an octave, and a few more may come by chance.
    """
    distinct = case.k if case.x is Layout.BROADCAST else case.elements
    most = 4 * case.dtype.info.unit + BY_CHANCE / distinct
    return found.relative in SHORTFALLS and (found.probe != "Gaussian" or found.share <= most)


report = Report(
    name="mlx-quantize-ties-toward-zero",
    title="quantize rounds E2M1 midpoints toward zero on the CPU",
    cases=[Quantize(m=(4,), k=32, dtype=Dtype.FP32)],
    ops=("nvfp4_quantize", "mxfp4_quantize"),
    outputs=("codes",),
    kinds=(Kind.PRECISION,),
    explains=explains,
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.0",  # the first release with E2M1 codes
    first_good="0.32.5",
)
