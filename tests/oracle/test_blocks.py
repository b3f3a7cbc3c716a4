import numpy as np
import pytest

import reference_nvfp4
from gemmwatch.ops.ids import parse_id
from gemmwatch.oracle import blocks
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import BLOCK_FORMATS, E2M1, E8M0, INT8, Dtype, Fp8
from gemmwatch.oracle.quantizer import verify
from gemmwatch.oracle.rng import Rng

NVFP4 = BLOCK_FORMATS["nvfp4"]


FLOATS = [E2M1, *(each.info for each in Fp8)]


def each_of(types):
    return pytest.mark.parametrize("type", types, ids=lambda type: type.name)


@each_of([*FLOATS, E8M0, INT8])
@pytest.mark.parametrize("copies", [1, 4099], ids=["few", "by pairs"])
def test_every_code_decodes_as_ml_dtypes_does(type, copies):
    codes = np.tile(np.arange(1 << type.bits, dtype=np.uint8), copies)
    ours, theirs = type.decode(codes), codes.view(type.storage).astype(np.float32)
    nan = np.isnan(theirs)
    assert np.array_equal(np.isnan(ours), nan)
    assert ours[~nan].tobytes() == theirs[~nan].tobytes()
    assert type.largest == theirs[np.isfinite(theirs)].max()


@each_of(FLOATS)
def test_every_fp16_value_encodes_as_ml_dtypes_does(type):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    values = values[np.isfinite(values)]
    values = np.append(values, values / 1024)  # to reach below E5M2's smallest
    codes = np.clip(values, -type.largest, type.largest).astype(type.storage).view(np.uint8)
    assert np.array_equal(type.encode(values), codes)


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_affine_words_decode_as_mlx_does(bits):
    mx = pytest.importorskip("mlx.core")
    format = parse_id(f"affine_quantize:m=3,k=96,dtype=fp32,bits={bits},group=32").block_format
    rng = Rng("affine")
    codes = rng.bytes_below(1 << bits, (3, 96))
    scales, biases = rng.gaussian(Dtype.BF16, (2, 3, 3))
    words = blocks.pack(codes, format.element)
    theirs = mx.dequantize(*map(mx.array, (words, scales, biases)), group_size=32, bits=bits)
    assert np.array_equal(blocks.Quantized(format, codes, scales, biases=biases).decode(), theirs)
    assert np.array_equal(blocks.unpack(words, format.element), codes)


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
    ours = reference_nvfp4.quantize(values, NVFP4, scale)
    assert np.array_equal(theirs[0].view(torch.uint8).numpy(), ours.scales)
    assert np.array_equal(blocks.unpack(theirs[1].numpy(), E2M1), ours.codes)


def block(*values):
    return np.float32([[*values, *[0] * (16 - len(values))]])


@pytest.mark.parametrize(("scale", "wrong"), [(1.0, 1), (1.25, 0)])
def test_a_midpoint_must_go_to_even_only_where_the_scale_is_a_power_of_two(scale, wrong):
    values = block(6, 2.5) * np.float32(scale)
    got = reference_nvfp4.quantize(values, NVFP4)
    assert got.decode()[0, 1] == 2 * scale
    got.codes[0, 1] += 1
    assert verify(values, got, Dtype.FP32.info, Contract())["codes"].wrong == wrong


def test_a_floored_scale_passes_only_where_the_contract_allows_it():
    values = block(0.02)
    got = reference_nvfp4.quantize(values, NVFP4)
    got.scales[...] = 8
    assert verify(values, got, Dtype.FP32.info, Contract())["scales"].wrong == 1
    assert verify(values, got, Dtype.FP32.info, Contract(floors_scales=True))["scales"].wrong == 0
