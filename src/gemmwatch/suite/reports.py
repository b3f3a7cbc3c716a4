"""Known faults: how to trigger each, how to recognise it, and where it is expected."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gemmwatch.backends.names import BACKENDS
from gemmwatch.errors import CannotRun, unknown
from gemmwatch.ops.cases import OUTPUTS, Case, Subject
from gemmwatch.ops.ids import as_subjects
from gemmwatch.ops.op_table import OPS
from gemmwatch.records.record import Deviation, Fault, Kind, Platform, Scale
from gemmwatch.records.versions import is_version, version_key


@dataclass(frozen=True, kw_only=True)
class Report:
    name: str
    title: str
    url: str = ""
    cases: Sequence[Subject]
    large_cases: Sequence[Subject] = ()
    """Triggers that would take minutes on a CPU."""
    workarounds: tuple[str, ...] = ()
    """Stems of files in correctness/workarounds/, the one for this report's library first."""

    ops: tuple[str, ...]
    trigger: Callable[[Any], bool] = lambda case: True
    """Whether a case of one of `ops` meets the report's conditions."""
    outputs: tuple[str, ...] = ()
    affects: Callable[[Any, str], bool] = lambda case, output: True
    """Whether the fault reaches this one of `outputs` in a case."""
    kinds: tuple[Kind, ...] = (Kind.STRUCTURE,)
    explains: Callable[[Any, str, Deviation], bool] = lambda case, output, deviation: True
    """Whether the fault's mechanism can cost this output of a case so much precision."""
    after_backward: bool = False
    """Whether the fault shows only once the process has run a backward pass."""
    crashes: tuple[str, ...] = ()
    """Texts that the reason of a crash may hold."""

    backend: str
    """Or "torch", for a fault that all of torch's devices share."""
    package: str = ""
    """The package that a host tracks, if the fault is in its kernels and not the framework's."""
    device: str = ""
    """A regular expression, searched for in the device's name."""
    driver: str = ""
    """A regular expression, searched for in the driver's version, such as "macOS 26.1"."""
    scale: Scale | None = None
    first_bad: str = "0"
    first_good: str | None = None

    def validated(self) -> "Report":
        """The same report with its cases parsed. A field that could never match is refused."""
        for name in ("name", "title", "url", "backend", "package", "device", "driver", "first_bad"):
            if not isinstance(getattr(self, name), str):
                raise CannotRun(f"{name} should be a string, not {getattr(self, name)!r}")
        for name in ("workarounds", "ops", "outputs", "kinds", "crashes"):
            held = getattr(self, name)
            if not isinstance(held, tuple | list | set) or not all(
                isinstance(s, str) for s in held
            ):
                raise CannotRun(f"{name} should be a tuple of strings, not {held!r}")
        for what, given, choices in (
            ("backend", [self.backend], [*BACKENDS, "torch"]),
            ("op", self.ops, list(OPS)),
            ("output", self.outputs, list(OUTPUTS)),
            ("kind", self.kinds, list(map(str, Kind))),
            ("scale", [] if self.scale is None else [self.scale], list(map(str, Scale))),
        ):
            if strays := [name for name in given if name not in choices]:
                raise unknown(what, str(strays[0]), choices)
        for version in (self.first_bad, *([] if self.first_good is None else [self.first_good])):
            if not isinstance(version, str) or not is_version(version):
                raise CannotRun(f"{version!r} should be a version in quotes, such as '2.14.0'")
        if self.first_good and version_key(self.first_good) <= version_key(self.first_bad):
            raise CannotRun("first_good should be a later version than first_bad")
        for name in ("device", "driver"):
            try:
                re.compile(getattr(self, name))
            except re.error as error:
                raise CannotRun(f"{name} is not a regular expression: {error}") from None
        cases, large_cases = as_subjects(self.cases), as_subjects(self.large_cases)
        return replace(self, cases=cases, large_cases=large_cases)

    def cases_for(self, scale: Scale) -> list[Subject]:
        return [*self.cases, *(() if scale is Scale.CPU else self.large_cases)]

    def triggers(self, case: Case) -> bool:
        return case.op in self.ops and self.trigger(case)

    def describes(self, case: Case, failure: Fault | str) -> bool:
        """Whether a fault, or a crash's reason, has this report's trigger, symptom and size."""
        if not self.triggers(case):
            return False
        if not isinstance(failure, Fault):
            return any(text in failure for text in self.crashes)
        if failure.output not in self.outputs or failure.kind not in self.kinds:
            return False
        if not self.affects(case, failure.output):
            return False
        sizes = failure.deviations if failure.kind is Kind.PRECISION else ()
        return all(self.explains(case, failure.output, size) for size in sizes)

    def concerns(self, platform: Platform) -> bool:
        """Whether it is about this library and device, in whichever version."""
        return (
            self.backend in (platform.backend, platform.backend.partition("-")[0])
            and (platform.package == self.package if self.package else not platform.kernels)
            and re.search(self.device, platform.device) is not None
            and re.search(self.driver, platform.driver) is not None
            and self.scale in (None, platform.scale)
        )

    def fixed_on(self, platform: Platform) -> bool:
        """Whether this is its library and device, in a version that should have the fix."""
        if self.first_good is None or not self.concerns(platform):
            return False
        return version_key(platform.version) >= version_key(self.first_good)

    def expected_on(self, platform: Platform) -> bool:
        """Anywhere else, even after its fix, the same symptom is a new fault."""
        if not self.concerns(platform):
            return False
        begun = version_key(self.first_bad).release <= version_key(platform.version).release
        return begun and not self.fixed_on(platform)
