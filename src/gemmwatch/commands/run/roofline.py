"""Give each time as a share of its roofline: the least time that the device's rates allow."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from gemmwatch.journal.storage import Entry, Run
from gemmwatch.ops.cases import Case, steps_of
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Bottleneck, Record, Scale
from gemmwatch.runner.session import Session
from gemmwatch.runner.worker import WorkerDied
from gemmwatch.suite.jobs import Job

# Working sets, in bytes. The least is within any L1, and the greatest beyond any cache. A GPU's
# rate for less than its least would be that of its launches.
_LEAST_SET, _LEAST_GPU_SET, _GREATEST_SET = 1 << 15, 1 << 26, 1 << 28


class Roofline:
    """A rate is measured once for each host. The best that any host has reached counts."""

    def __init__(self, session: Session, run: Run, earlier: Iterable[Entry]) -> None:
        """`earlier` holds runs on the same device, with the same number of threads."""
        self._session, self._platform = session, run.platform
        self._best: dict[str, float] = {}
        self._measured: set[str] = set()
        for entry in earlier:
            for timing in (record.timing for record in entry.timed):
                for name, rate in timing.rates.items() if timing and not timing.disturbed else ():
                    self._note(name, rate, own=entry.run.host == run.host)

    def place(self, job: Job, record: Record) -> Record:
        """The record with its roofline, unless the worker cannot measure a rate."""
        if not (timing := record.timing):
            return record
        case = steps_of(job.subject)[-1]
        dtype, gain = self._unit(case, record.emulated)
        size = self._working_set(case)
        works = {Bottleneck.ARITHMETIC: 0 if case.quantizes else case.flops / gain}
        works |= {Bottleneck.MEMORY: case.bytes_moved, Bottleneck.LAUNCH: 1}
        sources: dict[Bottleneck, tuple[str, list[tuple[object, ...]]]] = {
            # If the library's plain product crashes, the rate is taken without it.
            Bottleneck.ARITHMETIC: (
                f"{dtype} FLOP/s",
                [("arithmetic", dtype, with_library) for with_library in (True, False)],
            ),
            Bottleneck.MEMORY: (f"B/s in {size >> 10} KiB", [("bandwidth", size)]),
            Bottleneck.LAUNCH: (f"{self._platform.backend} launches/s", [("launches",)]),
        }
        rates = {name: self._rate(job, name, requests) for name, requests in sources.values()}
        if not all(rates.values()):
            return record
        least = {limit: works[limit] / rates[name] for limit, (name, _) in sources.items()}
        limit = max(least, key=least.__getitem__)
        share = min(float(f"{least[limit] / timing.median:.3g}"), 1.0)
        return replace(
            record, timing=replace(timing, roofline=share, bottleneck=limit, rates=rates)
        )

    def _unit(self, case: Case, emulated: bool) -> tuple[Dtype, int]:
        """The dtype whose peak applies, and its factor: tensor cores double it as bits halve."""
        bits = max(case.format(name).bits for name in ("x", "w"))
        if self._platform.scale is Scale.SERVER and not emulated and bits < 16:
            return Dtype.BF16, 4 if bits < 6 else 2
        return case.dtype, 1

    def _working_set(self, case: Case) -> int:
        """Rounded down to a power of two, which can only raise the roofline."""
        least = _LEAST_SET if self._platform.scale is Scale.CPU else _LEAST_GPU_SET
        return 1 << min(max(case.bytes_moved, least), _GREATEST_SET).bit_length() - 1

    def _rate(self, job: Job, name: str, requests: list[tuple[object, ...]]) -> float:
        for request in requests:
            if name not in self._measured:
                with suppress(WorkerDied):
                    rate = self._session.ask(job, "rate", *request)
                    self._note(name, float(f"{rate:.3g}"), own=True)
        self._measured.add(name)
        return self._best.get(name, 0)

    def _note(self, name: str, rate: float, own: bool) -> None:
        self._best[name] = max(self._best.get(name, 0), rate)
        if own:
            self._measured.add(name)
