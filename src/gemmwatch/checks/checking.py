"""Choose the check that a case needs."""

from gemmwatch.checks.caller import Caller
from gemmwatch.checks.product import GemmCheck
from gemmwatch.checks.quantizer import QuantizerCheck
from gemmwatch.checks.recipe import RecipeCheck
from gemmwatch.ops.cases import Case, Recipe


def check_of(caller: Caller, case: Case) -> GemmCheck | QuantizerCheck:
    """Its `run` gives the faults and the facts; the caller fills in the id and the status."""
    if case.quantizes:
        return QuantizerCheck(caller, case)
    return (GemmCheck if case.recipe is Recipe.NONE else RecipeCheck)(caller, case)
