"""On gfx942 and gfx950, an NVFP4 layer with fp32 parameters goes wrong after a backward pass.

Some columns are huge or non-finite, now and then. The sequence runs as reported; without the bias,
with which later commits take another kernel; and without the recipe, for backends that have none.
It also runs on four ranks, where the fault was first seen.
"""

from gemmwatch import (
    REPEATED_CALLS,
    Dtype,
    Grad,
    Layout,
    Linear,
    Parallel,
    Recipe,
    Report,
    Sequence,
)


def sequence(recipe: Recipe, bias: bool = True, **split: object) -> Sequence:
    layer = {"m": (32,), "k": 128, "dtype": Dtype.FP32, "bias": bias, "recipe": recipe, **split}
    return Sequence(
        (
            Linear(**layer, n=128, grad=Grad.NONE),
            Linear(**layer, n=128, dy=Layout.SCALAR),  # sum().backward()
            Linear(**layer, n=128, grad=Grad.NONE, calls=REPEATED_CALLS),
            Linear(**layer, n=32, grad=Grad.NONE, calls=REPEATED_CALLS),
        )
    )


report = Report(
    name="ROCm/TransformerEngine#580",
    title="the fp32 forward pass is wrong after a backward pass",
    url="https://github.com/ROCm/TransformerEngine/issues/580",
    cases=[
        sequence(Recipe.NVFP4),
        sequence(Recipe.NVFP4, bias=False),
        sequence(Recipe.NVFP4, ranks=4, parallel=Parallel.ROW),
        sequence(Recipe.NONE),
    ],
    workarounds=("te_bf16_then_upcast", "bf16_then_upcast"),
    ops=("linear",),
    trigger=lambda case: case.dtype is Dtype.FP32,
    outputs=("y",),
    after_backward=True,
    backend="te",
    device="gfx942|gfx950|MI3",  # version 0.1 recorded no architecture
)
