"""Which function states the claims of each family of calls."""

import math
from collections.abc import Callable

from gemmwatch.auditing import claims, quantized_claims
from gemmwatch.auditing.claims import Claim
from gemmwatch.programs.calls import Call
from gemmwatch.programs.strides import Strided

_FAMILIES: dict[str, Callable[[Call, Strided], list[Claim]]] = {
    "linear": claims.linear,
    "matmul": claims.matmul,
    "grouped_mm": claims.grouped_mm,
    "gather_mm": claims.gather_mm,
    "segmented_mm": claims.segmented_mm,
    "int_mm": claims.matmul,
    "int8_weights": quantized_claims.int8_weights,
    "int4_weights": quantized_claims.int4_weights,
    "scaled_mm": quantized_claims.scaled_mm,
    "quantized_matmul": quantized_claims.quantized_matmul,
    "qqmm": quantized_claims.qqmm,
}


def claims_of(call: Call, y: Strided) -> list[Claim]:
    """Raises `Unsupported` if calls of this kind cannot be judged."""
    return [claim for claim in _FAMILIES[call.family](call, y) if math.prod(claim.got.shape)]
