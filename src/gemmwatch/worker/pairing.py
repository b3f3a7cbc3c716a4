"""Short samples of a call, for the controller to set beside those of another."""

from collections import deque
from collections.abc import Callable, Sequence

from gemmwatch.backends.backend import Backend
from gemmwatch.backends.device import Launch
from gemmwatch.devices.cores import move_to, others_off
from gemmwatch.devices.heap import stir_heap
from gemmwatch.ops.cases import Case
from gemmwatch.records.record import Scale
from gemmwatch.worker.timing import CONFIGS, timed_call, timed_probe, warm_up

_SAMPLE_SECONDS = 0.0004  # short, so that both workers of a pair meet the same disturbances
_WARM_SECONDS = 0.002
# Metal's synchronisation adds 2% to both sides of such a pair, so a change of 5% reads as 4.9%.
_METAL_SAMPLE_SECONDS = 0.01
_COPIED_BYTES = 1 << 25
_MOST_COPIES = 6


class Sampler:
    """Short samples of some cases, called one after another, to be taken in turn with others.

    Where operands lie in memory can move a kernel's time by a few per cent for as long as they
    stay there. So the samples go round several copies.
    """

    def __init__(self, backend: Backend, cases: Sequence[Case], beat: Callable[[], None]) -> None:
        self._backend = backend
        probes = [timed_probe(backend, case) for case in cases]
        moved = max(sum(case.bytes_moved for case in cases), 1)
        copies = min(max(_COPIED_BYTES // moved, 1), _MOST_COPIES)
        self._calls = deque(
            _in_turn([timed_call(backend, each) for each in probes]) for _ in range(copies)
        )
        beat()
        warm, sample = _WARM_SECONDS, _SAMPLE_SECONDS
        if backend.device.scale is Scale.LAPTOP:
            warm, sample = CONFIGS[Scale.LAPTOP].warm, _METAL_SAMPLE_SECONDS
        self.number, _ = warm_up(backend, self._calls[0], warm, sample)

    def sample(self, number: int, anew: bool, core: int | None) -> float:
        """`anew` moves on to the next copy, and warms it with the threads in their places."""
        self._calls.rotate(anew)
        call = self._calls[0]
        stir_heap()
        move_to(core)
        if anew:
            with others_off(core):
                call()
        elif number > 1:  # a short call would feel what the other worker evicted
            call()
        return self._backend.device.time(call, number)


def _in_turn(calls: list[Launch]) -> Launch:
    def loop() -> None:
        for call in calls:
            call()

    return loop if len(calls) > 1 else calls[0]
