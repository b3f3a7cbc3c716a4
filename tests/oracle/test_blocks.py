import ml_dtypes
import numpy as np
import pytest

from gemmwatch.oracle import blocks
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import BLOCK_FORMATS, E2M1, E4M3, Dtype
from gemmwatch.oracle.quantizer import verify_codes, verify_scales
from gemmwatch.oracle.rng import Rng

NVFP4 = BLOCK_FORMATS["nvfp4"]


def test_every_code_and_scale_decodes_as_ml_dtypes_does():
    codes = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    scales = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    assert codes.tobytes() == E2M1.values.tobytes()
    assert np.array_equal(scales, E4M3.values, equal_nan=True)


def test_every_fp16_value_encodes_as_ml_dtypes_does():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    values = values[np.isfinite(values)]
    codes = np.clip(values, -6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    scales = np.minimum(np.abs(values), 448).astype(ml_dtypes.float8_e4m3fn).view(np.uint8)
    assert np.array_equal(E2M1.encode(values), codes)
    assert np.array_equal(E4M3.encode(np.abs(values)), scales)


def test_the_even_element_takes_the_low_nibble():
    codes = np.arange(16, dtype=np.uint8)[None]
    assert blocks.pack(codes, E2M1).tolist() == [[0x76543210, 0xFEDCBA98]]
    assert np.array_equal(blocks.unpack(blocks.pack(codes, E2M1), E2M1), codes)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("two_level", [False, True])
def test_the_reference_quantiser_matches_torchao_on_gaussian_fp32(two_level):
    import torch
    from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize

    values = Rng("torchao").gaussian(Dtype.FP32, (64, 256))
    scale = float(np.float32(np.abs(values).max() / NVFP4.largest)) if two_level else None
    theirs = nvfp4_quantize(torch.from_numpy(values), 16, scale and torch.tensor(scale))
    ours = blocks.quantize(values, NVFP4, scale)
    assert np.array_equal(theirs[0].view(torch.uint8).numpy(), ours.scales)
    assert np.array_equal(blocks.unpack(theirs[1].numpy(), E2M1), ours.codes)


def block(*values):
    return np.float32([[*values, *[0] * (16 - len(values))]])


@pytest.mark.parametrize(("scale", "wrong"), [(1.0, 1), (1.25, 0)])
def test_a_midpoint_must_go_to_even_only_where_the_scale_is_a_power_of_two(scale, wrong):
    values = block(6, 2.5) * np.float32(scale)
    got = blocks.quantize(values, NVFP4)
    assert got.decode()[0, 1] == 2 * scale
    got.codes[0, 1] += 1
    assert verify_codes(values, got, Dtype.FP32.info).wrong == wrong


def test_a_floored_scale_passes_only_where_the_contract_allows_it():
    values = block(0.02)
    got = blocks.quantize(values, NVFP4)
    got.scales[...] = 8
    assert verify_scales(values, got, Dtype.FP32.info, Contract()).wrong == 1
    assert verify_scales(values, got, Dtype.FP32.info, Contract(floors_scales=True)).wrong == 0
