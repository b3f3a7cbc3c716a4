"""Choose the check that a case needs."""

from gemmwatch.checks.caller import Caller
from gemmwatch.checks.product import GemmCheck
from gemmwatch.checks.quantizer import check_quantize
from gemmwatch.checks.recipe import RecipeCheck
from gemmwatch.ops.cases import Case, Gemm, Linear, Quantize, Recipe
from gemmwatch.records.record import Record


def check(caller: Caller, case: Case) -> Record:
    """The faults and facts of one case; the caller of this fills in the id and the status."""
    if isinstance(case, Quantize):
        return check_quantize(caller, case)
    if isinstance(case, Linear) and case.recipe is not Recipe.NONE:
        return RecipeCheck(caller, case).run()
    assert isinstance(case, Gemm)
    return GemmCheck(caller, case).run()
