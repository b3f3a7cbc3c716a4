"""A GPU that does not start, with the messages of c10/cuda/CUDAFunctions.cpp."""

import warnings

import pytest
import torch

from gemmwatch.backends.opening import open_backend
from gemmwatch.devices import gpus
from gemmwatch.errors import CannotRun

TOO_OLD = "The NVIDIA driver on your system is too old (found version 11040)."
UNEXPECTED = "Unexpected error from cudaGetDeviceCount(). Error "
FAILURES = [
    TOO_OLD,
    f"{UNEXPECTED}803: system has unsupported display driver / cuda driver combination",
    "CUDA driver initialization failed, you might not have a CUDA gpu.",
    "CUDA unknown error - this may be due to an incorrectly set up environment",
]
NO_HIP_GPU = "No HIP GPUs are available"


@pytest.fixture
def wheel(monkeypatch):
    """Makes torch a GPU build whose start fails with `reason`."""

    def wheel(reason, warns=False, available=False, hip=None, amd=()):
        def is_available():
            if warns:
                warnings.warn(f"CUDA initialization: {reason}", stacklevel=1)
            return available

        def current_device():
            raise RuntimeError(reason)

        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "current_device", current_device)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(gpus, "visible_amd", lambda: amd)

    for runtime in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{runtime}_VISIBLE_DEVICES", raising=False)
    return wheel


def test_check_exits_2_with_torchs_reason_and_the_way_to_the_cpu(gemmwatch):
    gemmwatch.plant(f"""
        import torch, warnings
        torch.cuda.is_available = lambda: bool(warnings.warn("CUDA initialization: {TOO_OLD}"))
    """)
    case = "linear:m=2,n=2,k=2,dtype=fp32"
    finished = gemmwatch("check", case, CUDA_VISIBLE_DEVICES="0")
    assert finished.code == 2
    assert TOO_OLD in finished.err and "--backend torch-cpu" in finished.err
    assert gemmwatch("check", case, "--backend", "torch-cpu").code == 0


@pytest.mark.parametrize("reason", FAILURES)
@pytest.mark.parametrize(
    "how", [{"warns": True}, {}, {"available": True}], ids=["warned", "warned before", "by NVML"]
)
def test_a_failing_driver_is_not_passed_over(wheel, reason, how):
    wheel(reason, **how)
    with pytest.raises(CannotRun, match="--backend torch-cpu") as raised:
        open_backend(None)
    assert reason in str(raised.value)


def test_an_amd_gpu_that_hip_does_not_see_is_not_passed_over(wheel):
    wheel(NO_HIP_GPU, hip="7.2", amd=[gpus.Hardware("AMD Instinct MI210")])
    with pytest.raises(CannotRun, match=NO_HIP_GPU):
        open_backend(None)


@pytest.mark.parametrize(
    ("reason", "how"),
    [
        ("Found no NVIDIA driver on your system.", {}),
        ("No CUDA GPUs are available", {"amd": [gpus.Hardware("AMD gfx1036")]}),
        (f"{UNEXPECTED}34: CUDA driver is a stub library", {"warns": True}),
        (NO_HIP_GPU, {"hip": "7.2"}),
    ],
)
def test_a_gpu_wheel_without_a_gpu_checks_the_cpu(wheel, reason, how):
    wheel(reason, **how)
    assert open_backend(None).device.name == "torch-cpu"


@pytest.mark.parametrize(
    ("runtime", "value", "hip"), [("CUDA", "", None), ("CUDA", "-1", None), ("HIP", "-1", "7.2")]
)
def test_a_gpu_that_is_hidden_may_be_broken(wheel, runtime, value, hip, monkeypatch):
    wheel(TOO_OLD, warns=True, hip=hip)
    monkeypatch.setenv(f"{runtime}_VISIBLE_DEVICES", value)
    assert open_backend(None).device.name == "torch-cpu"
