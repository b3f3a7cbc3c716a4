"""The environment of mps-intel, on the CPU: real torch 2.2.2 with NumPy 1."""

import sys

import pytest

from command import ROOT
from gemmwatch.builds.hosts import load_host
from loopback import write_host


def is_a_fault_of_this_torch(id, fault):
    """The three that docs/faults.md lists for 2.2.2, each confirmed without gemmwatch."""
    one_column = "vector" in id
    has_gaps = any(layout in id for layout in ("padded", "sliced"))
    return (fault["kind"], "fp32" in id) == ("precision", False) and (
        (fault["output"] == "db" and ("dy=transposed" in id or "channels_last" in id))
        or one_column
        or (fault["probe"] == "NaN and infinity" and "bf16" in id and has_gaps)
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="torch 2.2.2 has no wheel for this Python")
def test_the_worker_runs_on_the_last_torch_for_intel_macs(gemmwatch, recorded):
    intel = load_host(ROOT, "mps-intel")
    keys = {"package": intel.package, "default": intel.default, "requires": intel.requires}
    write_host(gemmwatch, "old", backend="torch-cpu", **keys)
    finished, found = gemmwatch.json("check", "--host", "old")
    assert found["platform"]["version"].startswith("2.2.2")
    assert found["platform"]["numpy"].startswith("1.26")
    known = {id for finding in found["findings"] if finding["known"] for id in finding["cases"]}
    for case in (each for each in found["cases"] if each["id"] not in known):
        is_real = all(is_a_fault_of_this_torch(case["id"], fault) for fault in case["faults"])
        assert case["status"] != "crashed" and is_real, finished.out
    statuses = {(case["id"].partition(":")[0], case["status"]) for case in found["cases"]}
    assert {("linear", "ok"), ("nvfp4", "ok"), ("grouped_mm", "unsupported")} <= statuses
    assert ("grouped_mm", "ok") not in statuses

    timed = gemmwatch("run", "--host", "old", "linear:m=16,n=64,k=64,dtype=bf16")
    assert timed.code == 0 and list(recorded()) == ["2.2.2"]
