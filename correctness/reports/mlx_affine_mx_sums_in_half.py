"""MLX's CPU kernels for affine and MX weights keep their products and sums in the format of x.

An affine sum of ones in bf16 stops at 256. The MX kernels add a block at a time in y.
"""

from gemmwatch import Case, Deviation, Dtype, Kind, ProbeKind, Report, Scale, rounding_explains

HALF = (Dtype.BF16, Dtype.FP16)


def explains(case: Case, output: str, found: Deviation) -> bool:
    if case.op == "mxfp8" and case.dtype is Dtype.FP16 and found.probe is ProbeKind.WIDE:
        return True  # x times a code of up to 448 overflows before it is scaled
    block = case.block_format.block
    by_block = output == "y" and case.op != "affine"
    depth = block + case.k // block if by_block else case.terms(output)
    return rounding_explains(case, output, found, case.dtype, depth)


report = Report(
    name="mlx-affine-mx-sums-in-half",
    title="half-precision affine and MX products accumulate in half precision on the CPU",
    cases=[
        "affine:m=4,n=32,k=256,dtype=bf16,quantized=w,bits=4,group=64",
        "mxfp4:m=4,n=32,k=256,dtype=fp16,quantized=w",
    ],
    ops=("affine", "mxfp4", "mxfp8"),
    trigger=lambda case: case.dtype in HALF and case.rows * case.n * case.k > 0,
    outputs=("y", "dx"),
    kinds=(Kind.PRECISION,),
    explains=explains,
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.0",  # the oldest release tested
    first_good="0.32.5",
)
