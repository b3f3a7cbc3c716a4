"""A case, with the reason for measuring it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from gemmwatch.ops.cases import REPEATED_CALLS, Subject, steps_of
from gemmwatch.ops.ids import format_id
from gemmwatch.records.record import Key, Record, Role
from gemmwatch.suite.workarounds import Workaround

_REPEATED_ELEMENTS = 1 << 25  # over all of a job's extra calls; about a second


@dataclass(frozen=True)
class Job:
    subject: Subject
    role: Role = Role.CHECKED
    sweep: str = ""
    calls: int = 0
    """Exact calls to make at the least, beyond what the case itself asks for."""
    workaround: Workaround | None = None
    optional: bool = False
    """Whether the scan may leave it out to save time."""

    def __post_init__(self) -> None:
        if self.role is Role.TIMED and self.ranked:  # its time would be that of our gathering
            object.__setattr__(self, "role", Role.CHECKED)

    @property
    def ranked(self) -> bool:
        return any(case.ranks > 1 for case in steps_of(self.subject))

    @cached_property
    def id(self) -> str:
        return format_id(self.subject)

    @property
    def elements(self) -> int:
        return sum(case.elements for case in steps_of(self.subject))

    def repeated(self) -> "Job":
        """This job with enough calls to catch a one-in-fifty fault, if the case is small."""
        return replace(self, calls=min(REPEATED_CALLS, _REPEATED_ELEMENTS // max(self.elements, 1)))

    def in_sweep(self, role: Role, sweep: str = "") -> "Job":
        """This job as one of a sweep's, or with the role `SCAN`, of a lattice's."""
        job = replace(self, role=role, sweep=sweep, optional=role is Role.SCAN)
        vars(job)["id"] = self.id  # formatting thousands of them again would show
        return job

    @property
    def key(self) -> Key:
        """Equal to the key of a record that answers this job."""
        return self.id, self.role, self.sweep, self.workaround.name if self.workaround else ""

    @property
    def patch(self) -> str:
        return self.workaround.digest if self.workaround else ""

    def stamp(self, record: Record) -> Record:
        """The worker's record, with what only the job knows."""
        _, role, sweep, workaround = self.key
        return replace(record, role=role, sweep=sweep, workaround=workaround, patch=self.patch)


def as_sweep(jobs: list[Job], role: Role) -> list[Job]:
    """Each gets the sweep's name: its size, and a digest of its ids."""
    digest = hashlib.sha256(" ".join(job.id for job in jobs).encode()).hexdigest()
    return [job.in_sweep(role, f"{len(jobs)}-{digest[:6]}") for job in jobs]


def distinct(jobs: Iterable[Job]) -> list[Job]:
    """One for each case: the last, unless that would only scan it."""
    found: dict[str, Job] = {}
    for job in jobs:
        if job.role is not Role.SCAN or job.id not in found:
            found[job.id] = job
    return list(found.values())
