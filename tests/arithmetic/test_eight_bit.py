"""The contracts of FP8 and MX products, against the matrix units that make them."""

from dataclasses import replace

import pytest

from arithmetic.gpus import B200, H100, MI300
from arithmetic.libraries import Blas, te_on, torch_on
from backends.measuring import measured
from gemmwatch.backends.arithmetic import Arithmetic
from gemmwatch.records.record import Kind, Status

SHORT = "fp8:m=4,n=16,k=160,dtype=fp32,quantized=xw,scales=tensor"
LONG = SHORT.replace("k=160", "k=4096")
FNUZ = ",x_type=e5m2fnuz,w_type=e4m3fnuz"
MX = "m=4,n=16,k=256,dtype=bf16,quantized=xw"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpu", "id"),
    [
        (H100, LONG),
        (H100, f"{LONG},fast_accum=1"),
        (H100, f"{LONG},fast_accum=1,x_type=e5m2".replace("fp32", "fp16")),
        (H100, LONG.replace("tensor", "block")),
        (B200, LONG),
        (MI300, LONG + FNUZ),
        (B200, f"mxfp8:{MX}".replace("bf16", "fp32")),
        (B200, f"mxfp8:{MX},x_type=e5m2"),
        (B200, f"mxfp4:{MX}"),
    ],
    ids=str,
)
def test_torch_is_right(gpu, id):
    with torch_on(blas := Blas(gpu)) as backend:
        assert (record := measured(backend, id)).status is Status.OK, record
    assert blas.modelled


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["fp8", "fp8_delayed", "fp8_block"])
def test_a_recipe_is_right_on_hopper(recipe):
    with te_on(blas := Blas(H100)) as backend:
        record = measured(backend, f"linear:m=16,n=16,k=1040,dtype=fp32,bias=1,recipe={recipe}")
    assert record.status is Status.OK, record
    assert blas.modelled


def lost_precision(record):
    return [fault.kind for fault in record.faults] == [Kind.PRECISION]


def test_hopper_needs_the_allowance_for_its_short_accumulator(monkeypatch):
    with torch_on(Blas(H100)) as backend:
        assert measured(backend, SHORT).status is Status.OK
        real = Arithmetic.scaled
        monkeypatch.setattr(
            Arithmetic, "scaled", lambda *a, **k: replace(real(*a, **k), accumulator_bits=24)
        )
        assert lost_precision(measured(backend, SHORT))


@pytest.mark.slow
def test_fast_accumulation_that_was_not_asked_for_is_lost_precision():
    class AlwaysFast(Blas):
        def eight_bit(self, a, b, a_scales, b_scales, fast):
            return super().eight_bit(a, b, a_scales, b_scales, True)

    with torch_on(AlwaysFast(H100)) as backend:
        assert lost_precision(measured(backend, LONG))
