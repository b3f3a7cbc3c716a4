"""The experts of an MoE under skewed routing: decode, prefill and training."""

from gemmwatch import MIXTURE, Case, Dtype, Form, Grad, GroupedMM, Pass, Scale, asv_tracks


def cases(scale: Scale) -> list[Case]:
    model = MIXTURE[scale]
    decode, prefill, training = map(model.routed, (model.decode, model.prefill, model.training))
    found: list[Case] = []
    # MLX's gather_mm has only fp32 on the CPU.
    for dtype in (Dtype.FP32, Dtype.BF16) if scale is Scale.CPU else (Dtype.BF16,):
        up = {"n": model.intermediate, "k": model.hidden, "dtype": dtype}
        found += [
            GroupedMM(m=decode, **up, grad=Grad.NONE),
            GroupedMM(m=prefill, **up, grad=Grad.NONE),
            GroupedMM(m=training, **up, time=Pass.BACKWARD),
            GroupedMM(m=training, **up, form=Form.WGRAD),
        ]
    # Few devices have a grouped kernel for fp16, which makes this a speed cliff on the others.
    half = {"n": model.intermediate, "k": model.hidden, "dtype": Dtype.FP16}
    return [*found, GroupedMM(m=prefill, **half, grad=Grad.NONE)]


track_time, track_verdict, track_error = asv_tracks(cases)
