"""Every other quantised format, at the shapes at which linear.py times bf16 and nvfp4.py NVFP4."""

from typing import Any

from gemmwatch import (
    DENSE,
    MIXTURE,
    Case,
    Dtype,
    Grad,
    Operands,
    Scale,
    Scales,
    asv_tracks,
    case_of,
)

Variant = tuple[str, dict[str, Any]]

WEIGHTS: list[Variant] = [
    ("affine", {"bits": 4, "group": 64}),
    ("affine", {"bits": 8, "group": 64}),
    ("mxfp4", {}),
    ("mxfp8", {}),
    ("int8", {}),
]
BOTH: list[Variant] = [
    ("fp8", {"scales": Scales.TENSOR}),
    ("fp8", {"scales": Scales.ROW}),
    ("int8", {}),
]
ON_TENSOR_CORES: list[Variant] = [
    ("fp8", {"scales": Scales.ROW, "fast_accum": True}),
    ("fp8", {"scales": Scales.BLOCK}),
    ("mxfp8", {}),
    ("mxfp4", {}),
]


def cases(scale: Scale) -> list[Case]:
    model, mixture = DENSE[scale], MIXTURE[scale]
    common = {"dtype": Dtype.BF16, "grad": Grad.NONE}
    up = {"n": model.intermediate, "k": model.hidden, **common}
    experts = {"grouped": True, "n": mixture.intermediate, "k": mixture.hidden, **common}
    weights = [(op, more | {"quantized": Operands.W}) for op, more in WEIGHTS]
    both = BOTH + ON_TENSOR_CORES if scale is Scale.SERVER else BOTH
    both = [(op, more | {"quantized": Operands.XW}) for op, more in both]
    # A CPU is slow at prefill in these formats, so of the weight-only ones it times two.
    prefill = [weights[0], weights[-1], *both] if scale is Scale.CPU else weights + both
    found = [case_of(op, m=(1,), **up, **more) for op, more in weights + both]
    found += [case_of(op, m=(model.prefill,), **up, **more) for op, more in prefill]
    for op, more in (weights[0], weights[2]):
        found.append(case_of(op, m=mixture.routed(mixture.decode), **experts, **more))
    if scale is Scale.SERVER:  # the formats that torch has grouped kernels for
        for op, more in (both[1], *both[-2:]):
            found.append(case_of(op, m=mixture.routed(mixture.prefill), **experts, **more))
    return found


track_time, track_verdict, track_error = asv_tracks(cases)
