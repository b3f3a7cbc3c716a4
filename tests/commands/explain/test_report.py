"""report.md as a maintainer reads it."""

from dataclasses import replace

import pytest

import samples
from commands.explain.planting import run_script
from commands.explain.test_command import on_mlx
from gemmwatch.backends.opening import open_backend
from gemmwatch.checks.caller import Caller
from gemmwatch.checks.checking import check_of
from gemmwatch.checks.transcript import Wanted
from gemmwatch.checks.upstream import entry_point, sum_of_ones
from gemmwatch.commands.explain.wording import standing
from gemmwatch.ops.ids import parse_id
from gemmwatch.ops.ones_probe import ones_like
from history.telling import REPORT

# Adds 32 terms at a time to a total in the operands' format.
SUMS_IN_HALF = """y = mx.zeros_like(y)
    for at in range(0, x.shape[-1], 32):
        y = y + (x[..., at : at + 32, None].astype(mx.float32) * w[at : at + 32]).sum(-2).astype(y.dtype)"""  # noqa: E501


def ask(function, backend, id, wanted):
    return function(Caller(open_backend(backend), lambda: None), parse_id(id), wanted)


@pytest.mark.parametrize(
    ("backend", "id", "name"),
    [
        ("mlx", "linear:m=2,n=2,k=2,dtype=fp32", "mx.matmul"),
        ("mlx", "linear:m=2,n=2,k=2,dtype=fp32,bias=1", "mx.addmm"),
        ("mlx", "grouped_mm:m=3+4,n=0,k=8,dtype=fp32,form=wgrad", "mx.segmented_mm"),  # SIGFPE
        ("mlx", "nvfp4:m=1+1,n=2,k=32,dtype=fp32,quantized=w", "mx.gather_qmm"),
        ("mlx", "nvfp4_quantize:m=2,k=32,dtype=fp32", "mx.quantize"),
        ("torch-cpu", "linear:m=2,n=2,k=2,dtype=bf16", "F.linear"),
        ("torch-cpu", "matmul:m=2,n=2,k=2,dtype=fp32,batch=2,alpha=2,beta=0", "torch.baddbmm"),
        ("torch-cpu", "int8:m=32,n=32,k=64,dtype=fp32,quantized=xw", "torch._int_mm"),
    ],
)
def test_the_librarys_function_is_named_without_being_called(backend, id, name):
    assert ask(entry_point, backend, id, Wanted()) == name


@pytest.mark.parametrize(
    ("id", "output"),
    [
        ("linear:m=512,n=2,k=2,dtype=bf16,bias=1", "db"),
        ("nvfp4:m=1,n=1,k=8192,dtype=bf16,quantized=w", "y"),
        ("mxfp8:m=1,n=512,k=32,dtype=fp32,quantized=w", "dx"),
        ("affine:m=1,n=1,k=512,dtype=fp32,quantized=w,bits=3,group=32", "y"),
    ],
)
def test_a_right_build_sums_ones_rightly_in_every_kind_of_format(id, output):
    probe = ask(lambda caller, case, _: check_of(caller, case).exact_probe(), "mlx", id, None)
    assert all((ones_like(probe).values[name] == (name != "b")).all() for name in probe.operands)
    assert ask(sum_of_ones, "mlx", id, Wanted(output)) is None


@pytest.mark.parametrize(
    ("version", "words"),
    [("1.0", "is fixed in mlx 1.5"), ("1.5", "may be back"), ("0.1", "known only from 0.5")],
)
def test_a_known_fault_is_placed_against_its_fix(version, words):
    platform = replace(samples.PLATFORM, version=version)
    assert words in standing(replace(REPORT, first_bad="0.5"), platform)


@pytest.mark.slow
def test_lost_precision_is_shown_on_ones_before_any_id_of_ours(gemmwatch):
    found = on_mlx(gemmwatch, SUMS_IN_HALF, "linear:m=2,n=2,k=512,dtype=bf16,grad=none")
    found.require_a_true_script()
    title, rest = found.report.split("\n", 1)
    assert title.startswith("# mx.matmul: the result loses precision")
    assert title.endswith("(16384 ones sum to 8192 in bfloat16)")
    assert rest.index("```python") < rest.index("## When") < rest.index("linear:")
    assert "[8192.], wanted [16384.]" in rest


@pytest.mark.slow
def test_a_real_fault_is_said_to_be_known_and_fixed(gemmwatch):
    case = "nvfp4:m=4,n=32,k=256,dtype=bf16,quantized=w"
    finished = gemmwatch("explain", case, "--host", "mlx", "--build", "0.32.4", "--out", "out")
    opening = (gemmwatch.folder / "out/report.md").read_text().partition("## ")[0]
    assert finished.code == 0 and "`mx.quantized_matmul`" in opening
    assert "8192 ones sum to 4096" in opening and "fixed in mlx 0.32.5" in opening
    assert run_script(gemmwatch.folder / "out/repro.py").returncode == 0
