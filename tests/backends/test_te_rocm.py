"""What is peculiar to ROCm's TransformerEngine, against the double."""

from types import SimpleNamespace

import pytest
import torch

from backends.measuring import measured
from backends.scripting import ending, script_for
from backends.te_double import MI300, MI355, WORKSPACE, Double, OnCpu
from backends.te_release import Release
from command import ROOT
from gemmwatch.backends.names import public_switches
from gemmwatch.commands.explain.script import Loop
from gemmwatch.ops.ids import parse_id
from gemmwatch.records.record import Status
from gemmwatch.suite.findings import fold
from gemmwatch.suite.loading import Suite

RELEASE = Release.installed()
SUITE = Suite(ROOT)
RECIPE = "linear:m=64,n=32,k=96,dtype=bf16,recipe=nvfp4"
BIASED = "linear:m=16,n=32,k=24,dtype=bf16,bias=1"


def named(name, architecture):
    features = f"{architecture}:sramecc+:xnack-"
    return SimpleNamespace(**vars(MI355) | {"name": name, "gcnArchName": features})


@pytest.mark.parametrize("name", ["", "AMD Radeon Graphics", "AMD Instinct MI350X"])
def test_reports_and_their_workarounds_do_not_need_the_marketing_name(monkeypatch, name):
    platform = Double(RELEASE, named(name, "gfx950")).install(monkeypatch).device.describe()
    assert platform.device == (f"{name} (gfx950)" if name else "AMD gfx950")
    expected = {report.name for report in SUITE.reports if report.expected_on(platform)}
    assert expected == {report.name for report in SUITE.reports if report.backend == "te"}
    assert "te_bf16_then_upcast" in {job.workaround.name for job in SUITE.variants(platform)}


def test_no_report_is_expected_on_an_older_architecture(monkeypatch):
    platform = Double(RELEASE, named("", "gfx90a")).install(monkeypatch).device.describe()
    assert not any(report.expected_on(platform) for report in SUITE.reports)


def test_variables_that_choose_kernels_are_recorded_without_their_paths(monkeypatch):
    values = {"HSA_OVERRIDE_GFX_VERSION": "9.4.2", "TE_HIPBLASLT_ALGO_SELECTION": "3"}
    files = {"TE_HIPBLASLT_ALGO_LOAD": "/home/me/a.csv", "HIPBLASLT_TUNING_OVERRIDE_FILE": "b.txt"}
    for name, value in (values | files).items():
        monkeypatch.setenv(name, value)
    recorded = Double(RELEASE, MI300).install(monkeypatch).device.describe().switches
    assert (values | dict.fromkeys(files, "(set)")).items() <= recorded.items()
    assert public_switches(recorded, "te") == recorded


def test_the_triton_backend_is_not_asked_for_nvfp4(monkeypatch):
    monkeypatch.setenv("NVTE_GEMM_BACKEND", "TRITON")
    backend = Double(RELEASE, MI355).install(monkeypatch)
    assert measured(backend, RECIPE).status is Status.UNSUPPORTED
    assert measured(backend, BIASED).status is Status.OK


class NoAlgorithm(Double):
    def product(self, output, a, b, recipe, bias=None):
        if output == "dw":
            raise RuntimeError("Unable to find any suitable algorithms")
        return super().product(output, a, b, recipe, bias)


@pytest.mark.parametrize(
    ("gpu", "id", "known"),
    [
        (MI355, BIASED, ["ROCm/TransformerEngine#634"]),
        (MI355, BIASED.removesuffix(",bias=1"), []),
        (MI355, BIASED.replace("bf16", "fp16"), []),
        (MI300, BIASED, []),
    ],
)
def test_a_missing_algorithm_is_known_only_as_reported(monkeypatch, gpu, id, known):
    backend = NoAlgorithm(RELEASE, gpu).install(monkeypatch)
    [finding] = fold([measured(backend, id)], SUITE.reports, backend.device.describe())
    assert [report.name for report in finding.known] == known


@pytest.mark.parametrize("output", ["y", "dx", "dw"])
def test_a_product_that_reads_its_workspace_before_writing_it_is_caught(monkeypatch, output):
    """The allocator here gives a freed block to the next request of its size."""
    freed = {}
    monkeypatch.setattr(OnCpu, "poison", lambda _, sizes: freed.update(dict.fromkeys(sizes, 255)))

    class ReadsTooSoon(Double):
        def product(self, name, a, b, recipe, bias=None):
            alphas = {"y": len(b), "dx": b.shape[1], "dw": b.shape[1]}[name]
            size = 2 * (a.numel() + b.numel()) + 4 * alphas + WORKSPACE
            workspace = torch.full((size,), freed.pop(size, 0), dtype=torch.uint8)
            y = super().product(name, a, b, recipe, bias)
            return y + workspace.view(torch.bfloat16)[0] if name == output else y

    backend = ReadsTooSoon(RELEASE, MI355).install(monkeypatch)
    assert {(f.output, f.got_nan) for f in measured(backend, RECIPE).faults} == {(output, True)}
    [size] = backend.device.fp4_workspaces(parse_id(RECIPE), output)
    script = script_for(backend, RECIPE, output, loop=Loop.POISONED)
    assert f"np.full(({size},), 255, 'uint8')" in script
    freed.clear()
    assert ending(script) is None
