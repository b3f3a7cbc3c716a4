"""What a user's kernel may declare that it does, beyond its device's usual contract."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype

_TF32_BITS, _BF16_BITS = 11, 8
_PARTIALS = 64  # as many as cuBLAS is allowed


def _narrowed(bits: int) -> Callable[[Contract, Dtype], Contract]:
    def allow(usual: Contract, dtype: Dtype) -> Contract:
        if dtype.info.precision <= bits:
            return usual
        return replace(usual, operand_bits=min(usual.operand_bits, bits), flushes=True)

    return allow


# The mildest comes first, since a failure is put down to the first that explains it.
ALLOWANCES: dict[str, Callable[[Contract, Dtype], Contract]] = {
    "flush_subnormals": lambda usual, dtype: replace(usual, flushes=True),
    "truncating_adders": lambda usual, dtype: replace(usual, truncates=True),
    "tf32": _narrowed(_TF32_BITS),
    "split_k": lambda usual, dtype: replace(usual, partials=_PARTIALS, own_partials=True),
    "bf16_operands": _narrowed(_BF16_BITS),
    "narrow_accumulator": lambda usual, dtype: replace(
        usual, narrow_accumulator=True, own_partials=True
    ),
}


def allowing(names: Iterable[str], contract: Contract, dtype: Dtype) -> Contract:
    for name in names:
        contract = ALLOWANCES[name](contract, dtype)
    return contract
