"""A dense LLM's projections, trained in NVFP4: the times include quantising the operands."""

from gemmwatch import DENSE, Case, Dtype, Grad, Linear, Pass, Recipe, Scale


def cases(scale: Scale) -> list[Case]:
    """Only server GPUs have recipes, so `asv run`, which takes the CPU's cases, has none."""
    if scale is not Scale.SERVER:
        return []
    model = DENSE[scale]
    down = {"m": model.training, "n": model.hidden, "k": model.intermediate, "dtype": Dtype.BF16}
    return [
        Linear(**down, recipe=recipe, **timed)
        for recipe in (Recipe.NVFP4, Recipe.NVFP4_DEFAULT)
        for timed in ({"grad": Grad.NONE}, {"time": Pass.BACKWARD})
    ]
