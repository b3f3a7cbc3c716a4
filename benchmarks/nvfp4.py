"""The same models with NVFP4 weights, and with NVFP4 activations too."""

import math

from gemmwatch import (
    DENSE,
    MIXTURE,
    NVFP4,
    Case,
    Dtype,
    Grad,
    GroupedNVFP4,
    Operands,
    Scale,
    asv_tracks,
)


def cases(scale: Scale) -> list[Case]:
    model, mixture = DENSE[scale], MIXTURE[scale]
    up = {"n": model.intermediate, "k": model.hidden}
    weights = {"quantized": Operands.W, "grad": Grad.NONE}
    experts = {"n": mixture.intermediate, "k": mixture.hidden}
    return [
        *(
            NVFP4(m=(rows,), **up, dtype=dtype, **weights)
            for rows in (1, model.prefill)
            for dtype in (Dtype.FP32, Dtype.BF16)
        ),
        NVFP4(m=(model.prefill,), **up, dtype=Dtype.BF16, quantized=Operands.XW, global_scale=True),
        GroupedNVFP4(m=mixture.routed(mixture.decode), **experts, dtype=Dtype.BF16, **weights),
        *(on_tensor_cores(scale) if scale is Scale.SERVER else ()),
    ]


def on_tensor_cores(scale: Scale) -> list[Case]:
    """FP4 tensor cores take only products in which both operands are quantised."""
    model, mixture = DENSE[scale], MIXTURE[scale]
    hidden, intermediate, tokens = model.hidden, model.intermediate, math.prod(model.training)
    both = {"dtype": Dtype.BF16, "quantized": Operands.XW, "global_scale": True}
    return [
        NVFP4(m=(1,), n=intermediate, k=hidden, **both),
        NVFP4(m=(model.decode_batch, 1), n=intermediate, k=hidden, **both),
        NVFP4(m=(model.prefill,), n=hidden, k=intermediate, **both),
        # The shapes of y, dx and dw in training the down projection.
        NVFP4(m=model.training, n=hidden, k=intermediate, **both),
        NVFP4(m=model.training, n=intermediate, k=hidden, **both),
        NVFP4(m=(hidden,), n=intermediate, k=tokens, **both),
        *(
            GroupedNVFP4(m=mixture.routed(rows), n=mixture.intermediate, k=mixture.hidden, **both)
            for rows in (mixture.decode, mixture.prefill, mixture.training)
        ),
    ]


track_time, track_verdict, track_error = asv_tracks(
    cases, "case (emulated on torch without FP4 hardware)"
)
