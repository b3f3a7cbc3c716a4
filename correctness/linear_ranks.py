"""linear, split over two ranks. All cases have the same number, so that one launch serves them."""

from gemmwatch import Case, Dtype, Layout, Linear, Parallel, Scale


def cases(scale: Scale) -> list[Case]:
    layers = [
        {"m": (2, 13), "n": 128, "k": 192, "dtype": Dtype.BF16, "bias": True},
        {"m": (32,), "n": 64, "k": 64, "dtype": Dtype.FP32, "dy": Layout.SCALAR},
        {"m": (1,), "n": 35, "k": 67, "dtype": Dtype.FP16, "bias": True},  # an uneven split
    ]
    if scale is Scale.SERVER:  # large enough for NCCL and RCCL to change their protocol
        layers.append({"m": (1024,), "n": 4096, "k": 4096, "dtype": Dtype.BF16})
    splits = (Parallel.COLUMN, Parallel.ROW)
    return [Linear(**layer, ranks=2, parallel=split) for layer in layers for split in splits]
