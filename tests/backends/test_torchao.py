"""The hosts install one torchao beside every build of torch."""

from importlib.metadata import version

from command import ROOT
from gemmwatch.builds.hosts import host_files, load_host

CASE = "nvfp4_quantize:m=4,k=32,dtype=bf16"


def test_every_host_of_a_recent_torch_installs_the_torchao_that_is_tested():
    pin = f"torchao=={version('torchao')}"
    hosts = [load_host(ROOT, name) for name in host_files(ROOT)]
    without = {host.name for host in hosts if host.package == "torch" and pin not in host.requires}
    assert without == {"mps-intel"}


def test_a_torchao_that_is_too_new_for_its_torch_is_no_crash(gemmwatch):
    gemmwatch.plant("import torch\ndel torch.float8_e8m0fnu\n")
    linear = "linear:m=2,n=8,k=8,dtype=fp32"
    finished, found = gemmwatch.json("check", "--backend", "torch-cpu", CASE, linear)
    cases = {case["id"]: case for case in found["cases"]}
    assert (cases[CASE]["status"], cases[linear]["status"]) == ("unsupported", "ok"), finished
    assert "AttributeError" in cases[CASE]["reason"]
