"""The ops, and the fields of a case that each one has."""

from dataclasses import dataclass

from gemmwatch.ops.options import Grad
from gemmwatch.oracle.formats import (
    BLOCK_FORMATS,
    BlockFormat,
)


@dataclass(frozen=True)
class Op:
    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    """With `required`, the fields of a case that apply, each list in the order of an id."""
    grouped: bool | None = False
    """None if its cases may be grouped or not."""
    format: BlockFormat | None = None
    quantizes: bool = False
    """Whether it turns x into `format`, and computes no product."""
    grad: Grad = Grad.ALL
    """That of a case which names none."""


_PRODUCT = ("m", "n", "k", "dtype")
_OPTIONS = ("calls", "dy", "grad", "mode", "time", "w", "x")
_OF_PRODUCTS = {"entry", "fast_accum", "shuffled", "w_type"}
_GATHERS = ("indexed", "rows_per_index", "shuffled", "top_k")
_OF_MATMUL = ("addend", "b", "inplace", "out", "out_dtype", "reduce", "w_batch", "x_batch")


def ops_of(format: BlockFormat) -> dict[str, Op]:
    """The product of given codes and scales, and the quantiser."""
    required = (*_PRODUCT, "quantized", *format.required)
    optional = tuple(sorted({*_OPTIONS, *_GATHERS, *format.optional}))
    # torch has no gradient for any other format, and an id should run wherever its format does.
    grad = Grad.ALL if format.microscaled else Grad.NONE
    product = Op(format.name, required, optional, grouped=None, format=format, grad=grad)
    required = ("m", "k", "dtype", *format.required)
    optional = tuple(sorted({"calls", "x", *format.optional} - _OF_PRODUCTS))
    quantizer = Op(f"{format.name}_quantize", required, optional, format=format, quantizes=True)
    return {op.name: op for op in (product, quantizer)}


OPS = {
    "linear": Op(
        "linear",
        _PRODUCT,
        ("bias", *sorted((*_OPTIONS, "b", "parallel", "ranks", "recipe")), "vector"),
    ),
    "matmul": Op(
        "matmul", _PRODUCT, ("batch", "alpha", "beta", *sorted((*_OPTIONS, *_OF_MATMUL)), "vector")
    ),
    "grouped_mm": Op(
        "grouped_mm",
        _PRODUCT,
        (*sorted((*_OPTIONS, *_GATHERS, "entry", "form", "spare")),),
        grouped=True,
    ),
} | {name: op for format in BLOCK_FORMATS.values() for name, op in ops_of(format).items()}
