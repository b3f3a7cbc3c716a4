"""The variant of a format that a case's fields choose."""

from dataclasses import replace
from functools import lru_cache

from gemmwatch.oracle.formats import BlockFormat, Dtype, Fp8, IntegerType, unsigned


@lru_cache(maxsize=256)
def variant(
    row: BlockFormat,
    bits: int,
    group: int,
    fp8: Fp8 | None,
    tile: tuple[int, int],
    beside: Dtype | None,
) -> BlockFormat:
    """`beside` is the dtype of the operand that is not quantised, if there is one.

    Integer weights have their scales in that dtype, in MLX and in torch alike.
    """
    if bits:
        row = replace(row, element=unsigned(bits), block=group)
    if fp8:
        row = replace(row, element=fp8.info)
    if not row.packed:
        row = replace(row, rows=tile[0], block=tile[1])
    if beside and isinstance(row.element, IntegerType):
        row = replace(row, scale=beside.info)
    return row
