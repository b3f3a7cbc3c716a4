"""How a repro script handles torch's tensors. It quotes these functions."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from gemmwatch.backends.device import Function, Launch, Tensor, Tensors
from gemmwatch.oracle.formats import Array


def tensor(array: Array, dtype: str, device: str) -> Tensor:
    empty = torch.empty(array.shape, dtype=getattr(torch, dtype), device=device)
    return empty.copy_(torch.from_numpy(array))


def host(tensor: Tensor) -> Any:
    return tensor.detach().cpu().double().numpy()


def strided(memory: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    return memory.as_strided(shape, strides, offset)


def assign(memory: Tensor, values: Tensor) -> None:
    with torch.no_grad():
        memory.copy_(values)


def join(device: str, address: str = "env://") -> None:
    """Join the other ranks that torchrun has started, and try one collective with them."""
    from torch.distributed.tensor import DeviceMesh, DTensor, Partial

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if device == "cuda":
        torch.cuda.set_device(rank)
    library = "nccl" if device == "cuda" else "gloo"
    torch.distributed.init_process_group(library, address, rank=rank, world_size=ranks)
    mesh = DeviceMesh.from_group(torch.distributed.group.WORLD, device)
    DTensor.from_local(torch.ones(1, device=device), mesh, [Partial()]).full_tensor().tolist()


def backward(
    kernel: Function, arguments: Tensors, names: Sequence[str], dy: Tensor
) -> tuple[Tensor, Launch]:
    leaves = [arguments[name].requires_grad_() for name in names]
    y = kernel(**arguments)
    return (
        y,
        lambda: (
            torch.autograd.grad(y, leaves, dy, retain_graph=True, allow_unused=True)
            if y.requires_grad
            else [None] * len(names)
        ),
    )
