"""The blind sweep of a linear that quantises to FP8 or MXFP8 inside, which only servers have."""

from collections.abc import Iterator

from gemmwatch import REPEATED_CALLS, Case, Dtype, Grad, Layout, Linear, Recipe, Scale, pairwise

# By recipe, the multiple that every size must be.
STEPS = {Recipe.FP8: 16, Recipe.FP8_DELAYED: 16, Recipe.FP8_BLOCK: 16, Recipe.MXFP8: 32}
BACKWARD = [{}, {"grad": Grad.X}, {"grad": Grad.W}, {"dy": Layout.SCALAR}, {"dy": Layout.SLICED}]


def cases(scale: Scale) -> list[Case]:
    if scale is not Scale.SERVER:
        return []
    return [case for recipe, step in STEPS.items() for case in of_recipe(recipe, step)]


def of_recipe(recipe: Recipe, step: int) -> Iterator[Case]:
    """Both sides of the 128 of a block, each axis past 2^16, and a size that fills a GPU."""
    for row in pairwise(
        f"recipe shapes {recipe}",
        m=[(step,), (128,), (128 + step,), (2, 32)],
        sides=[(step, 96), (128, 128), (256, 256 + step)],
        dtype=list(Dtype),
        x=[Layout.CONTIGUOUS, Layout.TRANSPOSED],
        bias=[False, True],
        backward=BACKWARD,
    ):
        (n, k), backward = row.pop("sides"), row.pop("backward")
        yield Linear(n=n, k=k, **row, **backward, recipe=recipe)
    common = {"dtype": Dtype.BF16, "recipe": recipe}
    for m, n, k in ((65664, 128, 128), (128, 65664, 128), (128, 128, 65664), (1152, 1280, 1408)):
        yield Linear(m=(m,), n=n, k=k, **common)
    yield Linear(m=(128,), n=128, k=128, bias=True, calls=REPEATED_CALLS, **common)
