"""Read a stored record, in today's format or in format 1."""

import math
import re
from typing import Any

from gemmwatch.records.record import Claim, Crash, Record, Role, Status
from gemmwatch.typed import convert_whole

_HUGE = 1e15  # no time or rate comes near it, and infinity would make asv eat all memory


def read_record(data: object, maybe_format_1: bool = False) -> Record:
    """Raises ValueError, with the cause, for what no run could have written."""
    record = convert_whole(_upgraded(data) if maybe_format_1 else data, Record)
    if timing := record.timing:
        total = sum(timing.samples, timing.median + timing.low + timing.high + timing.tflops)
        if not (timing.samples and timing.median > 0 and total < _HUGE):
            raise ValueError("timing should hold finite times above 0")
        figures = (timing.roofline or 0, timing.reference, *timing.rates.values())
        if not all(0 <= figure < math.inf for figure in figures):
            raise ValueError("timing should hold finite rates")
    ratios = filter(None, (record.cost, *(retest.ratio for retest in record.retests)))
    if not all(0 < each.value < _HUGE and each.low <= each.high < _HUGE for each in ratios):
        raise ValueError("a ratio of times should be finite and above 0")
    if record.status is Status.WRONG and not record.faults:
        raise ValueError("a wrong case should have faults")
    if any(min(fault.step, fault.calls, fault.failed_calls) < 0 for fault in record.faults):
        raise ValueError("faults should hold no negative count")
    if (record.sweep or record.role is Role.SWEEP) and not re.match(r"\d+-", record.sweep):
        raise ValueError("sweep should start with its size")
    if not math.isfinite(sum(record.errors.values())):
        raise ValueError("errors should be finite")
    return record


def _upgraded(data: object) -> object:
    """Add the fields for which format 1 had only sentences. A field that is there is kept."""
    if not isinstance(data, dict):
        return data
    if data.get("status") == Status.CRASHED:
        data = {"crash": _crash_in(str(data.get("reason"))), **data}
    if isinstance(faults := data.get("faults"), list):
        upgraded = [_upgraded_fault(each) if isinstance(each, dict) else each for each in faults]
        data = {**data, "faults": upgraded}
    return data


def _crash_in(reason: str) -> Crash:
    if reason.startswith("hung: "):
        return Crash.HUNG
    died = reason.startswith(("killed by ", "exited with ", "closed its pipe"))
    return Crash.DIED if died else Crash.RAISED


def _upgraded_fault(fault: dict[str, Any]) -> dict[str, Any]:
    detail, claim = str(fault.get("detail")), Claim.VALUES
    if detail.startswith("a later call"):
        claim = Claim.KEPT
    elif detail.startswith("an input"):
        claim = Claim.UNCHANGED
    elif " of shape (" in detail:
        claim = Claim.FORM
    return {
        "claim": claim,
        "got_nan": " is nan, " in detail,
        "in_empty_groups": "in empty group" in detail,
        **fault,
        "way": re.sub(r"mean of \d+", "mean of many", str(fault.get("way"))),
    }
