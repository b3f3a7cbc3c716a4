"""On gfx950, hipBLASLt has no algorithm for some bf16 weight gradients that also sum the bias's.

Upstream has seen it with an fp32 weight gradient, and skips a bf16 test for the same message
(ROCm/TransformerEngine#401). No case here is known to fail, so the report has none of its own,
whose passing would announce a fix. The reported shape is in correctness/linear_bias.py.
"""

from gemmwatch import Dtype, Recipe, Report

report = Report(
    name="ROCm/TransformerEngine#634",
    title="hipBLASLt has no algorithm for a bf16 weight gradient with a fused bias gradient",
    url="https://github.com/ROCm/TransformerEngine/pull/634",
    cases=[],
    ops=("linear",),
    # Under a recipe, the bias gradient is summed apart.
    trigger=lambda case: (
        case.dtype is Dtype.BF16 and "b" in case.gradients and case.recipe is Recipe.NONE
    ),
    crashes=("Unable to find any suitable algorithms",),
    backend="te",
    device="gfx950|MI35",  # version 0.1 recorded no architecture
)
