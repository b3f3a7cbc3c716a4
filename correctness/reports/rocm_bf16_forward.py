"""ROCm's TransformerEngine avoids its corrupt fp32 forward pass by computing it in bf16.

This is read from its source, and has not been seen on a device.
"""

from gemmwatch import Dtype, Grad, Kind, Linear, Recipe, Report, rounding_explains

report = Report(
    name="rocm-te-bf16-forward",
    title="an fp32 NVFP4 layer with a bias has only the accuracy of bf16",
    cases=[],
    large_cases=[
        Linear(
            m=(32,), n=128, k=128, dtype=Dtype.FP32, bias=True, recipe=Recipe.NVFP4, grad=Grad.NONE
        )
    ],
    ops=("linear",),
    trigger=lambda case: case.dtype is Dtype.FP32 and case.bias and case.recipe is not Recipe.NONE,
    outputs=("y",),
    kinds=(Kind.PRECISION,),
    # Its sums are still in fp32. Only the bias is added in bf16.
    explains=lambda case, output, found: rounding_explains(
        case, output, found, Dtype.BF16, depth=2
    ),
    backend="te",
    device="gfx942|gfx950|MI3",  # version 0.1 recorded no architecture
)
