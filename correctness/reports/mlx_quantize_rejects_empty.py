"""On the CPU, MLX's quantize is composed of other ops, and one of them rejects an empty array.

Which one depends on the release.
"""

from gemmwatch import Dtype, Quantize, Report, Scale

report = Report(
    name="mlx-quantize-rejects-empty",
    title="quantize raises for an empty array on the CPU",
    cases=[Quantize(m=(0,), k=32, dtype=Dtype.FP32)],
    ops=("nvfp4_quantize", "mxfp4_quantize", "mxfp8_quantize"),
    trigger=lambda case: case.elements == 0,
    crashes=(
        "[max] Cannot max reduce zero size array",
        "[argmin] Cannot argmin reduce zero size array",
        "[reshape] Cannot infer the shape of an empty array",
    ),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.0",  # the first release with MXFP4
)
