"""Make one call: upload a probe, poison the allocator, launch, and read everything back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gemmwatch.backends.backend import Backend
from gemmwatch.backends.device import Launch, Tensor, Tensors
from gemmwatch.devices.heap import poisoned_heap
from gemmwatch.ops.cases import Case
from gemmwatch.ops.layouts import is_intact
from gemmwatch.ops.probe import Probe
from gemmwatch.oracle.fingerprints import digest
from gemmwatch.oracle.formats import Array, same_bits
from gemmwatch.records.record import Fault


class Loaded:
    """A probe's operands on the device."""

    def __init__(self, backend: Backend, probe: Probe, guarded: bool = False) -> None:
        self.probe, self._backend, self._guarded = probe, backend, guarded
        self._fed = probe.feed(guarded)
        self._memory = {name: backend.device.upload(fed.memory) for name, fed in self._fed.items()}
        self.tensors: dict[str, Tensor] = {
            name: backend.device.view(self._memory[name], fed.view)
            if fed.view
            else self._memory[name]
            for name, fed in self._fed.items()
        }

    def update(self, probe: Probe) -> None:
        """Write another probe into the same tensors."""
        self.probe, self._fed = probe, probe.feed(self._guarded)
        for name, fed in self._fed.items():
            self._backend.device.overwrite(self._memory[name], fed.memory)

    def release(self) -> None:
        """Free the host's copy, after which no operand counts as `changed`."""
        self._fed = {}

    def digest(self) -> str:
        """Of all that was uploaded."""
        return digest(fed.memory for fed in self._fed.values())

    def changed(self) -> list[str]:
        """The operands whose memory, gaps and guard bands included, is not what was uploaded."""
        return [
            name
            for name, fed in self._fed.items()
            if not is_intact(fed, self._backend.device.download(self._memory[name]))
        ]


@dataclass(frozen=True)
class Result:
    tensors: Tensors
    arrays: dict[str, Array | None]
    """The outputs on the host, where they may share the tensors' memory."""
    changed_inputs: list[str]
    copies: dict[str, list[tuple[tuple[int, ...], Array | None]]] = field(default_factory=dict)
    """For each output on whose bits ranks disagree, each version with the ranks that hold it."""

    def snapshot(self) -> dict[str, Array]:
        """The outputs that exist, in memory of their own."""
        return {name: array.copy() for name, array in self.arrays.items() if array is not None}


@dataclass(frozen=True)
class Caller:
    backend: Backend
    beat: Callable[[], None]
    """Tells the supervisor that the worker has not hung."""
    derives: bool = True
    """Whether a check may make calls of other sizes than its case's."""
    observe: Callable[[Probe, list[Fault]], None] = lambda probe, faults: None
    """Is told of each judged call, and of what was wrong with it."""

    def load(self, probe: Probe, guarded: bool = False) -> Loaded:
        return Loaded(self.backend, probe, guarded)

    def watch(self, result: Result) -> Callable[[], list[str]]:
        """Gives a function that names the outputs of the latest call that have changed since."""
        kept, download = result.snapshot(), self.backend.device.download
        return lambda: [n for n in kept if not same_bits(download(result.tensors[n]), kept[n])]

    def call(self, loaded: Loaded, training: bool = True, strict: bool = False) -> Result:
        """With `strict`, the library's reduced-precision reductions are turned off."""
        mode = self.backend.device.strict(loaded.probe.case.dtype) if strict else None
        if mode:
            result: Result = mode(lambda: self.call(loaded, training))()
            return result
        backend, case = self.backend, loaded.probe.case
        self.beat()
        if not case.quantizes and training and case.gradients:
            backend.device.poison(_sizes(backend, case, case.outputs[:1]))
            with poisoned_heap():
                y, gradients = backend.backward(case, loaded.tensors)
            self.beat()
            found = [y, *self._launch(gradients, _sizes(backend, case, case.outputs[1:]))]
        else:
            launch = backend.forward(case, loaded.tensors)
            result = self._launch(launch, _sizes(backend, case, case.outputs[:1]))
            found = list(result) if case.quantizes else [result]
        tensors = dict(zip(case.outputs, found, strict=False))
        arrays = {
            name: None if tensor is None else backend.device.download(tensor)
            for name, tensor in tensors.items()
        }
        self.beat()
        return Result(tensors, arrays, loaded.changed())

    def _launch(self, launch: Launch, sizes: list[int]) -> Any:
        self.backend.device.poison(sizes)
        with poisoned_heap():
            return launch()


def _sizes(backend: Backend, case: Case, outputs: tuple[str, ...]) -> list[int]:
    """The bytes of these outputs, and of the kernel's workspaces for them."""
    if case.quantizes:
        format = case.block_format
        scales = math.prod(case.shape("scales")) * format.scale.itemsize
        return [case.elements * format.element.bits // 8, scales]
    size = case.result.itemsize
    workspaces = [each for name in outputs for each in backend.kernel(case).workspaces(case, name)]
    return [math.prod(case.shape(name)) * size for name in outputs] + workspaces
