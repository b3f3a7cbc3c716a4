"""Contracts of CUDA and ROCm, against each GPU's arithmetic imitated on the CPU."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from backends.measuring import backend_on, measured
from backends.scripting import ending, script_for
from backends.te_double import H100, MI300, MI355, pretend
from gemmwatch.backends import torch_kernels
from gemmwatch.backends.torch_cuda import TorchCuda
from gemmwatch.commands.explain.script import WRONG
from gemmwatch.ops.ids import parse_id
from gemmwatch.ops.real_probes import RealProbes
from gemmwatch.oracle.rng import Rng
from mutation.mutant import EVERY_PRODUCT, linear
from mutation.torch_patches import installed

MI250 = SimpleNamespace(**vars(MI300) | {"name": "AMD Instinct MI250X", "gcnArchName": "gfx90a"})
FP16 = "linear:m=64,n=64,k=64,dtype=fp16,bias=1"
FP32 = "linear:m=64,n=64,k=64,dtype=fp32"


class OnCpu(TorchCuda):
    type = "cpu"

    def synchronize(self):
        pass


@pytest.fixture
def gpu(monkeypatch):
    def gpu(properties, **variables):
        pretend(monkeypatch, properties)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return backend_on(OnCpu(), torch_kernels)

    return gpu


def flushing(p):
    def flushed(values):
        return values * (values.abs() >= torch.finfo(values.dtype).tiny)

    return flushed(p.right(a=flushed(p.a), b=flushed(p.b)))


def through_bf16(p):
    return p.right(a=p.a.bfloat16(), b=p.b.bfloat16())


def nan_for_infinity(p):
    return p.right().nan_to_num(torch.nan, torch.nan, torch.nan)


def wrong_outputs(backend, id, forward, backward=None):
    def kernel(p):
        return (forward if p.site.output == "y" else backward or forward)(p)

    with installed(linear("imitation", EVERY_PRODUCT, kernel)):
        record = measured(backend, id)
    assert not record.reason, record
    return {fault.output for fault in record.faults}


@pytest.mark.parametrize(
    ("setting", "forward", "backward", "wrong"),
    [
        ("", flushing, through_bf16, set()),
        ("", flushing, flushing, {"dx", "dw"}),  # pytorch#182952
        ("", through_bf16, through_bf16, {"y"}),
        ("0", flushing, flushing, set()),
        ("0", flushing, through_bf16, {"dx", "dw"}),
        ("1", through_bf16, through_bf16, set()),
    ],
)
def test_an_mi200_may_flush_or_narrow_each_output_but_not_both(
    gpu, setting, forward, backward, wrong
):
    backend = gpu(MI250, **{"ROCBLAS_INTERNAL_FP16_ALT_IMPL": setting} if setting else {})
    assert wrong_outputs(backend, FP16, forward, backward) == wrong


def script_is_wrong(backend, id, output, probes, kernel):
    """On any of those that the method `probes` makes for the output's contract."""
    case, endings = parse_id(id), []
    for probe in probes(RealProbes(case, backend.contracts(case)[output], Rng("script"))):
        with mock.patch("gemmwatch.checks.transcript._probe", return_value=probe):
            script = script_for(backend, id, output)
        with installed(linear("imitation", EVERY_PRODUCT, kernel)):
            endings.append(ending(script))
    assert endings
    return any(str(each).startswith(WRONG) for each in endings)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_script_has_the_contract_of_its_own_output(gpu):
    backend = gpu(MI250)
    assert not script_is_wrong(backend, FP16, "y", RealProbes.wide, flushing)
    assert script_is_wrong(backend, FP16, "dx", RealProbes.wide, flushing)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("properties", "tf32", "allowed"), [(MI355, "1", True), (MI355, "0", False), (H100, "1", False)]
)
def test_nan_stands_for_infinity_only_where_it_is_declared(gpu, properties, tf32, allowed):
    backend = gpu(properties, TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=tf32)
    assert bool(wrong_outputs(backend, FP32, nan_for_infinity)) is not allowed
    wrong = script_is_wrong(backend, FP32, "y", RealProbes.non_finite, nan_for_infinity)
    assert wrong is not allowed


def test_fp16_totals_pass_only_if_the_user_chose_them(gpu, request):
    def narrow(p):
        if not torch.backends.cuda.matmul.allow_fp16_accumulation:
            return p.right()
        steps = (slice(at, at + 8) for at in range(0, len(p.b), 8))
        return sum(p.right(a=p.a[:, step], b=p.b[step]) for step in steps)

    id, before = "linear:m=16,n=16,k=8192,dtype=fp16,grad=none", gpu(H100)
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(lambda: setattr(matmul, "allow_fp16_accumulation", False))
    matmul.allow_fp16_accumulation = True
    assert wrong_outputs(before, id, narrow) == {"y"}
    after = TorchCuda()
    after.type, after.synchronize = "cpu", lambda: None
    assert wrong_outputs(backend_on(after, torch_kernels), id, narrow) == set()
