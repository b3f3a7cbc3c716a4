"""Batteries, load, and the GPUs' monitors, which are C libraries that the test compiles."""

import os
import subprocess
import sys
import time

import pytest

from command import ROOT
from gemmwatch.devices.load import Usage
from gemmwatch.devices.power import on_battery

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's interfaces")

COMMON = """
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#define GIVEN(name) strtoull(getenv(name), 0, 0)
#define OURS ((void *)0x7f0000001234)
"""
# With the signatures of cuda.h and nvml.h.
NVIDIA = """
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = 3; return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) {
    strcpy(id, device == 3 ? "0000:C1:00.0" : ""); return 0;
}
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **handle) {
    *handle = OURS; return strcmp(id, "0000:C1:00.0") ? 6 : 0;
}
int nvmlDeviceGetCurrentClocksThrottleReasons(void *handle, unsigned long long *reasons) {
    *reasons = handle == OURS ? GIVEN("REASONS") : 0; return 0;
}
int nvmlDeviceGetClockInfo(void *handle, int type, unsigned *clock) {
    *clock = type == 1 ? GIVEN("CLOCK") : 0; return 0;
}
int nvmlDeviceGetMaxClockInfo(void *handle, int type, unsigned *clock) { *clock = 1980; return 0; }
"""
# With those of amdsmi.h.
AMD = """
typedef union {
    struct { uint64_t function : 3, device : 5, bus : 8, domain : 48; };
    uint64_t whole;
} address_t;
typedef struct { uint32_t clk, min_clk, max_clk; } clock_info_t;
typedef struct { uint64_t stamps[2], counter, counts[5]; } violations_t;
int amdsmi_init(uint64_t flags) { return flags != 2; }
int amdsmi_get_processor_handle_from_bdf(address_t at, void **handle) {
    *handle = OURS; return !(at.domain == 1 && at.bus == 0xc1);
}
int amdsmi_get_clock_info(void *handle, int type, clock_info_t *info) {
    *info = (clock_info_t){GIVEN("CLOCK"), 500, 2100}; return 0;
}
int amdsmi_get_violation_status(void *handle, violations_t *status) {
    static violations_t kept = {.counts = {7, 7, 7, UINT64_MAX, 7}};
    if (handle == OURS && getenv("REASONS") && GIVEN("REASONS") < 5)
        kept.counts[GIVEN("REASONS")]++;
    kept.counter++;
    *status = kept;
    return 0;
}
"""
ASK = """
import os, sys
from gemmwatch.devices import gpus, throttling
if sys.argv[1] == "amd":
    throttling.visible_amd = lambda: [gpus.Hardware("MI300X", address=0x1C100)]
is_throttled = throttling.open_monitor()
for os.environ["REASONS"], os.environ["CLOCK"] in (each.split() for each in sys.argv[2:]):
    print(is_throttled())
"""


@pytest.mark.parametrize(
    ("vendor", "source", "libraries", "states"),
    [
        (
            "nvidia",
            NVIDIA,
            ["libcuda.so.1", "libnvidia-ml.so.1"],
            {"1 345": False, "4 1400": False, "4 800": True, "0x20 1900": True, "0x80 990": True},
        ),
        (
            "amd",
            AMD,
            ["libamd_smi.so"],
            {
                "9 500": False,
                "1 1600": False,
                "1 900": True,
                "0 2100": True,
                "4 2100": True,
                "9 400": False,
            },
        ),
    ],
    ids=["nvidia", "amd"],
)
def test_heat_throttles_but_idling_and_the_usual_power_limit_do_not(
    tmp_path, vendor, source, libraries, states
):
    (folder := tmp_path / "lib").mkdir()
    for name in libraries:
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / name]
        subprocess.run(command, input=COMMON + source, text=True, check=True)
    paths = {"LD_LIBRARY_PATH": folder, "ROCM_PATH": tmp_path, "PYTHONPATH": ROOT / "src"}
    command = [sys.executable, "-c", ASK, vendor, *states]
    said = subprocess.check_output(command, env=os.environ | paths, text=True)
    assert said.split() == [str(each) for each in states.values()]


def test_only_the_systems_own_draining_battery_counts(tmp_path):
    def supply(name, *facts):
        (folder := tmp_path / "sys/class/power_supply" / name).mkdir(parents=True)
        (folder / "uevent").write_text("".join(f"POWER_SUPPLY_{fact}\n" for fact in facts))

    supply("BAT0", "TYPE=Battery", "STATUS=Charging")
    supply("mouse", "TYPE=Battery", "STATUS=Discharging", "SCOPE=Device")
    assert not on_battery(tmp_path)
    supply("BAT1", "TYPE=Battery", "STATUS=Discharging")
    assert on_battery(tmp_path)


def test_a_program_on_our_core_is_noticed():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as spinner:
            start = Usage.now()
            while time.monotonic() < start.clock + 0.3:
                pass
            end = Usage.now()
            spinner.kill()
    finally:
        os.sched_setaffinity(0, allowed)
    assert end.was_crowded_since(start)


@pytest.mark.parametrize("usage", [Usage(1, 2, 1, 0.001), Usage(1, 1.55, 1.5, 0.3)])
def test_load_on_other_cores_or_our_own_threads_waiting_is_no_disturbance(usage):
    assert not usage.was_crowded_since(Usage(0, 0, 0, 0))
