"""What the adapter does for Metal, as far as MLX on the CPU can show it."""

from types import SimpleNamespace

import mlx.core as mx
import pytest

from backends.measuring import measured
from gemmwatch.backends import mlx_limits as limits
from gemmwatch.backends.opening import open_backend
from gemmwatch.errors import Unsupported
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.record import Status

DENSE = "nvfp4:m=1,n=8,k=64,dtype=fp32,quantized="
GROUPED = "nvfp4:m=3+0+2,n=8,k=64,dtype=fp32,quantized="


def metal(*version):
    return SimpleNamespace(version=version, on_cpu=False, on_metal=True, on_cuda=False)


@pytest.fixture(autouse=True)
def unasked(monkeypatch):
    """Each test has answers of its own, since some patch MLX."""
    for name in ("_multiplies_quantized", "_multiplies_with_global_scales"):
        monkeypatch.setattr(limits, name, getattr(limits, name).__wrapped__)


@pytest.mark.parametrize(
    ("id", "last_without", "first_with"),
    [
        ("nvfp4_quantize:m=1,k=32,dtype=fp32", (0, 29, 3), (0, 29, 4)),
        (f"{DENSE}w", (0, 30, 1), (0, 30, 3)),
        (f"{GROUPED}xw", (0, 32, 0), (0, 32, 1)),
        (f"{GROUPED}w,global_scale=1", (0, 32, 2), (0, 32, 3)),
    ],
)
def test_a_version_that_lacks_an_op_on_metal_is_unsupported(id, last_without, first_with):
    limits.require(metal(*first_with), parse_id(id))
    with pytest.raises(Unsupported, match=".".join(map(str, first_with))):
        limits.require(metal(*last_without), parse_id(id))


@pytest.mark.parametrize(
    "message",
    [
        "[qqmm] Only supported on GPU with the CUDA backend.",
        "[QQMatmul::eval_gpu] Metal QQMatmul NYI.",
        "[QQMatmul] NYI for the general case",
        "[QQMatmul] Global scale (tensor-scale nvfp4) is not supported on the Metal backend.",
    ],
)
def test_each_refusal_of_qqmm_is_met_before_the_case_runs(message, monkeypatch):
    def refuse(*operands, **options):
        raise RuntimeError(message)

    monkeypatch.setattr(mx, "qqmm", refuse)
    with pytest.raises(Unsupported):
        limits.require(metal(0, 32, 0), parse_id(f"{DENSE}xw,global_scale=1"))


@pytest.mark.skipif(mx.default_device() != mx.cpu, reason="the GPU has the kernels themselves")
@pytest.mark.parametrize("mode", ["w,global_scale=1", "xw", "xw,global_scale=1"])
def test_the_arguments_of_the_gpus_grouped_calls_mean_the_product(mode, monkeypatch):
    backend, real_qmm, real_qqmm = open_backend("mlx"), mx.gather_qmm, mx.gather_qqmm
    assert "GPU" in measured(backend, GROUPED + mode).reason

    def gather_qmm(x, codes, scales, global_scale, **options):
        assert (global_scale.shape, global_scale.dtype) == (codes.shape[:1], mx.float32)
        # MLX checks the arguments as it builds its graph, which is never evaluated.
        with pytest.raises(ValueError, match="only supported on the GPU"):
            real_qmm(x, codes, scales, global_scale=global_scale, **options)
        factors = global_scale[options["rhs_indices"], None, None] / 2688
        return real_qmm(x, codes, scales, **options) * factors

    def gather_qqmm(x, codes, scales, global_scale_x=None, global_scale_w=None, **options):
        amaxes = {"global_scale_x": global_scale_x, "global_scale_w": global_scale_w}
        shape = real_qqmm(x, codes, scales, **amaxes, **options).shape
        given = {"mode": "nvfp4", "global_scale": global_scale_x}
        x = mx.dequantize(*mx.quantize(x, **given), **given, dtype=x.dtype)
        y = real_qmm(x, codes, scales, **options)
        assert y.shape == shape
        return y if global_scale_w is None else y * (global_scale_w / 2688)

    monkeypatch.setattr(mx, "gather_qmm", gather_qmm)
    monkeypatch.setattr(mx, "gather_qqmm", gather_qqmm)
    monkeypatch.setattr(type(backend), "require", lambda self, case: None)
    record = measured(backend, f"{GROUPED}{mode},grad=none")
    assert record.status is Status.OK, record


@pytest.mark.parametrize(
    "id",
    [
        "nvfp4:m=2x1,n=0,k=1312,dtype=bf16,quantized=w,w=padded,x=padded",
        "linear:m=0,n=5,k=8,dtype=bf16,x=padded,dy=transposed",
    ],
)
def test_an_empty_view_does_not_trouble_the_versions_that_reject_one(id, monkeypatch):
    def as_strided(memory, *view):
        if not memory.size:  # as 0.32.2 does, if the array came from NumPy
            raise RuntimeError("AsStrided must be used with row contiguous arrays only.")
        return real(memory, *view)

    real = mx.as_strided
    monkeypatch.setattr(mx, "as_strided", as_strided)
    assert measured(open_backend("mlx"), id).status is Status.OK
