"""The same models with NVFP4 weights, and with NVFP4 activations too."""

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
    ]


track_time, track_verdict, track_error = asv_tracks(
    cases, "case (emulated on torch without FP4 hardware)"
)
