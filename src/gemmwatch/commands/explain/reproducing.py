"""Find a script that shows the failure, by running it, and try plainer calls on its operands."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gemmwatch.builds.interpreters import Target
from gemmwatch.checks.compiled import COMPILED, VARIANTS
from gemmwatch.checks.transcript import Transcript, Wanted
from gemmwatch.commands.explain.diagnosis import FEW_CALLS, Diagnosis
from gemmwatch.commands.explain.script import SIGNAL, WRONG, Loop, Plan, write
from gemmwatch.commands.explain.trials import Steps, TrialRunner, is_large
from gemmwatch.privacy import scrub
from gemmwatch.process import Child, signal_name
from gemmwatch.records.record import CallPattern, Claim, Crash, Fault, Kind, Platform, Scale
from gemmwatch.records.symptom import Symptom, cause_of
from gemmwatch.runner.worker import WorkerDied
from gemmwatch.words import Word

_CALLS = 50
_MOST_ELEMENTS = 1 << 27  # over all calls of a script; some seconds
_RUNS = 2  # that must all show the failure for a script to be taken at once
_MOST_SCRIPTS = 16
_HANG_SECONDS = 20
_RUN_SECONDS = 600
_PERIODIC_FROM = 4096  # elements; more random ones would take over 10 kB of a script
_NEIGHBOURS = {
    "matmul": "the same product through a plain matrix multiplication",
    "round_trip": "a round trip of the data",
}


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
    script: str
    runs: tuple[Ran, ...]
    neighbours: tuple[tuple[str, str], ...] = ()
    """What else was tried on the same operands, and what it gave."""

    @property
    def shown(self) -> list[Ran]:
        return [ran for ran in self.runs if ran.ending is Ending.SHOWN]


def reproduce(
    runner: TrialRunner,
    target: Target,
    platform: Platform,
    found: Diagnosis,
    first: tuple[Steps, Wanted] | None = None,
) -> Reproduction:
    """The plainest script that shows the failure each time, or else the best that was tried.

    A script for the call `first` is tried before any other.
    """
    tried: dict[str, Reproduction] = {}
    for script in _scripts(runner, platform, found, first):
        if script not in tried:
            runs = [_run(target, script, found.symptom)]
            while len(runs) < _RUNS and runs[-1].ending is Ending.SHOWN:
                runs.append(_run(target, script, found.symptom))
            tried[script] = Reproduction(script, tuple(runs))
            if len(tried[script].shown) == _RUNS or len(tried) == _MOST_SCRIPTS:
                break
    best = max(tried.values(), key=lambda each: len(each.shown))
    return replace(best, neighbours=_neighbours(runner, found))


def _scripts(
    runner: TrialRunner, platform: Platform, found: Diagnosis, first: tuple[Steps, Wanted] | None
) -> Iterator[str]:
    symptom, effort = found.symptom, found.effort
    fault, hangs = symptom.fault_in(found.record), symptom.crash is Crash.HUNG
    dies = not hangs and (symptom.crash is Crash.DIED or runner.killed)
    base = Plan(
        symptom.output,
        fault.claim if fault else Claim.VALUES,
        glibc_heap=platform.scale is Scale.CPU and "glibc" in platform.os,
        processes=2 * effort.tries if effort.tries > 1 else int(dies),
        hang_seconds=_HANG_SECONDS if hangs else 0,
    )
    if first:
        yield write(replace(base, calls=1), _transcripts(runner, *first, found))
    subjects = [found.minimal, found.roomy, found.origin]
    variants = _variants(fault, at_random=effort.calls > 0)
    if fault is None and found.minimal[-1].mode in COMPILED:  # a crash does not say in which
        variants[1:1] = [(Loop.FRESH, Wanted(variant=way)) for way in VARIANTS]
    for loop, wanted in variants:
        for steps in dict.fromkeys(subjects):
            elements = steps[-1].elements
            calls = min(max(_CALLS, effort.calls), max(_MOST_ELEMENTS // max(elements, 1), 3))
            for form in _forms(wanted, steps, found):
                transcripts = _transcripts(runner, steps, form, found)
                yield write(replace(base, loop=loop, calls=calls), transcripts)
        subjects = subjects[:2]


def _forms(wanted: Wanted, steps: Steps, found: Diagnosis) -> list[Wanted]:
    """The operands that make the shortest script come first."""
    if found.scanned and is_large(steps) and not wanted.gaussian:
        return [replace(wanted, scanned=True)]
    periodic = [replace(wanted, periodic=True)] if steps[-1].elements > _PERIODIC_FROM else []
    return [*periodic, wanted]


def _variants(fault: Fault | None, at_random: bool) -> list[tuple[Loop, Wanted]]:
    """How the failure first showed comes first, unless it strikes often or at random."""
    wanted, first = _wanted(fault), []
    guarded = Loop.FRESH, replace(wanted, guarded=True)
    if fault and fault.failed_calls <= FEW_CALLS and not at_random:
        loops = {CallPattern.UPDATED: Loop.UPDATED, CallPattern.REPEATED: Loop.REPEATED}
        first = [(loops[fault.way], wanted)] if fault.way in loops else []
        first += [guarded] if fault.way is CallPattern.GUARDED else []
    if fault and fault.got_nan and fault.kind is Kind.STRUCTURE:
        first.append((Loop.POISONED, wanted))
    others = [(loop, wanted) for loop in Loop]
    gaussian = Loop.FRESH, replace(wanted, failing="", gaussian=True)
    return list(dict.fromkeys([*first, *others[:1], guarded, *others, gaussian]))


def _wanted(fault: Fault | None) -> Wanted:
    if fault is None:
        return Wanted()
    strict = fault.way is CallPattern.STRICT
    variant = fault.way if fault.way in VARIANTS else CallPattern.FRESH
    return Wanted(fault.output, fault.probe, strict=strict, variant=variant)


def _transcripts(
    runner: TrialRunner, steps: Steps, wanted: Wanted, found: Diagnosis
) -> list[Transcript]:
    causes: list[Transcript] = [
        runner.inspect("transcribe", (case,), Wanted(periodic=case.elements > _PERIODIC_FROM))
        for case in steps[:-1]
    ]
    try:
        last = runner.inspect("transcribe", steps, wanted, found.effort)
    except WorkerDied:  # the fault also ends processes, so the script takes operands untried
        last = runner.inspect("transcribe", steps[-1:], replace(wanted, failing=""))
    return [*causes, last]


def _neighbours(runner: TrialRunner, found: Diagnosis) -> tuple[tuple[str, str], ...]:
    wanted = _wanted(found.symptom.fault_in(found.record))
    if found.scanned:  # any exact probe shows it, so none is searched for
        wanted = replace(wanted, failing="")
    try:
        right = runner.inspect("neighbours", found.minimal, wanted, found.effort)
    except WorkerDied as died:
        return ((" or ".join(_NEIGHBOURS.values()), f"crashes too: {died}"),)
    answers = ((_NEIGHBOURS[name], right[name]) for name in _NEIGHBOURS if name in right)
    return tuple((what, "right" if is_right else "wrong too") for what, is_right in answers)


def _run(target: Target, text: str, symptom: Symptom) -> Ran:
    """As a maintainer would: in an empty folder, with nothing of ours."""
    with tempfile.TemporaryDirectory() as folder:
        script, log = Path(folder, "repro.py"), Path(folder, "log")
        script.write_text(text, encoding="utf-8")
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
    return _ending(symptom, status, lines)


def _ending(symptom: Symptom, status: int, lines: list[str]) -> Ran:
    """Exit 1 alone proves nothing, since any error in the script gives that."""
    if status == 0:
        return Ran(Ending.RIGHT, "")
    for line in (re.sub(r"^\[rank\d+\]: ", "", each) for each in reversed(lines)):
        # The second form is torchrun's.
        if killed := re.search(rf"(?:^{SIGNAL}|: Signal) (\d+)", line):
            crash, reason = Crash.DIED, f"killed by {signal_name(int(killed[1]))}"
        elif line.startswith("Timeout ("):  # faulthandler's
            crash, reason = Crash.HUNG, "hung"
        else:  # a traceback gives an exception's module, and a record does not
            crash, reason = Crash.RAISED, re.sub(r"^[\w.<>]+\.(?=\w+:)", "", line)
        same = cause_of(crash, reason) == symptom.cause if symptom.crash else line.startswith(WRONG)
        if status == 1 and same:
            return Ran(Ending.SHOWN, reason)
    return Ran(Ending.OTHER, lines[-1] if lines else f"exit status {status}")
