"""Set two live builds side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemmwatch.builds.build import Build
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.errors import CannotRun
from gemmwatch.investigate.duel import duel
from gemmwatch.investigate.lab import live
from gemmwatch.investigate.rechecking import Side, recheck
from gemmwatch.measure.exclusion import exclusive
from gemmwatch.measure.lanes import check_on_each
from gemmwatch.measure.outcome import Progress
from gemmwatch.measure.ratios import DOUBT, Ratio, Speed
from gemmwatch.ops.cases import Subject
from gemmwatch.results.records import Platform, Record, Role, Status
from gemmwatch.results.remedies import errors_of
from gemmwatch.results.symptoms import symptom
from gemmwatch.suite.loading import Suite

_ACCURACY_STEP = 1.5  # a new order of summation moves the error less; it is noisy on few elements


@dataclass(frozen=True)
class Pair:
    before: Record
    after: Record
    timed: bool
    """Whether speed was asked for. There is a ratio only if both sides are right."""
    ratio: Ratio | None = None

    @property
    def changed(self) -> bool:
        return symptom(self.before) != symptom(self.after)

    @property
    def speed(self) -> Speed:
        return self.ratio.speed if self.ratio else Speed.UNSURE

    @property
    def errors(self) -> tuple[float, float] | None:
        return errors_of(self.before, self.after)

    @property
    def accuracy_moved(self) -> bool:
        errors = self.errors
        return errors is not None and max(errors) > _ACCURACY_STEP * min(errors)


@dataclass(frozen=True)
class Comparison:
    names: tuple[str, str]
    platform: Platform
    pairs: Sequence[Pair]

    def exit_code(self) -> int:
        """1 if B is wrong or slower anywhere. A fault that only A has is good news."""
        if all(pair.after.status is Status.UNSUPPORTED for pair in self.pairs):
            reason = self.pairs[0].after.reason if self.pairs else "no case matches"
            raise CannotRun(f"nothing was measured: {reason}")
        return int(any(pair.after.failed or pair.speed is Speed.SLOWER for pair in self.pairs))


def compare(
    catalogue: Catalogue,
    builds: tuple[Build, Build],
    suite: Suite,
    given: Sequence[Subject],
    progress: Progress,
    timeout: float | None,
) -> Comparison:
    """Without `given`, the benchmarks are timed and the sweeps checked. Nothing is recorded."""
    with live(catalogue, builds, progress, timeout) as opened, exclusive(progress.say):
        first, second = (session for session, _ in opened)
        scale = first.platform.scale
        timed = suite.jobs(given) if given else suite.benchmarks(scale, Role.CHECKED)
        jobs = list(
            {job.id: job for job in [*([] if given else suite.checked(scale)), *timed]}.values()
        )
        before, after = check_on_each((first, second), jobs, progress)
        pairs = {
            job: Pair(
                *recheck(Side(first, job, before[job.key]), Side(second, job, after[job.key])),
                timed=job in timed,
            )
            for job in jobs
        }

        right = [
            job
            for job in timed
            if {pairs[job].before.status, pairs[job].after.status} == {Status.OK}
        ]
        if any(pair.before.failed or pair.after.failed for pair in pairs.values()):
            first.restart()  # or one side would be timed on a heap that the other has not had
            second.restart()
        with progress.track("timing", len(right)) as advance:
            found = duel(first, second, right, DOUBT / max(len(right), 1), advance)
        pairs |= {job: replace(pairs[job], ratio=ratio) for job, ratio in found.ratios.items()}
        for job, crash in found.crashes.items():
            pairs[job] = Pair(*crash.amend(pairs[job].before, pairs[job].after), timed=True)
        return Comparison((builds[0].name, builds[1].name), second.platform, list(pairs.values()))
