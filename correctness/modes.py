"""The blind sweep of modes, which `check --mode` and the nightly hosts run.

A compiled case is compiled about nine times, at a second each, so there are few, and each differs
from the others in several ways.
"""

from gemmwatch import Scale

COMPILED = [
    "linear:m=2x21,n=48,k=64,dtype=bf16,bias=1",
    "linear:m=37,n=19,k=45,dtype=fp16,bias=1,w=transposed",
    "linear:m=1,n=40,k=77,dtype=bf16,x=padded,grad=none",
    "linear:m=23,n=8,k=24,dtype=fp32,x=sliced,dy=transposed",
    "matmul:m=20,n=24,k=40,dtype=fp32,alpha=2,beta=0.5,grad=none",
    "matmul:m=9,n=16,k=33,dtype=bf16,alpha=-1,beta=0,grad=none",
    "matmul:m=1,n=8,k=40,dtype=fp16,batch=3,grad=none",
    "matmul:m=5,n=12,k=24,dtype=fp32,batch=3,alpha=0.5,beta=-2",
    "grouped_mm:m=24+0+40,n=32,k=64,dtype=bf16",
    "fp8:m=40,n=32,k=64,dtype=bf16,quantized=xw,scales=tensor",
    "fp8:m=40,n=48,k=48,dtype=bf16,quantized=xw,scales=row",
    "int8:m=40,n=24,k=2056,dtype=fp32,quantized=xw",
    "int8:m=3,n=32,k=64,dtype=bf16,quantized=w",
    "affine:m=3,n=32,k=128,dtype=bf16,quantized=w,bits=4,group=64",
]
# Templates have ragged tiles, and split k when it is 32 times as long as the other sides.
AUTOTUNED = [
    "linear:m=70,n=40,k=72,dtype=bf16,bias=1",
    "linear:m=8,n=16,k=2048,dtype=fp16,grad=none",
    "matmul:m=19,n=32,k=40,dtype=fp32,batch=3,w=transposed,grad=none",
    "fp8:m=40,n=48,k=80,dtype=bf16,quantized=xw,scales=row",
]
AUTOTUNED_ON_GPUS = [
    "linear:m=260,n=384,k=520,dtype=fp16,bias=1",
    "grouped_mm:m=136+0+40,n=128,k=256,dtype=bf16",
    "fp8:m=144,n=128,k=272,dtype=bf16,quantized=xw,scales=tensor",
    "int8:m=70,n=72,k=136,dtype=bf16,quantized=xw,scales=row",
]
CAPTURED = [
    "linear:m=2x13,n=48,k=64,dtype=bf16,bias=1",
    "linear:m=1,n=64,k=8192,dtype=fp16,grad=none",
    "linear:m=33,n=19,k=45,dtype=fp32,bias=1,w=transposed",
    "linear:m=32,n=64,k=64,dtype=bf16,recipe=fp8",
    "matmul:m=5,n=12,k=24,dtype=fp16,batch=3,alpha=0.5,beta=-2",
    "grouped_mm:m=24+0+40,n=32,k=64,dtype=bf16",
    "fp8:m=16,n=32,k=64,dtype=bf16,quantized=xw,scales=tensor",
    "fp8:m=16,n=32,k=64,dtype=bf16,quantized=xw,scales=row",
    "int8:m=24,n=32,k=64,dtype=fp32,quantized=xw",
    "affine:m=3,n=32,k=128,dtype=bf16,quantized=w,bits=4,group=64",
    "nvfp4:m=16,n=32,k=64,dtype=bf16,quantized=xw,global_scale=1",
]
AUTOCAST = [
    f"{call},dtype={dtype}"
    for dtype in ("fp32", "bf16", "fp16")
    for call in (
        "linear:m=2x13,n=48,k=64,bias=1",
        "linear:m=1,n=19,k=2085,w=transposed",
        "matmul:m=9,n=16,k=33,alpha=2,beta=0.5",
        "matmul:m=5,n=12,k=24,batch=3",
    )
]


def cases(scale: Scale) -> list[str]:
    by_mode = {"compile": COMPILED, "autotune": AUTOTUNED, "autocast": AUTOCAST}
    if scale is Scale.SERVER:
        by_mode |= {"autotune": AUTOTUNED + AUTOTUNED_ON_GPUS, "graph": CAPTURED}
    return [f"{id},mode={mode}" for mode, ids in by_mode.items() for id in ids]
