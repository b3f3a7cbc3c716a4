"""Find a script that shows the failure, by running it, and try its neighbours."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gemmwatch.builds.interpreters import Target
from gemmwatch.checks import caller
from gemmwatch.commands.explain.bench import Bench, Steps
from gemmwatch.commands.explain.diagnosis import FEW_CALLS, Diagnosis
from gemmwatch.commands.explain.script.plan import WRONG, Inputs, Plan, Route, Way, claim_of
from gemmwatch.commands.explain.script.writing import SIGNAL, has_matmul_neighbour, write
from gemmwatch.commands.explain.symptom import crash_of
from gemmwatch.ops.cases import Gemm, Linear, Recipe
from gemmwatch.privacy import scrub
from gemmwatch.process import Child, signal_name
from gemmwatch.records.record import Fault, Kind, Platform, Scale
from gemmwatch.runner.worker import HUNG
from gemmwatch.words import Word

_CALLS, _PRECISION_CALLS = 50, 500
_RUNS = 2  # that must all show the failure for a script to be taken at once
_MOST_SCRIPTS = 16
_HANG_SECONDS = 20
_RUN_SECONDS = 600
_WAYS = {caller.GUARDED: Way.GUARDED, caller.UPDATED: Way.UPDATED, caller.REPEATED: Way.REPEATED}


class Ending(Word):
    RIGHT = "right"
    SHOWN = "fails in the same way"
    OTHER = "fails in another way"


@dataclass(frozen=True)
class Ran:
    ending: Ending
    last_line: str


@dataclass(frozen=True)
class Reproduction:
    plan: Plan
    script: str
    runs: tuple[Ran, ...]
    neighbours: tuple[tuple[Route, Ran], ...] = ()

    @property
    def shown(self) -> list[Ran]:
        return [ran for ran in self.runs if ran.ending is Ending.SHOWN]


def reproduce(bench: Bench, target: Target, platform: Platform, found: Diagnosis) -> Reproduction:
    """The plainest script that shows the failure each time, or else the best that was tried."""
    tried: dict[str, Reproduction] = {}
    for plan in _plans(bench, platform, found):
        if (script := write(plan)) not in tried and len(tried) < _MOST_SCRIPTS:
            runs = [_run(target, plan)]
            while len(runs) < _RUNS and runs[-1].ending is Ending.SHOWN:
                runs.append(_run(target, plan))
            tried[script] = Reproduction(plan, script, tuple(runs))
            if len(tried[script].shown) == _RUNS:
                break
    best = max(tried.values(), key=lambda each: len(each.shown))
    # A script that misses the failure would miss it through another call too.
    routes = [Route.MATMUL] if best.shown and has_matmul_neighbour(best.plan) else []
    neighbours = (replace(best.plan, route=route) for route in [*routes, Route.ROUND_TRIP])
    return replace(best, neighbours=tuple((plan.route, _run(target, plan)) for plan in neighbours))


def _plans(bench: Bench, platform: Platform, found: Diagnosis) -> Iterator[Plan]:
    symptom, effort = found.symptom, found.effort
    fault = symptom.fault_in(found.record)
    signalled = symptom.crash.startswith(("killed", "exited")) or bench.killed
    precision = symptom.kind is Kind.PRECISION
    base = Plan(
        platform.backend,
        (),
        (),
        symptom,
        claim_of(found.minimal[-1], fault),
        calls=max(_PRECISION_CALLS if precision else _CALLS, effort.calls),
        strict=bool(fault and "turned off" in fault.way),
        glibc_heap=platform.scale is Scale.CPU and "glibc" in platform.os,
        processes=2 * effort.tries
        if effort.tries > 1
        else int(signalled and symptom.crash != HUNG),
        hang_seconds=_HANG_SECONDS if symptom.crash == HUNG else 0,
    )
    first_way, *other_ways = _ways(fault, at_random=effort.calls > 0)
    first_inputs, *other_inputs = _inputs(found.minimal, fault)
    rewayed = [(way, first_inputs) for way in other_ways]
    redrawn = [(first_way, inputs) for inputs in other_inputs]
    subjects = [found.minimal, found.roomy, found.origin]
    for way, inputs in [(first_way, first_inputs), *(redrawn if precision else rewayed + redrawn)]:
        for steps in subjects:
            traits = tuple(map(bench.traits, steps))
            yield replace(base, steps=steps, traits=traits, way=way, inputs=inputs)
        subjects = subjects[:2]


def _ways(fault: Fault | None, at_random: bool) -> list[Way]:
    """The way in which the failure first showed says little if it strikes often or at random."""
    first = Way.FRESH
    if fault and fault.way in _WAYS and fault.failed_calls <= FEW_CALLS and not at_random:
        first = _WAYS[fault.way]
    elif fault and " is nan, " in fault.detail and fault.kind is Kind.STRUCTURE:
        first = Way.POISONED
    return list(dict.fromkeys([first, Way.FRESH, Way.POISONED, Way.GUARDED, Way.UPDATED, *Way]))


def _inputs(steps: Steps, fault: Fault | None) -> list[Inputs]:
    case = steps[-1]
    if isinstance(case, Linear) and case.recipe is not Recipe.NONE:
        return [Inputs.EXACT]  # no others survive its quantiser
    own = [inputs for inputs in Inputs if fault and inputs == fault.probe]
    if not fault or fault.kind is Kind.STRUCTURE:
        return list(dict.fromkeys([Inputs.EXACT, *own, Inputs.GAUSSIAN]))
    usual = [Inputs.SAME_SIGN, Inputs.SPARSE, Inputs.WIDE] if isinstance(case, Gemm) else []
    return list(dict.fromkeys([*own, *usual, Inputs.GAUSSIAN]))


def _run(target: Target, plan: Plan) -> Ran:
    """As a maintainer would: in an empty folder, with nothing of ours."""
    with tempfile.TemporaryDirectory() as folder:
        script, log = Path(folder, "repro.py"), Path(folder, "log")
        script.write_text(write(plan), encoding="utf-8")
        with log.open("wb") as output:
            command = [str(target.python), str(script)]
            child = Child(command, env=target.variables, cwd=folder, stdout=output, stderr=output)
        try:
            status = child.process.wait(_RUN_SECONDS)
        except subprocess.TimeoutExpired:
            return Ran(Ending.OTHER, f"not finished after {_RUN_SECONDS} s")
        finally:
            child.kill()
        lines = scrub(log.read_text(encoding="utf-8", errors="replace")).splitlines()
    return _ending(plan, status, lines)


def _ending(plan: Plan, status: int, lines: list[str]) -> Ran:
    """Exit 1 alone proves nothing, since any error in the script gives that."""
    if status == 0:
        return Ran(Ending.RIGHT, "")
    for line in reversed(lines):
        if killed := re.fullmatch(rf"{SIGNAL} (\d+)", line):
            reason = f"killed by {signal_name(int(killed[1]))}"
        elif line.startswith("Timeout ("):
            reason = HUNG
        else:  # a traceback gives an exception's module, and a record does not
            reason = re.sub(r"^[\w.<>]+\.(?=\w+:)", "", line)
        crash = plan.symptom.crash
        if status == 1 and (crash_of(reason) == crash if crash else line.startswith(WRONG)):
            return Ran(Ending.SHOWN, reason)
    return Ran(Ending.OTHER, lines[-1] if lines else f"exit status {status}")
