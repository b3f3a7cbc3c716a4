"""Nights of stand-in builds whose times are exact, as their workers read a clock of their own."""

from gemmwatch.journal.storage import Journal
from planted import CASE, matmul

OTHER = CASE.replace("m=4", "m=5")


def clocked(slowed=1.0, machine="1"):
    """A call of CASE takes `slowed` ms, and one of OTHER 1 ms, times the expression `machine`."""
    cost = f"now[0] += ({slowed} if len(x) == 4 else 1) * ({machine})"
    clock = "now, tick = [0], iter(range(10**9))\n"
    return matmul(cost) + clock + "time.perf_counter = lambda: now[0] / 1e3 + next(tick) / 1e10\n"


def records(gemmwatch, build):
    measured = Journal(gemmwatch.folder / "results").read(lambda point: point.build == build)
    return {r.id: r for each in measured.values() for r in each.records.values()}
