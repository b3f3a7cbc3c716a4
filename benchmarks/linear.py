"""The feed-forward projections of a dense LLM: decode, prefill and training."""

from gemmwatch import DENSE, Case, Dtype, Grad, Linear, Pass, Scale, asv_tracks


def cases(scale: Scale) -> list[Case]:
    model = DENSE[scale]
    up = {"n": model.intermediate, "k": model.hidden}
    down = {"n": model.hidden, "k": model.intermediate}
    return [
        *(Linear(m=(1,), **up, dtype=dtype, grad=Grad.NONE) for dtype in Dtype),
        Linear(m=(model.decode_batch, 1), **up, dtype=Dtype.BF16, grad=Grad.NONE),
        *(Linear(m=(model.prefill,), **up, dtype=dtype, grad=Grad.NONE) for dtype in Dtype),
        Linear(m=model.training, **down, dtype=Dtype.BF16, grad=Grad.NONE),
        Linear(m=model.training, **down, dtype=Dtype.BF16, time=Pass.BACKWARD),
        Linear(m=model.training, **down, dtype=Dtype.FP32, time=Pass.BACKWARD),
    ]


track_time, track_verdict, track_error = asv_tracks(cases)
