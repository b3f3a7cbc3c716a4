"""The rules for an MX scale, against torchao's four modes."""

import numpy as np
import pytest
import torch

from gemmwatch.ops.ids import parse_id
from gemmwatch.ops.quantize_probes import QuantizeProbes
from gemmwatch.oracle.blocks import Quantized, unpack
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.quantizer import verify
from gemmwatch.oracle.rng import Rng

mx_tensor = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
TYPES = {"mxfp4": torch.float4_e2m1fn_x2, "mxfp8": torch.float8_e4m3fn}
MODES = ["FLOOR", "RCEIL", "CEIL", "EVEN"]


def quantized(case, values, mode):
    format, mode = case.block_format, mx_tensor.ScaleCalculationMode[mode]
    parts = mx_tensor.to_mx(torch.from_numpy(values), TYPES[format.name], 32, mode)
    scales, codes = (part.view(torch.uint8).numpy() for part in parts)
    return Quantized(format, unpack(codes, format.element), scales)


def wrong_in(case, values, got):
    tallies = verify(values, got, case.dtype.info, Contract())
    return [name for name, tally in tallies.items() if tally.wrong]


@pytest.mark.parametrize("format", TYPES)
@pytest.mark.parametrize("mode", MODES)
def test_each_mode_passes_but_not_a_mixture_of_two(format, mode):
    case = parse_id(f"{format}_quantize:m=64,k=512,dtype=fp32")
    values = QuantizeProbes(case, Rng("rules")).gaussian().values["x"]
    got = quantized(case, values, mode)
    assert not wrong_in(case, values, got)

    other = quantized(case, values, MODES[MODES.index(mode) - 1])
    halves = (
        [one[:32], two[32:]] for one, two in ((got.codes, other.codes), (got.scales, other.scales))
    )
    assert wrong_in(case, values, Quantized(got.format, *map(np.concatenate, halves))) == ["scales"]
