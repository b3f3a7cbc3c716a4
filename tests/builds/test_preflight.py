"""NVIDIA's driver is played by a compiled library with its interface, and AMD's by a sysfs tree."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from command import ROOT
from gemmwatch.builds import preflight
from gemmwatch.builds.hosts import load_host
from gemmwatch.devices import gpus, machine
from gemmwatch.devices.gpus import Hardware
from gemmwatch.errors import CannotRun, Unsupported

CASE = "linear:m=2,n=8,k=8,dtype=fp32"
H100, B200 = "NVIDIA H100 80GB HBM3", "NVIDIA B200"
DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) {
    if (!strcmp(getenv("GPU"), "crash")) abort();
    return atoi(getenv("GPU"));
}
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) {
    strncpy(name, getenv("GPU"), size);
    return 0;
}
int cuDeviceGetAttribute(int *value, int key, int device) { *value = 9 * (key == 75); return 0; }
int cuDriverGetVersion(int *version) { *version = atoi(getenv("CUDA") ?: "13000"); return 0; }
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("NVIDIA's driver is looked for only on Linux")
    folder = tmp_path_factory.mktemp("driver")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.mark.parametrize(
    ("host", "gpu", "needs", "found"),
    [
        ("cuda-b200", {"GPU": H100}, "matching B200", f"{H100} (sm90)"),
        ("cuda-b200-te", {"GPU": H100}, "matching B200", H100),
        ("cuda-h100", {"GPU": B200}, "matching H100", B200),
        ("cuda-h100-te", {"GPU": B200}, "matching H100", B200),
        ("cuda-h100", {"GPU": "100"}, "an NVIDIA GPU", "no visible GPU"),
        ("cuda-h100", {"GPU": "803"}, "an NVIDIA GPU", "CUDA error 803"),
        ("cuda-h100", {"GPU": "crash"}, "an NVIDIA GPU", "a GPU driver that failed"),
        ("cuda-b200", {"GPU": B200, "CUDA": "12080"}, "a driver for CUDA 13", "one for CUDA 12"),
        ("mps", {"GPU": B200}, "a Metal GPU on macos-arm64", "no Metal device"),
        ("mps-intel", {"GPU": B200}, "a Metal GPU on macos-x86_64", "no Metal device"),
    ],
)
def test_the_wrong_machine_is_refused_before_any_request(
    gemmwatch, index, refused, driver, host, gpu, needs, found
):
    variables = driver | gpu | {"PYTORCH_WHEELS": index.url("whl")}
    line = refused(gemmwatch("run", "--host", host, "--machine", "any", **variables))
    wanted, _, had = line.partition(", and found ")
    assert needs in wanted and found in had
    assert not index.requests and not (gemmwatch.folder / "cache").exists()


def on(device):
    """Planted code that makes the worker report this device."""
    return (
        "from pathlib import Path\nreal = Path.read_text\n"
        "Path.read_text = lambda path, *rest, **named: "
        f"'model name : {device}' if path.name == 'cpuinfo' else real(path, *rest, **named)\n"
    )


def test_the_probe_names_the_machine_so_its_records_are_found_without_a_build(
    gemmwatch, index, driver, recorded
):
    name = index.add_nightly(0, on(H100))
    index.write_host(gemmwatch, gpu="nvidia", device="H100")
    run = ("run", "--host", "night", "--build", name, CASE)
    assert gemmwatch(*run, GPU=H100, **driver).code == 0
    assert recorded()[name].machine == "nvidia-h100-80gb-hbm3"

    index.fail(".whl", 404)
    empty = gemmwatch.folder / "another-cache"
    again = gemmwatch(*run, GPU=H100, GEMMWATCH_CACHE=str(empty), **driver)
    assert again.code == 0 and "not measured now" in again.out


def test_a_worker_on_another_gpu_records_nothing(gemmwatch, index, driver, refused, recorded):
    index.add_nightly(0, on(H100))
    index.write_host(gemmwatch, gpu="nvidia", device="B200")
    line = refused(gemmwatch("run", "--host", "night", CASE, GPU=B200, **driver))
    assert f"found {B200}" in line and f"runs on {H100}" in line
    assert not recorded()


@pytest.mark.parametrize(
    ("probed", "reported", "expected"),
    [
        (Hardware(H100, "sm90"), "NVIDIA A100 80GB PCIe", False),
        (Hardware("AMD Instinct MI350 OAM", "gfx950"), "AMD Instinct MI350X (gfx950)", True),
        (Hardware("AMD Instinct MI300X OAM", "gfx942"), "AMD Radeon Graphics (gfx942)", True),
        (Hardware("AMD Instinct MI300X OAM", "gfx942"), "AMD Radeon Graphics (gfx1036)", False),
        (Hardware("AMD Instinct MI300X OAM", "gfx942"), "AMD Instinct MI210 (gfx90a)", False),
        (Hardware("AMD gfx942", "gfx942"), "AMD Instinct MI300X (gfx942)", True),
        (Hardware("AMD Radeon RX 6600"), "Intel(R) Core(TM) i9-9900K", True),
        (Hardware("AMD Radeon RX 6600"), "AMD Radeon Pro 5500M", False),
    ],
)
def test_wordings_of_one_device_agree(monkeypatch, probed, reported, expected):
    monkeypatch.setattr(machine, "processor", lambda: "Intel(R) Core(TM) i9-9900K")
    assert preflight.agrees(probed, reported) is expected


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    """A CPU, an MI210 and an MI355X whose name the kernel does not give."""
    files = {"dev/kfd": "", "dev/dri/renderD128": "", "dev/dri/renderD136": ""}
    for node, target, minor in ((0, 0, 0), (2, 90010, 128), (10, 90500, 136)):
        properties = f"simd_count 4\ngfx_target_version {target}\ndrm_render_minor {minor}\n"
        files[f"sys/class/kfd/kfd/topology/nodes/{node}/properties"] = properties
    files["sys/class/drm/renderD128/device/product_name"] = "AMD Instinct MI210\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for runtime in ("HIP", "ROCR", "CUDA"):
        monkeypatch.delenv(f"{runtime}_VISIBLE_DEVICES", raising=False)
    return tmp_path


def test_the_first_visible_amd_gpu_is_found(sysfs, monkeypatch):
    assert gpus.amd(sysfs) == Hardware("AMD Instinct MI210", "gfx90a")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert gpus.amd(sysfs) == Hardware("AMD gfx950", "gfx950")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
    with pytest.raises(Unsupported, match="HIP_VISIBLE_DEVICES"):
        gpus.amd(sysfs)


@pytest.mark.parametrize(
    ("variables", "architecture"),
    [
        ({}, "gfx90a"),
        ({"HIP_VISIBLE_DEVICES": "1"}, "gfx950"),
        ({"HSA_OVERRIDE_GFX_VERSION": "9.0.8"}, "gfx908"),
        ({"HIP_VISIBLE_DEVICES": "1", "HSA_OVERRIDE_GFX_VERSION_10": "9.4.2"}, "gfx942"),
    ],
)
@pytest.mark.parametrize("name", ["", "AMD Radeon Graphics", "AMD Instinct MI350X"])
def test_a_worker_names_an_amd_gpu_and_its_machine_as_the_probe_does(
    sysfs, monkeypatch, variables, architecture, name
):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    probed = gpus.amd(sysfs)
    reported = str(gpus.amd_as_probed(Hardware(name, architecture), sysfs))
    assert preflight.agrees(probed, reported)
    assert machine.machine_name(reported) == machine.machine_name(probed.name)
    assert not preflight.agrees(probed, str(gpus.amd_as_probed(Hardware(name, "gfx1036"), sysfs)))


def test_a_container_sees_only_the_amd_gpus_passed_to_it(sysfs):
    (sysfs / "dev/dri/renderD128").unlink()
    assert gpus.amd(sysfs).architecture == "gfx950"
    (sysfs / "dev/kfd").unlink()
    with pytest.raises(Unsupported, match="no access to /dev/kfd"):
        gpus.amd(sysfs)


def test_rocm_te_takes_only_gpus_with_nvfp4(sysfs, monkeypatch):
    host = replace(load_host(ROOT, "rocm-te"), platform="")
    monkeypatch.setitem(gpus.PROBES, "amd", lambda: gpus.amd(sysfs))
    with pytest.raises(CannotRun, match=r"found AMD Instinct MI210 \(gfx90a\)"):
        preflight.find_device(host)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert preflight.find_device(host).architecture == "gfx950"


def test_an_intel_mac_needs_a_gpu_besides_the_built_in_one():
    def profile(*names):
        return json.dumps({"SPDisplaysDataType": [{"sppci_model": name} for name in names]})

    built_in = "Intel UHD Graphics 630"
    assert gpus.discrete(profile(built_in, "AMD Radeon RX 6600")).name == "AMD Radeon RX 6600"
    with pytest.raises(Unsupported, match=built_in):
        gpus.discrete(profile(built_in))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"python": "<3.9"}, "needs Python <3.9, and uv can neither find nor download one"),
        ({"build_programs": ["no-such-cc|/no/such/cc"]}, "no-such-cc or /no/such/cc, which is not"),
    ],
)
def test_a_missing_prerequisite_shows_before_the_download(
    gemmwatch, index, refused, keys, expected
):
    name = index.add_nightly(0)
    gemmwatch.variables["UV_OFFLINE"] = "1"
    index.write_host(gemmwatch, **keys)
    assert expected in refused(gemmwatch("check", "--host", "night", "--build", name))
    assert not index.requests
