"""A backend: a device, and the kernels that its library has there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gemmwatch.backends.device import Device, Function, Launch, Mode, Tensor, Tensors
from gemmwatch.backends.kernel import Kernel, need, wanted_by
from gemmwatch.devices import machine
from gemmwatch.errors import Unsupported, summary
from gemmwatch.ops.cases import Case
from gemmwatch.ops.op_table import OPS
from gemmwatch.ops.options import ModeName
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import CallPattern


@dataclass(frozen=True)
class Backend:
    device: Device
    kernels: Sequence[Kernel]
    matmul: Function
    """The library's plainest product of two matrices, to set beside a kernel that fails."""
    variant: CallPattern = field(default=CallPattern.FRESH, kw_only=True)
    """Which program a compiled case becomes: the product alone, `FUSED` or `RESHAPED`."""

    def kernel(self, case: Case) -> Kernel:
        for kernel in self.kernels:
            if kernel.accepts(case):
                return kernel
        raise Unsupported(f"{self.device.name} has no kernel for {case.op}")

    def require(self, case: Case) -> None:
        """Raise `Unsupported` if the build is known, before any call, to lack what `case` needs."""
        if case.ranks > 1:
            self.device.require_ranks(case.ranks)
        for option in case.rare_options:
            need(option in self.kernel(case).takes, f"this kernel of {case.op} has no {option}")
        self.kernel(case).require(case)
        if self.device.memory:
            machine.require_memory(case, self.device.memory, on_device=True)
        if case.mode is not ModeName.EAGER:
            need(case.mode in self.device.modes, f"{self.device.name} has no mode={case.mode}")
            need(case.ranks == 1, f"mode={case.mode} is run on one rank")
            emulated = case.mode is ModeName.AUTOCAST and self.kernel(case).emulated
            need(not emulated, "autocast would change the dtypes inside an emulated product")
            self.device.modes[case.mode].require(case)

    def modes(self, case: Case) -> list[Mode]:
        """The wrappers round the kernel's function, from the inside out."""
        support = self.device.modes.get(case.mode)
        found = self.kernel(case).mode(case), support and support.mode(case, self.variant)
        return [mode for mode in found if mode]

    @contextmanager
    def declining(self, case: Case) -> Iterator[None]:
        """Turn the library's known refusals of `case` into `Unsupported`."""
        try:
            yield
        except self.kernel(case).declines as error:
            raise Unsupported(f"the kernel declines it: {summary(error)}") from error
        except Exception as error:
            known = self.device.refusals(case.dtype, case.elements)
            for message, meaning in (known | self.kernel(case).refusals(case)).items():
                if message in str(error):
                    raise Unsupported(meaning) from error
            if (support := self.device.modes.get(case.mode)) and (why := support.refusal(error)):
                raise Unsupported(why) from error
            raise

    def contracts(self, case: Case) -> dict[str, Contract]:
        """Of each output."""
        found, kernel = {}, self.kernel(case)
        for output in case.outputs:
            gradient = output if case.gradients and output != case.outputs[0] else ""
            contract = kernel.contract(case, output, self.device.contract(case.dtype, gradient))
            if support := self.device.modes.get(case.mode):
                contract = support.contract(case, contract)
            found[output] = replace(contract, ranks=case.summed_ranks(output))
        # The oracle's own arithmetic then flushes too. fp16's subnormals are normal in fp32.
        if self.device.user_flushes and case.dtype is not Dtype.FP16:
            return {name: replace(contract, flushes=True) for name, contract in found.items()}
        return found

    def constants(self, case: Case) -> dict[str, Any]:
        """The arguments that depend on the case alone, on the host."""
        format = OPS[case.op].format
        common = {
            "dtype": case.dtype.info.name,
            "format": format and format.name,
            "alpha": case.alpha,
            "beta": case.addend_scale,
            "parallel": str(case.parallel),
            "sizes": list(case.groups),
            "shape": case.shape(case.outputs[0]),
        }
        return common | self.kernel(case).constants(case)

    def forward(self, case: Case, tensors: Tensors) -> Launch:
        function, arguments = self._bound(case, tensors)
        mode = self.device.inference
        return self.device.forward(mode(function) if mode else function, arguments)

    def backward(self, case: Case, tensors: Tensors) -> tuple[Tensor, Launch]:
        return self.device.backward(
            *self._bound(case, tensors), case.gradients, tensors[case.cotangent]
        )

    def _bound(self, case: Case, tensors: Tensors) -> tuple[Function, dict[str, Any]]:
        """The kernel's function in its modes, and the arguments for it."""
        kernel, available = self.kernel(case), dict(tensors)
        for name, value in self.constants(case).items():
            available[name] = self.device.upload(value) if isinstance(value, np.ndarray) else value
        arguments = wanted_by(kernel.function, available)
        if kernel.prepare and kernel.prepares(available):
            arguments |= kernel.prepare(**wanted_by(kernel.prepare, available))
        function = kernel.function
        for mode in self.modes(case):
            function = mode(function)
        return function, arguments
