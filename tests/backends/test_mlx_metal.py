"""Metal's contract, as the adapter declares it, against kernels that run on the CPU."""

from unittest import mock

import mlx.core as mx
import pytest

from backends.measuring import measured
from gemmwatch.backends.mlx_metal import partials
from gemmwatch.backends.opening import open_backend
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.record import Kind, Status

M1, M2_ULTRA, M3, M5 = "applegpu_g13g", "applegpu_g14d", "applegpu_g15s", "applegpu_g17s"
HALF = ("bf16", "fp16")


def on_metal(architecture):
    with (
        mock.patch.object(mx, "default_device", lambda: mx.gpu),
        mock.patch.object(mx.metal, "is_available", lambda: True),
        mock.patch.object(mx, "device_info", lambda: {"architecture": architecture}),
    ):
        return open_backend("mlx")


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
