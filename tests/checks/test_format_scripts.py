"""A fault in any format gets a repro script, which passes once the fault is gone."""

import mlx.core as mx
import pytest

from backends.measuring import measured
from backends.scripting import ending, script_for
from gemmwatch.backends.opening import open_backend
from gemmwatch.commands.explain.script import WRONG

AFFINE = "n=8,k=128,dtype=fp32,quantized=w,bits=3,group=32"


def reversed_scales(real):
    return lambda x, codes, scales, *rest, **more: real(x, codes, scales[..., ::-1], *rest, **more)


def reversed_output(place):
    def wrong(real):
        def quantize(x, **options):
            parts = list(real(x, **options))
            parts[place] = parts[place][::-1]
            return parts

        return quantize

    return wrong


@pytest.mark.parametrize(
    ("id", "entry", "wrong", "output"),
    [
        (f"affine:m=3,{AFFINE},grad=all", "quantized_matmul", reversed_scales, "y"),
        (f"affine:m=3+2,{AFFINE},grad=all", "gather_qmm", reversed_scales, "dw_scales"),
        (f"affine:m=2+2,{AFFINE},entry=broadcast", "quantized_matmul", reversed_scales, "y"),
        (f"affine:m=3,{AFFINE},entry=dgrad", "quantized_matmul", reversed_scales, "dx"),
        ("mxfp8:m=1,n=8,k=64,dtype=bf16,quantized=xw", "qqmm", reversed_scales, "y"),
        ("mxfp4_quantize:m=4,k=64,dtype=fp16", "quantize", reversed_output(1), "scales"),
        (
            "affine_quantize:m=4,k=64,dtype=bf16,bits=3,group=32",
            "quantize",
            reversed_output(0),
            "codes",
        ),
        (
            "affine_quantize:m=4,k=64,dtype=bf16,bits=4,group=32",
            "quantize",
            reversed_output(2),
            "biases",
        ),
    ],
)
def test_the_script_shows_the_fault_and_passes_without_it(id, entry, wrong, output, monkeypatch):
    backend = open_backend("mlx")
    with monkeypatch.context() as patch:
        patch.setattr(mx, entry, wrong(getattr(mx, entry)))
        fault = next(each for each in measured(backend, id).faults if each.output == output)
        script = script_for(backend, id, output, {"failing": fault.probe})
        assert ending(script).startswith(WRONG)
    assert ending(script) is None
