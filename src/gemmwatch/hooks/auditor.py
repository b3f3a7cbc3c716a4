"""Choose the calls to judge: the first of each weight and shape, and a sample of the rest."""

from __future__ import annotations

import math
import os
import time
import weakref
from collections import Counter
from collections.abc import Hashable
from functools import partial
from typing import Any

from .client import Client
from .library import Tensor
from .observer import MOST_SITES, Arguments, Finish, Keywords, Observer, Site, Watcher
from .quota import FIRST_SIZES
from .schedule import Schedule

# An operand that is no parameter may be a weight or an activation, and only time tells. Once this
# many of an op's have been freed, new ones are taken for activations. It covers one step of a
# model with 70 layers.
_MOST_FREED = 512
_MOST_WEIGHTS = 1 << 16  # 61 layers of 256 experts have 47,000
_SMALL_PROGRAM = 1 << 24  # elements of all its live weights; a fifth of distilgpt2


class _Weight:
    __slots__ = ("calls", "lasting", "octaves", "sites")

    def __init__(self, lasting: bool) -> None:
        self.calls, self.lasting = 0, lasting
        self.sites: set[_SiteAuditor] = set()
        self.octaves: set[int] = set()


class Auditor:
    def __init__(self, observer: Observer) -> None:
        self.observer, self.client = observer, Client(observer)
        self.schedule = Schedule(time.perf_counter())
        self.due = self.step = self.sites = self.live_weights = self.live_elements = 0
        self.weights: dict[Hashable, dict[int, _Weight]] = {}
        self.freed: Counter[str] = Counter()
        os.register_at_fork(after_in_child=self._start_anew)

    def watcher_of(self, site: Site) -> Watcher:
        self.sites += 1
        return _SiteAuditor(self, site).watch

    def _start_anew(self) -> None:
        self.schedule, self.due = Schedule(time.perf_counter()), 0


class _SiteAuditor:
    def __init__(self, auditor: Auditor, site: Site) -> None:
        self._auditor, self._site, self._library = auditor, site, site.hook.library
        self._is_new = auditor.sites <= MOST_SITES  # endless new shapes must not break the budget
        self._at: int | None = None
        self._weights: dict[int, _Weight] | None = None
        self._octave = math.prod(site.call["tensors"]["x"][1]).bit_length()
        self._refused = False

    def watch(self, args: Arguments, kwargs: Keywords) -> Finish | None:
        auditor, whole, address = self._auditor, False, 0
        if self._at is None:
            whole = self._is_new
            self._find_weight(args)
            assert self._at is not None
        if self._refused:
            return None
        if self._weights is not None:
            address = self._library.address(args[self._at])
            weight = self._weights.get(address) or self._adopt(args[self._at], address)
            if weight:
                weight.calls += 1
                if weight.lasting or weight.calls > 1:
                    auditor.step = weight.calls
                if self not in weight.sites and self._admits(weight):
                    whole = True
        if not whole and auditor.observer.calls < auditor.due and not auditor.client.wants_all:
            return None
        given = self._library.before_call(self._site.hook.given(args, kwargs))
        whole = whole or auditor.client.wants_all
        # Until an operand has been freed, each is taken for a weight on its first call.
        step = auditor.step or int(bool(address) and not auditor.freed)
        moment: dict[str, Any] = {"whole": whole, "weight": address, "step": step}
        moment["number"] = auditor.observer.calls
        moment["weight_shape"] = address and tuple(args[self._at].shape)
        return partial(self._judge, given, self._library.versions(given), moment)

    def _find_weight(self, args: Arguments) -> None:
        """It is w, unless only x is a parameter. A batch of activations is no weight."""
        call, names, is_parameter = (
            self._site.call,
            self._site.hook.names,
            self._library.is_parameter,
        )
        x, w = args[names.index("x")], args[names.index("w")]
        name = "x" if is_parameter(x) and not is_parameter(w) else "w"
        self._at, operand = names.index(name), call["tensors"][name]
        if call["family"] != "matmul" or len(operand[1]) == 2 or is_parameter(args[self._at]):
            if len(self._auditor.weights) >= MOST_SITES:
                self._auditor.weights = {key: it for key, it in self._auditor.weights.items() if it}
            form = call["op"], call["options"].get("output"), name, operand
            self._weights = self._auditor.weights.setdefault(form, {})

    def _adopt(self, tensor: Tensor, address: int) -> _Weight | None:
        auditor, op = self._auditor, self._site.call["op"]
        lasting = self._library.is_parameter(tensor)
        if auditor.live_weights >= _MOST_WEIGHTS or (
            not lasting and auditor.freed[op] >= _MOST_FREED
        ):
            return None
        assert self._weights is not None
        elements = math.prod(tensor.shape)
        auditor.live_weights += 1
        auditor.live_elements += elements
        weakref.finalize(
            self._library.owner(tensor), self._forget, address, elements
        ).atexit = False
        self._weights[address] = weight = _Weight(lasting)
        return weight

    def _forget(self, address: int, elements: int) -> None:
        auditor = self._auditor
        assert self._weights is not None
        self._weights.pop(address, None)
        auditor.freed[self._site.call["op"]] += 1
        auditor.live_weights -= 1
        auditor.live_elements -= elements

    def _admits(self, weight: _Weight) -> bool:
        """A weight's first few shapes, and then one in each power of two."""
        if len(weight.sites) >= FIRST_SIZES and self._octave in weight.octaves:
            return False
        weight.sites.add(self)
        weight.octaves.add(self._octave)
        return True

    def _judge(
        self, given: dict[str, Any], versions: object, moment: dict[str, Any], result: Tensor
    ) -> None:
        auditor = self._auditor
        self._library.wait(result)  # that time is the program's own
        start = time.perf_counter()
        try:
            self._refused = not auditor.client.submit(self._site, given, result, versions, moment)
        finally:
            end = time.perf_counter()
            if moment["whole"]:
                auditor.schedule.skip(end - start)
            else:
                small = auditor.live_elements < _SMALL_PROGRAM
                auditor.due = auditor.schedule.next_call(moment["number"], start, end, small)
