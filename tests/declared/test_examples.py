"""The files in examples/, and for each of their findings a confirmation without gemmwatch.

Triton and bitsandbytes come with the dependency group `examples`.
"""

import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec

import pytest

from command import ROOT

EXAMPLES = ROOT / "examples"

pytestmark = pytest.mark.slow
needs_triton, needs_bitsandbytes = (
    pytest.mark.skipif(not find_spec(name), reason=f"{name} is not installed")
    for name in ("triton", "bitsandbytes")
)


@pytest.fixture
def check(gemmwatch):
    """The ids of the failed cases, and how many were right."""
    gemmwatch.variables["PYTHONPATH"] = os.pathsep.join(sys.path)

    def run(kernel, *arguments):
        cases = gemmwatch.json("check", "--kernel", EXAMPLES / kernel, *arguments)[1]["cases"]
        failed = [case["id"] for case in cases if case["status"] in ("wrong", "crashed")]
        return failed, sum(case["status"] == "ok" for case in cases)

    return run


def printed(code):
    command = [sys.executable, "-c", "import torch\n" + textwrap.dedent(code)]
    variables = os.environ | {"TRITON_INTERPRET": "1"}
    return subprocess.check_output(command, text=True, env=variables).split()


@needs_triton
def test_tritons_matmul_is_right(check):
    failed, right = check("triton_kernels.py:matmul", "--budget", 10)
    assert not failed and right >= 5


@needs_triton
def test_torchaos_scaled_matmul_reads_past_an_even_k(check):
    ids = [f"int8:m=4,n=4,k={k},dtype=fp32,quantized=xw,scales=row" for k in (33, 34, 64)]
    assert check("triton_kernels.py:int_scaled_matmul", *ids) == ([ids[1]], 2)
    assert printed("""
        import triton
        from torchao.kernel.intmm_triton import int_scaled_matmul_kernel
        config = triton.Config({"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 32, "GROUP_M": 8})
        ones, scales = torch.ones(64, 64, dtype=torch.int8), torch.ones(1, 1)
        for k in (33, 34):
            x, w, y = ones[:1, :k], ones[:k, :1], torch.empty(1, 1)
            print(int_scaled_matmul_kernel(x, w, scales, y, config).item())
    """) == ["33.0", "64.0"]


def test_torchaos_nvfp4_weights_are_right(check):
    failed, right = check("torchao_tensors.py:nvfp4_linear", "--budget", 5)
    assert not failed and right >= 20


def test_torchaos_int8_weights_overflow_in_fp16(check):
    ids = [f"int8:m=4,n=8,k=2048,dtype={dtype},quantized=w" for dtype in ("fp32", "bf16", "fp16")]
    assert check("torchao_tensors.py:int8_linear", *ids) == ([ids[2]], 2)
    assert printed("""
        from torchao.quantization import Int8WeightOnlyConfig, quantize_
        layer = torch.nn.Linear(1024, 1, bias=False, dtype=torch.float16)
        layer.weight.data.fill_(2**-10)
        x = torch.ones(1, 1024, dtype=torch.float16)
        print(layer(x).item())
        quantize_(layer, Int8WeightOnlyConfig(version=2))
        print(layer(x).item())
    """) == ["1.0", "inf"]


@needs_bitsandbytes
def test_bitsandbytes_blockwise_decoder_is_right(check):
    failed, right = check("bitsandbytes_kernels.py:blockwise_linear", "--budget", 5)
    assert not failed and right >= 20


@needs_bitsandbytes
@pytest.mark.parametrize(("release", "follows_strides"), [("0.49.2", False), ("0.50.0", True)])
def test_bitsandbytes_followed_strides_from_0_50(tmp_path, release, follows_strides):
    install = ["install", "--quiet", "--no-deps", "--target", tmp_path, f"bitsandbytes=={release}"]
    subprocess.check_call([sys.executable, "-m", "pip", *install])
    assert printed(f"""
        import sys; sys.path.insert(0, {str(tmp_path)!r})
        import bitsandbytes.functional as bnb
        codes = torch.arange(128, dtype=torch.uint8).view(64, 2).T
        scales, table = torch.tensor([1.0, 2.0]), torch.arange(256.0)
        state = bnb.QuantState(scales, code=table, blocksize=64, dtype=torch.float32)
        print(torch.equal(bnb.dequantize_blockwise(codes, state), codes * scales[:, None]))
    """) == [str(follows_strides)]


@needs_bitsandbytes
def test_bitsandbytes_scales_by_a_mistyped_constant(check):
    case = "int8:m=4,n=8,k=64,dtype=fp32,quantized=xw,scales=row"
    assert check("bitsandbytes_kernels.py:int8_scaled_mm", case) == ([case], 0)
    [got] = printed("""
        import bitsandbytes
        code, amax = torch.tensor([[127]], dtype=torch.int8), torch.ones(1)
        multiply = torch.ops.bitsandbytes.int8_scaled_mm
        print(multiply(code, code, amax, amax, dtype=torch.float32).item())
    """)
    assert float(got) == pytest.approx(6.200124e-05 * 127**2, rel=1e-6) != 1


def test_the_recorded_releases_are_published(gemmwatch, tmp_path):
    gemmwatch.folder = EXAMPLES
    assert gemmwatch("publish", "--out", tmp_path / "site").code == 0
    site = b"".join(path.read_bytes() for path in (tmp_path / "site").rglob("*") if path.is_file())
    assert b"bitsandbytes" in site and b"0.49.2" in site and b"0.51.0" in site
