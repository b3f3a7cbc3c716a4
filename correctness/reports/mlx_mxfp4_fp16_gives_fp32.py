"""MLX promotes the type of x with bf16 in an MXFP4 product, so an fp16 x gives an fp32 result."""

from gemmwatch import Dtype, Report, Scale

report = Report(
    name="mlx-mxfp4-fp16-gives-fp32",
    title="an MXFP4 product of an fp16 input has an fp32 result",
    cases=["mxfp4:m=4,n=32,k=64,dtype=fp16,quantized=w,grad=none"],
    ops=("mxfp4",),
    trigger=lambda case: case.dtype is Dtype.FP16,
    outputs=("y", "dx"),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.29.0",  # the first release with MXFP4
    first_good="0.29.4",
)
