"""What the probes of quantised operands reach, and what they promise a kernel."""

import numpy as np
import pytest

from gemmwatch.errors import CannotRun
from gemmwatch.ops.exact_probes import ExactProbes
from gemmwatch.ops.ids import format_id, parse_id
from gemmwatch.ops.probe import ProbeKind
from gemmwatch.ops.real_probes import RealProbes
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype
from gemmwatch.oracle.rng import Rng

IDS = [
    "mxfp4:m=4,n=32,k=64,dtype=fp16,quantized=w",
    "mxfp8:m=4,n=32,k=64,dtype=fp16,quantized=w",
    "fp8:m=16,n=32,k=128,dtype=bf16,quantized=xw,scales=row",
    "fp8:m=16+0+3,n=32,k=128,dtype=bf16,quantized=xw,scales=block,x_type=e5m2fnuz",
    "int8:m=32,n=32,k=64,dtype=fp32,quantized=xw",
    "affine:m=4,n=32,k=64,dtype=bf16,quantized=w,bits=4,group=64",
    "affine_quantize:m=4,k=64,dtype=bf16,bits=3,group=32",
]


def probes_of(id):
    case = parse_id(id)
    real = RealProbes(case, Contract(), Rng(id))
    with np.errstate(all="ignore"):
        exact = ExactProbes(case, Dtype.BF16.info, Rng(id)).next()
        return [exact, real.gaussian(), real.same_sign(), *real.sparse(), *real.wide()]


def weights_of(id):
    return [p.operands["w"] for p in probes_of(id) if p.kind is ProbeKind.EVERY_SCALE]


@pytest.mark.parametrize("id", IDS)
def test_an_id_reads_back_as_written(id):
    assert format_id(parse_id(id)) == id


@pytest.mark.parametrize(
    ("id", "hint"),
    [
        ("affine:m=1,n=1,k=64,dtype=fp32,quantized=w", "lacks bits and group"),
        ("affine:m=1,n=1,k=64,dtype=fp32,quantized=w,bits=9,group=64", "from 2 to 8"),
        ("affine:m=1,n=1,k=64,dtype=fp32,quantized=w,bits=3,group=0", "group=32 or 64"),
        ("affine:m=1,n=1,k=96,dtype=fp32,quantized=w,bits=4,group=64", "multiple of 64"),
        ("affine:m=1,n=1,k=64,dtype=fp32,quantized=xw,bits=4,group=64", "quantized=w"),
        ("fp8:m=1,n=1,k=64,dtype=fp32,quantized=w,scales=row,x_type=e5m2", "quantized=xw"),
        ("mxfp4:m=3+4,n=1,k=64,dtype=fp32,quantized=w,entry=batched", "groups of one size"),
    ],
)
def test_a_bad_id_names_the_fix(id, hint):
    with pytest.raises(CannotRun, match=hint):
        parse_id(id)


@pytest.mark.parametrize(
    "id",
    [
        "mxfp4:m=2,n=264,k=64,dtype=bf16,quantized=w",
        "mxfp8:m=2,n=264,k=64,dtype=bf16,quantized=w",
        "fp8:m=2,n=64,k=64,dtype=fp16,quantized=xw,scales=row,w_type=e5m2",
        "fp8:m=2,n=64,k=64,dtype=fp16,quantized=xw,scales=tensor,w_type=e4m3fnuz",
        "int8:m=2,n=64,k=64,dtype=fp16,quantized=w",
        "affine:m=2,n=64,k=64,dtype=fp16,quantized=w,bits=8,group=32",
    ],
)
def test_probes_reach_every_finite_code_and_every_coded_scale(id):
    weights, format = weights_of(id), parse_id(id).block_format
    codes = np.unique([w.codes for w in weights])
    assert np.array_equal(codes, np.flatnonzero(np.isfinite(format.element.values)))
    if format.microscaled:
        assert np.array_equal(np.unique([w.scales for w in weights]), np.arange(255))


@pytest.mark.parametrize("scales", ["row", "block"])
def test_neighbouring_scales_differ_and_are_no_powers_of_two(scales):
    for w in weights_of(f"fp8:m=2,n=300,k=300,dtype=bf16,quantized=xw,scales={scales}"):
        assert np.diff(w.scales, axis=1).all() and np.diff(w.scales, axis=2).all()
        assert (np.frexp(w.scales)[0] != 0.5).all()


@pytest.mark.parametrize("dtype", list(Dtype))
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_the_conventions_of_mlx_and_torch_stand_for_the_same_weights(bits, dtype):
    for probe in probes_of(f"affine:m=2,n=64,k=128,dtype={dtype},quantized=w,bits={bits},group=32"):
        fed = {name: placed.memory.astype(float) for name, placed in probe.feed().items()}
        assert np.array_equal(fed["w_zeros"] - 2 ** (bits - 1) * fed["w_scales"], fed["w_biases"])
        assert np.array_equal(fed["w_biases"], probe.operands["w"].biases[0])
        if not probe.decodes_inexactly:
            assert np.array_equal(dtype.info.round(probe.values["w"]), probe.values["w"])


def test_integer_sums_come_near_both_ends_of_int32_and_never_pass_them():
    probes = probes_of("int8:m=1,n=2,k=140000,dtype=fp32,quantized=xw")
    sums = np.array(
        [p.values["w"][0].astype(np.int64) @ p.values["x"][0].astype(np.int64) for p in probes]
    )
    assert 0.99 < sums.max() / 2**31 < 1
    assert 0.98 < -sums.min() / 2**31 < 1
