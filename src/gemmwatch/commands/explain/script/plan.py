"""What a script is to do."""

from dataclasses import dataclass

from gemmwatch.backends.traits import Traits
from gemmwatch.commands.explain.symptom import Symptom
from gemmwatch.ops.cases import Case, Quantize
from gemmwatch.oracle.contract import Contract
from gemmwatch.records.record import Fault, Kind
from gemmwatch.words import Word

WRONG = "WRONG:"
"""Starts the line with which a script reports a wrong result, as against an error of its own."""


class Inputs(Word):
    """By the names of the probes that they stand for."""

    EXACT = "exact"
    GAUSSIAN = "Gaussian"
    SAME_SIGN = "same-sign"
    SPARSE = "sparse"
    WIDE = "wide-range"
    EVERY_SCALE = "every-scale"
    NON_FINITE = "NaN and infinity"
    MIDPOINT = "midpoint"


class Way(Word):
    FRESH = "new tensors for each call"
    REPEATED = "the same tensors for each call"
    UPDATED = "tensors that are updated in place"
    GUARDED = "tensors between NaN guard bands"
    POISONED = "memory that is filled with NaN before it is handed out"


class Claim(Word):
    """What must hold of the symptom's output."""

    VALUES = "values"
    FORM = "shape and dtype"
    KEPT = "a later call leaves it alone"
    UNCHANGED = "the call leaves this input alone"
    RETURNS = "the call returns"


def claim_of(case: Case, fault: Fault | None) -> Claim:
    if fault is None:
        return Claim.RETURNS
    if fault.output not in case.outputs:
        return Claim.UNCHANGED
    if fault.wrong_elements or fault.kind is Kind.PRECISION or isinstance(case, Quantize):
        return Claim.VALUES
    return Claim.KEPT if "later call" in fault.detail else Claim.FORM


class Route(Word):
    OWN = "the call itself"
    MATMUL = "the same product through a plain matrix multiplication"
    ROUND_TRIP = "a round trip of the data"


@dataclass(frozen=True)
class Plan:
    backend: str
    steps: tuple[Case, ...]
    traits: tuple[Traits, ...]
    """Of each step."""
    symptom: Symptom
    claim: Claim = Claim.VALUES
    inputs: Inputs = Inputs.EXACT
    way: Way = Way.FRESH
    route: Route = Route.OWN
    calls: int = 20
    strict: bool = False
    glibc_heap: bool = False
    """Whether tensors come from glibc's malloc."""
    processes: int = 0
    """How many children run the calls, so that a signal gives exit 1; with 0, the script does."""
    hang_seconds: int = 0

    @property
    def contract(self) -> Contract:
        """Of the symptom's output in the last step, or of its last output if it names none."""
        contracts = self.traits[-1].contracts
        by_output = dict(zip(self.steps[-1].outputs, contracts, strict=True))
        return by_output.get(self.symptom.output, contracts[-1])
