"""The blind sweep of a library's affine, MXFP4 and MXFP8 quantisers."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

from gemmwatch import (
    LAYOUTS,
    PAST_POWERS,
    REPEATED_CALLS,
    Case,
    Dtype,
    Fp8,
    Rng,
    Scale,
    case_of,
    mostly_contiguous,
    one_of,
    pairwise,
    random_dimensions,
    random_sizes,
)

VARIANTS: dict[str, dict[str, Any]] = {
    "affine": {"bits": (2, 3, 4, 5, 6, 8), "group": (32, 64, 128)},
    "mxfp4": {},
    "mxfp8": {},
}


def quantizer(format: str, dtype: Dtype, m: tuple[int, ...], blocks: int, **more: Any) -> Case:
    given = {"bits": 4, "group": 32, **more} if format == "affine" else more
    return case_of(
        f"{format}_quantize", m=m, k=blocks * given.get("group", 32), dtype=dtype, **given
    )


def cases(scale: Scale) -> list[Case]:
    found = [case for format in VARIANTS for case in sweep(format, scale)]
    return found + [quantizer("mxfp8", dtype, (64,), 4, x_type=Fp8.E5M2) for dtype in Dtype]


def sweep(format: str, scale: Scale) -> Iterator[Case]:
    for row in pairwise(
        f"quantize {format}",
        m=[(1,), (3,), (32,), (131,), (2, 5)],
        blocks=[1, 3, 8],
        dtype=list(Dtype),
        **VARIANTS[format],
    ):
        yield quantizer(format, **row)
    for dtype in Dtype:
        yield quantizer(format, dtype, (128,), 4)
    for dtype, layout in zip(cycle(Dtype), LAYOUTS[1:]):
        yield quantizer(format, dtype, (2, 4), 2, x=layout)
    yield quantizer(format, Dtype.FP32, (0,), 1)
    if scale is not Scale.CPU or format == "affine":  # the others are made of plain ops there
        yield quantizer(format, Dtype.BF16, (4,), 2, calls=REPEATED_CALLS)
    yield quantizer(format, Dtype.FP16, (1,), PAST_POWERS[-1] // 32 + 1)
    # Two million values would take a CPU seconds to judge.
    yield quantizer(format, Dtype.BF16, (PAST_POWERS[4 if scale is Scale.CPU else -1],), 1)


def random_case(rng: Rng, scale: Scale) -> Case:
    format, (rows, k) = one_of(rng, list(VARIANTS)), random_sizes(rng, Scale.CPU, 2)
    more = {name: one_of(rng, choices) for name, choices in VARIANTS[format].items()}
    m, dtype = random_dimensions(rng, -(-rows // 16)), one_of(rng, list(Dtype))
    return quantizer(format, dtype, m, k // 256 + 1, x=mostly_contiguous(rng), **more)
