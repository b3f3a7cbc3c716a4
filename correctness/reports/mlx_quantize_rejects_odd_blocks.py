"""On the CPU, MLX's quantize packs codes 32 at a time, though an NVFP4 block has 16.

Its documentation asks only that 16 divides the last axis.
"""

from gemmwatch import Dtype, Quantize, Report, Scale

report = Report(
    name="mlx-quantize-rejects-odd-blocks",
    title="quantize raises for an odd number of NVFP4 blocks on the CPU",
    cases=[Quantize(m=(1,), k=16, dtype=Dtype.FP32)],
    ops=("nvfp4_quantize",),
    trigger=lambda case: case.elements % 32 != 0,
    crashes=("[reshape] Cannot reshape array of size",),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.4",  # the first release with NVFP4
)
