"""How large an error the mechanism of a known loss of precision can make."""

import math

from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import REPEATING
from gemmwatch.ops.probe import ProbeKind
from gemmwatch.oracle.contract import SIGMAS
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Deviation

# Outside the running total: a decoded operand, the product, and the result.
_OTHER_ROUNDINGS = 3

# The chance that a right explanation is refused. A sweep asks about a thousand times.
_ALPHA = 1e-6


def rounding_explains(case: Case, output: str, found: Deviation, dtype: Dtype, depth: int) -> bool:
    """Whether rounding to `dtype` can err so, if a term passes through `depth` rounded additions.

    Running totals hold half of the final sum on average, or half of its variance if signs are
    random. So the additions count as depth/2 roundings of the result.
    """
    roundings, unit = depth / 2 + _OTHER_ROUNDINGS, dtype.info.unit
    if found.probe is ProbeKind.SAME_SIGN:
        # Nothing cancels, so the worst case holds for each element. An addition at most doubles
        # its term or drops it, which bounds the error of the longest sums too.
        return found.worst <= min(roundings * unit, 1 + _OTHER_ROUNDINGS * unit)
    # Equal terms are rounded alike, so their errors add up rather than average out.
    growth = roundings if case.has_equal_terms(output) else math.sqrt(roundings)
    if found.worst > SIGMAS * growth * unit:
        return False
    typical = growth * unit / case.dtype.info.unit
    spread = _spread(_independent_elements(case, output))
    return (
        found.probe not in (ProbeKind.GAUSSIAN, ProbeKind.SPARSE) or found.rms <= typical * spread
    )


def _independent_elements(case: Case, output: str) -> int:
    *rows, columns = case.shape(output) or (1,)
    repeats = {name for name, layout in case.layouts.items() if layout in REPEATING}
    if case.has_equal_terms(output) or "w" in repeats:
        return 1
    return max(1, columns if repeats else columns * math.prod(rows))


def _spread(elements: int) -> float:
    """How far the ratio of two RMS values over so few Gaussian elements can lie above its mean.

    By the tail bounds of chi-squared, the errors' RMS is at most 1 + sqrt(2·ln(1/alpha)/n) of its
    own mean, and that of the results, which sets the unit, at least alpha^(1/n)/sqrt(e) of its own.
    """
    surprise = -math.log(_ALPHA) / elements
    return (1 + math.sqrt(2 * surprise)) * math.exp(surprise + 1 / 2)
