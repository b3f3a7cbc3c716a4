"""Layers with a bias at a model's sizes, where a server's library fuses db into dw's product."""

from gemmwatch import Case, Dtype, Linear, Scale


def cases(scale: Scale) -> list[Case]:
    """The QKV projection of Qwen2.5-0.5B, on a packed batch and on a ragged one."""
    if scale is not Scale.SERVER:
        return []
    return [
        Linear(m=(rows,), n=1152, k=896, dtype=dtype, bias=True)
        for rows in (2048, 1000)
        for dtype in (Dtype.BF16, Dtype.FP16)
    ]
