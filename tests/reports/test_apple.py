"""Each report about an Apple GPU, with its fault planted in a kernel on the CPU."""

from dataclasses import replace

import mlx.core as mx
import pytest
import torch

from backends.apple import mlx_on, mps_on_cpu
from backends.measuring import measured
from command import ROOT
from gemmwatch.ops.ids import format_id
from gemmwatch.records.record import Crash, Record, Scale, Status
from gemmwatch.suite.findings import fold
from gemmwatch.suite.loading import Suite
from mutation.mutant import linear
from mutation.torch_patches import installed

REPORTS = Suite(ROOT).reports
BY_NAME = {report.name: report for report in REPORTS}
M2 = {"device": "Apple M2 Max", "driver": "macOS 15.7", "version": "2.13.0"}


def known(record, platform):
    [finding] = fold([record], REPORTS, platform)
    return [report.name for report in finding.known]


def over_reads(p):
    return p.right() + p.a[:, :1] * p.b[:1]


def wraps_batches(p):
    y = p.right().reshape(-1, p.site.lead[-1], p.site.n)
    y[: len(y) - 65536], y[65536:] = y[65536:].clone(), torch.nan
    return y


def ignores_strides(p):
    return p.right(b=p.given["w"].T.reshape(p.site.n, p.site.k).T)


def rejects_empty(p):
    raise RuntimeError("[srcBuf length] > 0 INTERNAL ASSERT FAILED. Placeholder tensor is empty!")


def everywhere(outputs, kernel):
    return linear("planted", outputs, kernel, lambda site: True)


# The fault; where it is expected; where it is not; and cases whose y it cannot make wrong.
FAULTS = {
    "pytorch#190050": (
        linear("empty k", "y", rejects_empty, lambda s: not s.k),
        M2,
        [{"version": "2.14.0"}],
        ["m=3,n=5,k=1"],
    ),
    "pytorch#177116": (
        linear("long sums", "y dx dw", over_reads, lambda s: s.terms > 32768),
        M2,
        [{"device": "Apple M3"}, {"device": "Apple M10"}, {"version": "2.14.0"}],
        ["m=15,n=16,k=32776,grad=none", "m=16,n=32776,k=16,grad=none"],
    ),
    "pytorch#189495": (
        linear("wrapped batch", "y", wraps_batches, lambda s: s.rank > 2 and s.lead[-2] > 65536),
        M2,
        [{"driver": "macOS 14.7"}, {"version": "2.7.1"}, {"version": "2.14.0"}],
        ["m=65537x1,n=1,k=1,grad=none", "m=1x65537,n=1,k=1,bias=1,grad=none"],
    ),
    "pytorch#188438": (
        everywhere("y", lambda p: p.right(bias=None)),
        M2 | {"device": "Apple Paravirtual device", "driver": "macOS 26.5"},
        [{"driver": "macOS 15.7"}, {"device": "Apple M2"}, {"version": "2.14.0"}],
        ["m=4x1,n=8,k=2", "m=4x2,n=8,k=2,bias=1", "m=4x1,n=8,k=2,bias=1,x=padded"],
    ),
    "pytorch#162730": (
        everywhere("y", ignores_strides),
        M2 | {"version": "2.8.0"},
        [{"driver": "macOS 14.7"}, {"version": "2.7.1"}, {"version": "2.9.0"}],
        ["m=8,n=8,k=8,w=offset", "m=8,n=8,k=8,dy=transposed"],
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_an_mps_report_accounts_for_its_fault_and_for_no_other(name, monkeypatch):
    mutant, expected, elsewhere, unaffected = FAULTS[name]
    backend = mps_on_cpu(monkeypatch, expected["device"], family=8)
    platform = replace(backend.device.describe(), **expected)
    for case in BY_NAME[name].cases_for(Scale.LAPTOP):
        with installed(mutant):
            record = measured(backend, format_id(case))
        assert known(record, platform) == [name]
        assert not any(known(record, replace(platform, **change)) for change in elsewhere)
    with installed(everywhere("y", lambda p: p.right() + 1)):
        for fields in unaffected:
            assert not known(measured(backend, f"linear:{fields},dtype=fp32"), platform), fields


def test_the_abort_for_an_empty_k_is_known_and_other_signals_are_not(monkeypatch):
    platform = replace(mps_on_cpu(monkeypatch, "Apple M2", 8).device.describe(), **M2)
    died = Record("linear:m=2x17,n=33,k=0,dtype=fp16", Status.CRASHED, crash=Crash.DIED)
    assert known(replace(died, reason="killed by SIGABRT"), platform) == ["pytorch#190050"]
    assert not known(replace(died, reason="killed by SIGSEGV"), platform)


def on_metal(version):
    backend = mlx_on({"architecture": "air64_v27", "device_name": "Apple Paravirtual device"})
    return backend, replace(backend.device.describe(), version=version)


def summed_by(threads):
    """An addmm whose db is summed in dy's format, by so many threads and then among them."""
    real = mx.addmm

    def gradients(primals, dy, y):
        _, x, w = primals
        totals = sum(dy.reshape(-1, threads, dy.shape[-1]))
        return sum(totals), dy @ w.T, x.T @ dy

    addmm = mx.custom_function(lambda b, x, w: real(b, x, w))
    addmm.vjp(gradients)
    return addmm


@pytest.mark.parametrize(
    ("rows", "threads", "is_known"), [(64, 32, True), (2048, 32, True), (2048, 1, False)]
)
def test_metals_db_may_lose_what_its_threads_lose(rows, threads, is_known, monkeypatch):
    backend, platform = on_metal("0.32.1")
    monkeypatch.setattr(mx, "addmm", summed_by(threads))
    record = measured(backend, f"linear:m={rows},n=16,k=8,dtype=bf16,bias=1")
    assert known(record, platform) == (["mlx-metal-bias-gradient-sums-in-half"] if is_known else [])


def test_ignored_global_scales_are_known_on_metal_in_0_31_alone(monkeypatch):
    name, real = "mlx-metal-qqmm-ignores-global-scales", mx.qqmm
    backend, platform = on_metal("0.31.2")
    monkeypatch.setattr(mx, "qqmm", lambda *operands, mode, **scales: real(*operands, mode=mode))
    record = measured(backend, format_id(BY_NAME[name].cases[0]))
    assert known(record, platform) == [name]
    assert not known(record, replace(platform, version="0.32.1"))


def test_addmm_rejects_an_empty_k_before_it_reaches_a_device():
    name = "mlx-addmm-rejects-empty-k"
    backend, platform = on_metal(mx.__version__)
    assert known(measured(backend, format_id(BY_NAME[name].cases[0])), platform) == [name]
