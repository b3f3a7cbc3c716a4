"""Our quantiser and its judge, against TransformerEngine's reference quantiser."""

import numpy as np
import pytest
import torch

import reference_nvfp4
from backends.te_release import reference_quantizer
from gemmwatch.ops.cases import Quantize
from gemmwatch.ops.quantize_probes import QuantizeProbes
from gemmwatch.oracle import blocks
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import BLOCK_FORMATS, Dtype
from gemmwatch.oracle.quantizer import verify
from gemmwatch.oracle.rng import Rng

NVFP4 = BLOCK_FORMATS["nvfp4"]


def probes(dtype):
    made = QuantizeProbes(Quantize(m=(64,), k=512, dtype=dtype, global_scale=True), Rng("te"))
    return {probe.kind: probe for probe in (made.exact(), made.gaussian(), *made.edges())}


def theirs(probe, **options):
    x = torch.from_numpy(probe.values["x"]).to(getattr(torch, probe.case.dtype.info.name))
    found = reference_quantizer(columnwise=False, **options).quantize(x)
    codes, scales = (
        blocks.unpack(found.data.numpy(), NVFP4.element),
        found.scale.view(torch.uint8).numpy(),
    )
    return blocks.Quantized(NVFP4, codes, scales, float(found.global_amax_row / NVFP4.largest))


@pytest.mark.parametrize("name", ["exact", "midpoint", "Gaussian"])
def test_our_quantiser_gives_the_same_scales_and_values(name):
    probe = probes(Dtype.FP32)[name]
    ours, reference = (
        reference_nvfp4.quantize(probe.values["x"], NVFP4, probe.global_scale),
        theirs(probe),
    )
    assert reference.global_scale == ours.global_scale
    np.testing.assert_array_equal(ours.scales, reference.scales)
    np.testing.assert_array_equal(ours.decode(), reference.decode())


@pytest.mark.parametrize("dtype", Dtype)
def test_the_judge_accepts_the_reference_on_every_probe(dtype):
    for probe in probes(dtype).values():
        values, got = probe.values["x"], theirs(probe)
        assert not verify(values, got, dtype.info, Contract())["scales"].wrong, probe.kind
        assert not verify(values, got, dtype.info, Contract())["codes"].wrong, probe.kind


@pytest.mark.parametrize("variant", [{"quant_tile_shape": (16, 16)}, {"nvfp4_use_4over6": True}])
def test_the_judge_rejects_the_scales_of_another_quantiser(variant):
    probe = probes(Dtype.BF16)["Gaussian"]
    got = theirs(probe, **variant)
    assert verify(probe.values["x"], got, Dtype.BF16.info, Contract())["scales"].wrong
