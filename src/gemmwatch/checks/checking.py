"""Choose the check that a case needs."""

from gemmwatch.checks.caller import Caller
from gemmwatch.checks.compiled import COMPILED, CompiledCheck
from gemmwatch.checks.product import GemmCheck
from gemmwatch.checks.quantizer import QuantizerCheck
from gemmwatch.checks.recipe import RecipeCheck
from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Recipe


def check_of(caller: Caller, case: Case) -> GemmCheck | QuantizerCheck | CompiledCheck:
    """Its `run` gives the faults and the facts; the caller fills in the id and the status."""
    return CompiledCheck(_usual, caller, case) if case.mode in COMPILED else _usual(caller, case)


def _usual(caller: Caller, case: Case) -> GemmCheck | QuantizerCheck:
    if case.quantizes:
        return QuantizerCheck(caller, case)
    return (GemmCheck if case.recipe is Recipe.NONE else RecipeCheck)(caller, case)
