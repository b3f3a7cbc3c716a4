"""The compilers are played by scripts that print what the real ones do."""

import os

import pytest

from command import ROOT
from gemmwatch.builds.hosts import load_host
from gemmwatch.builds.toolkits import require_toolkit
from gemmwatch.errors import CannotRun

HIP = "HIP version: {}.26015-fc0010cf6a\nAMD clang version 22.0.0git"
NVCC = "nvcc: NVIDIA (R) Cuda compiler driver\nCuda compilation tools, release {0}, V{0}.88"


def toolkit(folder, compiler, text):
    program = folder / "bin" / compiler
    program.parent.mkdir(parents=True)
    program.write_text(f"#!/bin/sh\necho '{text}'\n")
    program.chmod(0o755)
    return str(folder)


@pytest.mark.parametrize(
    ("host", "variable", "compiler", "text", "right", "wrong"),
    [
        ("rocm-te", "ROCM_PATH", "hipcc", HIP, "7.2", "7.1"),
        ("cuda-h100-te", "CUDA_HOME", "nvcc", NVCC, "13.0", "12.9"),
    ],
)
def test_the_compiler_that_a_build_would_use_must_match_the_channel(
    tmp_path, monkeypatch, host, variable, compiler, text, right, wrong
):
    monkeypatch.delenv(variable, raising=False)
    monkeypatch.delenv("PYTORCH_CHANNEL", raising=False)
    host, old = load_host(ROOT, host), toolkit(tmp_path / "old", compiler, text.format(wrong))
    monkeypatch.setenv("PATH", f"{old}/bin", prepend=os.pathsep)
    with pytest.raises(CannotRun, match=f"at {old}/bin/{compiler}; set {variable}"):
        require_toolkit(host)
    monkeypatch.setenv(variable, str(tmp_path / "new"))
    with pytest.raises(CannotRun, match=f"found no {tmp_path}/new/bin/{compiler}"):
        require_toolkit(host)
    toolkit(tmp_path / "new", compiler, text.format(right))
    require_toolkit(host)


def test_another_rocm_is_refused_before_any_wheel_is_downloaded(
    gemmwatch, index, refused, tmp_path
):
    upstream = index.repository()
    upstream.commit()
    source = {"repository": upstream.url, "from_source": True, "build_requires": ["wheel"]}
    index.write_host(gemmwatch, requires_index=index.url("whl/rocm7.2"), **source)
    rocm = toolkit(tmp_path / "rocm", "hipcc", HIP.format("6.4"))
    line = refused(gemmwatch("check", "--host", "night", ROCM_PATH=rocm))
    assert "needs ROCm 7.2" in line and "found ROCm 6.4" in line
    assert all("git/" in str(request) for request in index.requests)
