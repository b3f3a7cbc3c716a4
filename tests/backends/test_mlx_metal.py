"""The GPUs' contracts, as the adapter declares them, against kernels that run on the CPU."""

import mlx.core as mx
import pytest

from backends.apple import mlx_on
from backends.measuring import measured
from gemmwatch.backends.mlx_metal import partials
from gemmwatch.backends.opening import open_backend
from gemmwatch.errors import Unsupported
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.record import Kind, Scale, Status

M1, M2_ULTRA, M3, M5 = "applegpu_g13g", "applegpu_g14d", "applegpu_g15s", "applegpu_g17s"
HALF = ("bf16", "fp16")
H100 = {"architecture": "sm_90", "device_name": "NVIDIA H100"}
FP32 = "linear:m=16,n=32,k=8,dtype=fp32,grad=none"


def on_metal(architecture):
    return mlx_on({"architecture": architecture})


def case(m, n, k, dtype="bf16", quantized="w"):
    return f"nvfp4:m={m},n={n},k={k},dtype={dtype},quantized={quantized}"


def summed(a, b, step):
    """Each `step` terms are summed in fp32, and those sums are added in a's format."""
    wide = a.astype(mx.float32)
    parts = (wide[:, at : at + step] @ b[at : at + step] for at in range(0, len(b), step))
    return sum(part.astype(a.dtype) for part in parts)


def kernel(y_step, dx_step):
    def quantized_matmul(x, codes, scales, **options):
        w = mx.dequantize(codes, scales, mode="nvfp4", dtype=mx.float32)
        product = mx.custom_function(lambda x: summed(x, w.T, y_step))
        product.vjp(lambda x, dy, y: summed(dy, w, dx_step))
        return product(x)

    return quantized_matmul


@pytest.mark.parametrize("dtype", HALF)
@pytest.mark.parametrize(
    "shape", [(1, 64, 512), (4, 32, 256), (8, 128, 1024), (32, 64, 256), (64, 32, 2048)]
)
def test_sums_in_half_are_caught(shape, dtype, monkeypatch):
    """As MLX 0.32.4 does on the CPU, y adds a block at a time and dx a term at a time."""
    monkeypatch.setattr(mx, "quantized_matmul", kernel(16, 1))
    faults = measured(on_metal(M3), case(*shape, dtype)).faults
    assert {fault.kind for fault in faults} == {Kind.PRECISION}
    assert {fault.output for fault in faults} >= ({"y", "dx"} if shape[0] < 13 else {"dx"})


@pytest.mark.parametrize("dtype", HALF)
@pytest.mark.parametrize(
    ("shape", "y_step", "dx_step"),
    [((16, 64, 512), 32, 64), ((40, 1024, 512), 64, 1024), ((3, 1024, 64), 64, 128)],
)
def test_split_k_passes_only_where_upstream_splits(shape, y_step, dx_step, dtype, monkeypatch):
    monkeypatch.setattr(mx, "quantized_matmul", kernel(y_step, dx_step))
    assert measured(on_metal(M3), case(*shape, dtype)).status is Status.OK
    assert measured(on_metal(M3), case(8, *shape[1:], dtype)).status is Status.WRONG


@pytest.mark.parametrize(
    ("id", "output", "version", "architecture", "parts"),
    [
        (case(32, 6656, 4096), "y", (0, 32, 1), M5, 2),  # as measured in mlx#4198
        (case(33, 6656, 4096), "y", (0, 32, 1), M5, 0),
        (case(64, 2048, 8192), "y", (0, 31, 2), M5, 4),  # and in mlx#3584
        (case(96, 2048, 8192), "y", (0, 31, 2), M5, 2),
        (case(160, 2048, 8192), "y", (0, 31, 2), M5, 0),
        (case(64, 2048, 8192), "y", (0, 31, 1), M5, 0),
        (case(32, 32, 64), "y", (0, 32, 0), M3, 4),  # and in mlx#3854
        (case(32, 32, 64), "y", (0, 32, 1), M3, 2),
        (case(6, 64, 8192), "y", (0, 32, 1), M1, 256),
        (case(6, 64, 8192), "y", (0, 32, 1), M2_ULTRA, 0),
        (case(17, 64, 512), "y", (0, 32, 1), "air64_v27", 0),  # MLX reads it as generation 2
        (case(18, 64, 512), "y", (0, 32, 1), "air64_v27", 16),
        (case(3, 16384, 64), "dx", (0, 30, 3), M1, 32),
        (case("2x3", 1024, 64), "dx", (0, 32, 1), M1, 0),
        (case("2x3", 1024, 64) + ",dy=padded", "dx", (0, 32, 1), M1, 8),
    ],
)
def test_the_parts_are_those_that_upstream_chooses(id, output, version, architecture, parts):
    assert partials(parse_id(id), output, version, architecture) == parts


def test_only_quantized_matmul_may_split():
    ids = case(32, 64, 512), case("32+32", 64, 512), case(32, 64, 512, quantized="xw")
    assert [on_metal(M1).contracts(parse_id(id))["y"].partials for id in ids] == [16, 0, 0]


def in_tf32(monkeypatch):
    def cut(array):
        return (array.view(mx.uint32) & mx.array(0xFFFFE000, mx.uint32)).view(mx.float32)

    real = mx.matmul
    monkeypatch.setattr(mx, "matmul", lambda a, b: real(cut(a), cut(b)))


@pytest.mark.parametrize(
    ("architecture", "macos", "status"),
    [
        (M5, "26.2", Status.OK),
        ("applegpu_g18p", "27.0", Status.OK),
        (M5, "26.1", Status.WRONG),
        ("applegpu_g17p", "26.4", Status.WRONG),
        (M3, "26.4", Status.WRONG),
        ("air64_v26", "14.7", Status.WRONG),
        ("air64_v27", "15.7", Status.WRONG),
        ("air64_v28", "26.4", Status.WRONG),
    ],
)
def test_tf32_passes_only_where_mlx_uses_matrix_units(architecture, macos, status, monkeypatch):
    in_tf32(monkeypatch)
    monkeypatch.setattr("platform.mac_ver", lambda: (macos, ("", "", ""), "arm64"))
    assert measured(on_metal(architecture), FP32).status is status


def test_half_precision_subnormals_may_flush_on_metal_alone(monkeypatch):
    def flushed(array):
        return mx.where(mx.abs(array) < 2.0**-14, 0, array)

    real, id = mx.matmul, FP32.replace("fp32", "fp16")
    monkeypatch.setattr(mx, "matmul", lambda a, b: flushed(real(flushed(a), flushed(b))))
    assert measured(on_metal(M1), id).status is Status.OK
    assert measured(mlx_on(H100), id).status is Status.WRONG


@pytest.mark.parametrize("switch", ["MLX_ENABLE_TF32", "NVIDIA_TF32_OVERRIDE"])
def test_cuda_has_tf32_until_it_is_turned_off(switch, monkeypatch):
    in_tf32(monkeypatch)
    assert measured(mlx_on(H100), FP32).status is Status.OK
    monkeypatch.setenv(switch, "0")
    assert measured(mlx_on(H100), FP32).status is Status.WRONG


def test_cuda_may_split_a_dense_product_and_metal_may_not(monkeypatch):
    def matmul(a, b):
        parts = (real(a[:, at : at + 32], b[at : at + 32]) for at in range(0, len(b), 32))
        return sum(parts)

    real, id = mx.matmul, "linear:m=16,n=32,k=512,dtype=bf16,grad=none"
    monkeypatch.setattr(mx, "matmul", matmul)
    assert measured(mlx_on(H100), id).status is Status.OK
    assert measured(on_metal(M3), id).status is Status.WRONG


def test_cuda_has_a_servers_sizes_and_its_own_limits():
    backend = mlx_on(H100 | {"total_memory": 10**9})
    assert backend.device.describe().scale is Scale.SERVER
    with pytest.raises(Unsupported, match=r"the device has 1\.0 GB"):
        backend.require(parse_id("linear:m=8192,n=8192,k=8192,dtype=fp32"))
    backend.device.version = (0, 31, 0)  # which has this product on Metal
    assert "on CUDA from 0.31.1" in measured(backend, case(4, 32, 64)).reason


def test_cuda_opens_before_mlx_could_describe_it(monkeypatch):
    monkeypatch.setattr(mx, "default_device", lambda: mx.gpu)
    monkeypatch.setattr(mx.metal, "is_available", lambda: False)
    monkeypatch.delattr(mx, "device_info")
    assert open_backend("mlx").device.describe().device == "NVIDIA GPU"


def affine_qmv(x, codes, scales, biases, transpose, mode, bits, group_size):
    """As Metal's `qmv` does: a bias multiplies a sum of x, which is partly made in x's format."""
    ones, zeros = mx.ones(scales.shape), mx.zeros(scales.shape)
    w = mx.dequantize(codes, ones, zeros, group_size, bits).reshape(*scales.shape, group_size)
    eights = x.reshape(len(x), -1, group_size // 8, 8)
    sums = sum(eights[..., at] for at in range(8)).astype(mx.float32).sum(-1)
    products = (eights.flatten(2).astype(mx.float32)[:, None] * w).sum(-1)
    return (products * scales + sums[:, None] * biases).sum(-1).astype(x.dtype)


@pytest.mark.parametrize("dtype", HALF)
@pytest.mark.parametrize("bits", [3, 6])
def test_x_may_be_summed_in_half_only_by_the_vector_kernels(bits, dtype, monkeypatch):
    monkeypatch.setattr(mx, "quantized_matmul", affine_qmv)
    id = f"affine:m={{}},n=16,k=64,dtype={dtype},quantized=w,bits={bits},group=64"
    assert measured(on_metal(M3), id.format(4)).status is Status.OK
    assert measured(on_metal(M3), id.format(16)).status is Status.WRONG
