"""Known faults: how to trigger each, how to recognise it, and where it is expected."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gemmwatch.ops.cases import Case, Subject
from gemmwatch.results.records import Fault, Kind, Platform, Scale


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
    kinds: tuple[Kind, ...] = (Kind.STRUCTURE,)
    crashes: tuple[str, ...] = ()
    """Texts that the reason of a crash may hold."""

    backend: str
    device: str = ""
    """A regular expression, searched for in the device's name."""
    scale: Scale | None = None
    first_bad: str = "0"
    first_good: str | None = None

    def cases_for(self, scale: Scale) -> list[Subject]:
        return [*self.cases, *(() if scale is Scale.CPU else self.large_cases)]

    def triggers(self, case: Case) -> bool:
        return case.op in self.ops and self.trigger(case)

    def describes(self, case: Case, failure: Fault | str) -> bool:
        """Whether a fault, or the reason of a crash, has this report's trigger and symptom."""
        if not self.triggers(case):
            return False
        if isinstance(failure, Fault):
            return failure.output in self.outputs and failure.kind in self.kinds
        return any(text in failure for text in self.crashes)

    def concerns(self, platform: Platform) -> bool:
        """Whether it is about this library and device, in whichever version."""
        return (
            platform.backend == self.backend
            and re.search(self.device, platform.device) is not None
            and self.scale in (None, platform.scale)
        )

    def fixed_on(self, platform: Platform) -> bool:
        """Whether this is its library and device, in a version that should have the fix."""
        if self.first_good is None or not self.concerns(platform):
            return False
        return _order(platform.version) >= _order(self.first_good)

    def expected_on(self, platform: Platform) -> bool:
        """Anywhere else, even after its fix, the same symptom is a new fault."""
        begun = _order(self.first_bad)[0] <= _order(platform.version)[0]
        return self.concerns(platform) and begun and not self.fixed_on(platform)


def _order(version: str) -> tuple[list[int], bool]:
    """A release's numbers, and whether this is the release itself rather than a nightly of it."""
    release = re.match(r"[\d.]*\d", version)
    numbers = release[0] if release else "0"
    final = not re.match(r"\.?(dev|a|b|rc)", version.removeprefix(numbers))
    return [int(number) for number in numbers.split(".")], final
