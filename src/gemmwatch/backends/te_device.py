"""TransformerEngine, NVIDIA's and ROCm's. Memory, poisoning and the timer are torch's."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch

from gemmwatch.backends import te_tensors
from gemmwatch.backends.device import Function, Launch, Mode, Tensor, Tensors
from gemmwatch.backends.torch_cuda import TorchCuda
from gemmwatch.errors import Unsupported, summary
from gemmwatch.ops.cases import Case
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Array, Dtype
from gemmwatch.records.record import Platform


class TransformerEngine(TorchCuda):
    name = "te"
    package = "transformer_engine"
    tensors = te_tensors
    inference = Mode(te_tensors.without_grad, {})

    def __init__(self) -> None:
        super().__init__()
        try:
            import_module("transformer_engine.pytorch")
        except Exception as error:  # a missing core, extension or library each has its own type
            raise Unsupported(
                f"transformer_engine.pytorch does not import ({summary(error)})"
            ) from error
        self.version: str = import_module("transformer_engine").__version__

    def describe(self) -> Platform:
        found = super().describe()
        commit = re.search(r"\+(?:.*\.)?([0-9a-f]{7,40})$", self.version)
        return replace(
            found,
            version=self.version,
            commit=commit[1] if commit else "",
            driver=f"{found.driver}, torch {found.version}",
        )

    def contract(self, dtype: Dtype, gradient: str = "", may_be_tf32: bool = True) -> Contract:
        return self.arithmetic.te(dtype, gradient, may_be_tf32)

    def strict(self, dtype: Dtype) -> Mode | None:
        return None

    def fp4_workspaces(self, case: Case, output: str) -> list[int]:
        """The bytes of the workspace that ROCm's `general_gemm` allocates for each NVFP4 product.

        It holds both operands in bf16, an fp32 alpha for each row of the first, and hipBLASLt's
        own workspace.
        """
        if not torch.version.hip or output == "db":
            return []
        from transformer_engine.pytorch.cpp_extensions.gemm import get_cublas_workspace_size_bytes

        a, b = map(case.share.shape, {"y": "wx", "dx": "wy", "dw": "xy"}[output])
        return [2 * (math.prod(a) + math.prod(b)) + 4 * a[0] + get_cublas_workspace_size_bytes()]

    def download(self, tensor: Tensor) -> Array:
        """GroupedLinear gives one dw per group, and stacking them is no part of its time."""
        return super().download(torch.stack(tensor) if isinstance(tensor, list) else tensor)

    def backward(
        self, function: Function, arguments: Tensors, names: Sequence[str], dy: Tensor
    ) -> tuple[Tensor, Launch]:
        gradients = _Gradients(lambda: te_tensors.backward(function, arguments, names, dy))
        return gradients.stock(1), gradients

    def time(self, launch: Launch, number: int) -> float:
        if isinstance(launch, _Gradients):
            launch.stock(number)
        return super().time(launch, number)

    def profile(self, launch: Launch) -> tuple[str, ...]:
        if isinstance(launch, _Gradients):
            launch.stock(1)
            self.synchronize()
        return super().profile(launch)


class _Gradients:
    """The backward pass. It frees what the forward pass saved, so each call needs its own."""

    def __init__(self, forward: Callable[[], tuple[Tensor, Launch]]) -> None:
        self._forward = forward
        self._stocked: list[tuple[Tensor, Launch]] = []

    def stock(self, calls: int) -> Tensor:
        """Run the forward passes of the next `calls` now, and return the y of the first."""
        while len(self._stocked) < calls:
            self._stocked.append(self._forward())
        return self._stocked[-1][0]

    def __call__(self) -> Any:
        self.stock(1)
        return self._stocked.pop()[1]()
