"""What a user's kernel may declare that it does, beyond its device's usual contract."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from gemmwatch.ops.cases import Case
from gemmwatch.ops.options import Operands
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import INT8

Allowance = Callable[[Contract, Case], Contract]

_TF32_BITS, _BF16_BITS = 11, 8
_PARTIALS = 64  # as many as cuBLAS is allowed
_FP8_UNIT_BITS = 14  # of the totals in Hopper's FP8 matrix units
_FP8_PROMOTION = 128  # the terms after which DeepGEMM moves such a total to fp32


def _granting(applies: Callable[[Case], bool] = lambda case: True, **changes: Any) -> Allowance:
    return lambda usual, case: replace(usual, **changes) if applies(case) else usual


def _narrowing(bits: int) -> Allowance:
    def allow(usual: Contract, case: Case) -> Contract:
        narrowed = replace(usual, operand_bits=min(usual.operand_bits, bits), flushes=True)
        return narrowed if case.dtype.info.precision > bits else usual

    return allow


def _multiplies_floats(case: Case) -> bool:
    return case.quantized is Operands.XW and case.block_format.element is not INT8


# The mildest comes first, since a failure is put down to the first that explains it.
ALLOWANCES: dict[str, Allowance] = {
    "flush_subnormals": _granting(flushes=True),
    "truncating_adders": _granting(truncates=True),
    "floor_scales": _granting(lambda case: case.quantizes, floors_scales=True),
    "late_scale": _granting(lambda case: bool(case.quantized), scales_late=True),
    "fp8_accumulator": _granting(
        _multiplies_floats, accumulator_bits=_FP8_UNIT_BITS, promotes_every=_FP8_PROMOTION
    ),
    "fp8_fast_accum": _granting(
        _multiplies_floats, accumulator_bits=_FP8_UNIT_BITS, promotes_every=0
    ),
    "tf32": _narrowing(_TF32_BITS),
    "split_k": _granting(partials=_PARTIALS, own_partials=True),
    "bf16_operands": _narrowing(_BF16_BITS),
    "narrow_accumulator": _granting(narrow_accumulator=True, own_partials=True),
}


def allowing(names: Iterable[str], contract: Contract, case: Case) -> Contract:
    for name in names:
        contract = ALLOWANCES[name](contract, case)
    return contract
