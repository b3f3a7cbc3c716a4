"""Tensor parallelism with DTensor. Every rank is given the whole operands, and keeps its share."""

import torch
import torch.nn.functional as F

from gemmwatch.backends.device import Tensor


def spread_over_ranks(tensor: Tensor, axis: int | None) -> Tensor:
    """A DTensor, split along `axis` if there is one. Its gradient comes back whole."""
    from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard

    mesh = DeviceMesh.from_group(torch.distributed.group.WORLD, tensor.device.type)
    whole = DTensor.from_local(tensor, mesh, [Replicate()])
    return whole if axis is None else whole.redistribute(mesh, [Shard(axis % tensor.ndim)])


def gathered(shard: Tensor, axis: int) -> Tensor:
    """The ranks' equal shards, joined along `axis`."""
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard

    mesh = DeviceMesh.from_group(torch.distributed.group.WORLD, shard.device.type)
    return DTensor.from_local(shard, mesh, [Shard(axis % shard.ndim)]).full_tensor()


def parallel_linear(x: Tensor, w: Tensor, parallel: str, b: Tensor | None = None) -> Tensor:
    """With the placements that ColwiseParallel and RowwiseParallel give to an nn.Linear."""
    x_axis, w_axis, b_axis = (None, 0, 0) if parallel == "column" else (-1, 1, None)
    b = None if b is None else spread_over_ranks(b, b_axis)
    return F.linear(spread_over_ranks(x, x_axis), spread_over_ranks(w, w_axis), b).full_tensor()
