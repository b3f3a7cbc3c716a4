"""Log each distinct call, before it is made: its kernel may be what kills the program."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from functools import partial
from typing import Any

from .library import LAYERS
from .observer import MOST_SITES, Arguments, Finish, Keywords, Observer, Site, Watcher
from .quota import Quota

INDICES = ("ends", "lhs_indices", "rhs_indices", "segments")  # operands that hold group sizes

# Reading group sizes waits for the device. The period is prime, so that it visits every layer.
_FIRST_READS, _READ_PERIOD = 64, 61


class Tracer:
    def __init__(self, observer: Observer) -> None:
        self.observer, self.quota = observer, Quota()
        self.grouped_calls: Counter[Hashable] = Counter()
        self.implied: set[str] = set()

    def watcher_of(self, site: Site) -> Watcher:
        return _SiteTracer(self, site).watch


class _SiteTracer:
    def __init__(self, tracer: Tracer, site: Site) -> None:
        self._tracer, self._site, self._log = tracer, site, tracer.observer.log
        tensors = site.call["tensors"]
        self._indices = [name for name in INDICES if name in tensors]
        self._family, self._rows = _family(site.call)
        self._kept: dict[str, bool] = {}
        self._reported: set[Hashable] = set()
        self._autograd: Any = None
        if site.call["library"] == "torch":
            from . import torch_gradients

            self._autograd = torch_gradients

    def watch(self, args: Arguments, kwargs: Keywords, key: Hashable) -> Finish | None:
        site, autograd, wanted = self._site, self._autograd, ""
        if autograd and site.call["op"] != "linear" and autograd.is_implied():
            if site.kind.name not in self._tracer.implied:
                self._tracer.implied.add(site.kind.name)
                self._log.write(call=self._with_indices(args, kwargs), implied=True)
            return None
        if autograd and site.call["op"] in LAYERS:
            wanted = autograd.wanted(site.hook.given(args, kwargs))
        call, kept = site.call, self._kept.get(wanted)
        if self._indices:
            kept = self._is_read()
            if kept:
                call = self._with_indices(args, kwargs)
                kept = self._keep(call, wanted)
        elif kept is None:
            kept = self._kept[wanted] = self._keep(call, wanted)
        if not wanted:
            if key and site.call["op"] == "linear" and site.flops is not None:
                if len(site.hook.shortcuts) >= MOST_SITES:
                    site.hook.shortcuts.clear()
                site.hook.shortcuts[key] = site.kind, site.flops, None
            return None
        report = partial(self._report, call, wanted) if kept else None
        return partial(autograd.follow, self._tracer.observer, wanted, report)

    def _is_read(self) -> bool:
        alike, counts = (self._family, self._rows.bit_length()), self._tracer.grouped_calls
        counts[alike] += 1
        if counts[alike] <= _FIRST_READS or not counts[alike] % _READ_PERIOD:
            return True
        rule = f"after {_FIRST_READS} calls alike, those of one call in {_READ_PERIOD} are read"
        self._log.write(note=f"further group sizes: {rule}")
        return False

    def _with_indices(self, args: Arguments, kwargs: Keywords) -> dict[str, Any]:
        site = self._site
        return {**site.call, "indices": indices_of(site, site.hook.given(args, kwargs), True)}

    def _keep(self, call: dict[str, Any], wanted: str) -> bool:
        indices = call.get("indices", {})
        ends = indices.get("ends", ())
        sizes = str([[held[1] for held in call["tensors"].values()], call["options"], indices])
        empty = len({0, *ends}) <= len(ends)
        refusal = self._tracer.quota.refusal((self._family, wanted), sizes, self._rows, empty)
        if refusal:
            self._log.write(note=refusal)
        else:
            self._log.write(call={**call, "wanted": wanted})
        return not refusal

    def _report(self, call: dict[str, Any], wanted: str, dy: Any, grads: str, done: bool) -> None:
        event = wanted, dy, grads, done
        if self._indices or event not in self._reported:
            self._reported.add(event)
            self._log.write(call={**call, "wanted": wanted}, dy=dy, grads=grads, done=done)


def indices_of(site: Site, given: dict[str, Any], as_sizes: bool) -> dict[str, list[int]]:
    """The operands that say which rows go to which group.

    With `as_sizes`, the experts' indices are given as the ends of groups, which are no one's data.
    """
    library = site.hook.library
    found = {name: library.values(given[name]) for name in INDICES if name in given}
    if as_sizes and "rhs_indices" in found:
        counts, total = Counter(found["rhs_indices"]), 0
        experts = math.prod(given["w"].shape[:-2])
        return {"ends": [total := total + counts[expert] for expert in range(experts)]}
    return found


def _family(call: dict[str, Any]) -> tuple[Hashable, int]:
    """All but the number of rows, on which strides may depend too; and that number.

    Where both operands are activations, as in attention, any of their sizes may grow.
    """
    tensors = call["tensors"]
    x, w = tensors["x"][1], tensors["w"][1]
    forms = tuple(_form(*held) for held in tensors.values())
    options = tuple(name for name in call["options"])
    if {"ends", "segments"} & {*tensors} and len(w) == 2:  # the groups share out the contraction
        return (call["kind"], forms, options, x[0], w[1]), w[0]
    if len(w) > 2 and not {*INDICES} & {*tensors}:
        return (call["kind"], forms, options), math.prod(x) * w[-1]
    return (call["kind"], forms, options, w), math.prod(x[:-1])


def _form(dtype: str, shape: Any, strides: Any, misaligned: int) -> Hashable:
    """Enough to tell layouts apart: the order of the axes, repeats, gaps and alignment."""
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))  # noqa: B905
    gaps = span > math.prod(shape)
    return tuple(order), 0 in strides, min(strides, default=0), gaps, bool(misaligned)
