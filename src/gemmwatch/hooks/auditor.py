"""Choose the calls to judge: the first of each weight and shape, and a sample of the rest."""

from __future__ import annotations

import math
import time
import weakref
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any

from .client import Client
from .library import Tensor
from .observer import MOST_SITES, Arguments, Finish, Keywords, Observer, Site, Watcher, after_fork
from .quota import FIRST_SIZES
from .schedule import Sample, Schedule

# An operand that is no parameter may be a weight or an activation, and only time tells. Once this
# many of an op's have been freed, new ones are taken for activations. That covers one step of a
# model with 70 layers.
_MOST_FREED = 512
_MOST_WEIGHTS = 1 << 16  # 61 layers of 256 experts have 47,000
_MOST_SHORTCUTS = 32  # of one weight; its first sizes, and one in each power of two
_SMALL_PROGRAM = 1 << 24  # elements of all its live weights; a fifth of distilgpt2


class _Weight:
    def __init__(self, site: _SiteAuditor, address: int, elements: int, is_parameter: bool) -> None:
        self.site, self.address, self.elements = site, address, elements
        self.calls, self.is_parameter = 0, is_parameter
        self.memory: weakref.ref[Any] | None = None
        self.sites: set[_SiteAuditor] = set()
        """Those whose first call with it has been judged."""
        self.octaves: set[int] = set()
        self.shortcuts: list[tuple[dict[Hashable, Any], Hashable]] = []


class Auditor:
    def __init__(self, observer: Observer) -> None:
        self.observer, self.client = observer, Client(observer)
        self.schedule = Schedule(time.perf_counter())
        self.sites = self.live_weights = self.live_elements = self.gap = 0
        self.weights: dict[Hashable, dict[int, _Weight]] = {}
        """By the op and the weight's description, and then by its address."""
        self.freed: Counter[str] = Counter()
        after_fork(self._start_anew)

    def watcher_of(self, site: Site) -> Watcher:
        if not self.sites:  # the time before the first product buys no samples
            self._start_anew()
        self.sites += 1
        return _SiteAuditor(self, site).watch

    def forget_dead(self) -> None:
        with suppress(KeyError):  # another thread took the last
            while self.observer.dead:
                weight, _ = self.observer.dead.popitem()
                weight.site.forget(weight)

    def _start_anew(self) -> None:
        self.schedule = Schedule(time.perf_counter())


class _SiteAuditor:
    def __init__(self, auditor: Auditor, site: Site) -> None:
        self._auditor, self._site, self._library = auditor, site, site.hook.library
        self._is_new = auditor.sites <= MOST_SITES  # endless new shapes must not break the budget
        self._weight_name, self._at = "", 0
        self._weights: dict[int, _Weight] = {}
        self._has_weight = self._refused = False
        self._octave = math.prod(site.call["tensors"]["x"][1]).bit_length()

    def watch(self, args: Arguments, kwargs: Keywords, key: Hashable) -> Finish | None:
        auditor, observer = self._auditor, self._auditor.observer
        whole, self._is_new, address, weight = self._is_new, False, 0, None
        if self._refused:
            return None
        if observer.dead:
            auditor.forget_dead()
        if not self._weight_name:
            self._find_weight(args)
        if self._has_weight:
            address = self._library.address(args[self._at])
            weight = self._weights.get(address) or self._adopt(args[self._at], address)
        if weight:
            weight.calls += 1
            whole = self._is_first(weight) or whole
            if weight.is_parameter or weight.calls > 1:
                observer.weight = weight
                self._add_shortcut(weight, address, key)
        if not whole and observer.calls <= observer.due:
            return None
        given = self._library.before_call(self._site.hook.given(args, kwargs))
        # Until an operand has been freed, each is taken for a weight on its first call.
        step = observer.weight.calls if observer.weight else int(bool(weight and not auditor.freed))
        moment = {
            "whole": whole or auditor.client.wants_all,
            "step": step,
            "number": observer.calls,
            "weight": address,
            "weight_name": self._weight_name if self._has_weight else "",
            "lasting": weight is not None and weight is observer.weight,
        }
        if not moment["whole"]:  # other calls may begin before this one has been judged
            observer.due = observer.calls + auditor.gap
        return partial(self._judge, given, self._library.versions(given), moment)

    def _find_weight(self, args: Arguments) -> None:
        """It is w, unless only x is a parameter. A batch of activations is no weight."""
        call, names, auditor = self._site.call, self._site.hook.names, self._auditor
        x, w = (self._library.is_parameter(args[names.index(name)]) for name in "xw")
        name = "x" if x and not w else "w"
        self._at, operand = names.index(name), call["tensors"][name]
        if x or w or call["family"] != "matmul" or len(operand[1]) == 2:
            if len(auditor.weights) >= MOST_SITES:
                auditor.weights = {form: held for form, held in auditor.weights.items() if held}
            form = call["op"], call["options"].get("output"), name, operand
            self._weights, self._has_weight = auditor.weights.setdefault(form, {}), True
        self._weight_name = name

    def _adopt(self, tensor: Tensor, address: int) -> _Weight | None:
        auditor, is_parameter = self._auditor, self._library.is_parameter(tensor)
        may_be_weight = is_parameter or self._is_early()
        if auditor.live_weights >= _MOST_WEIGHTS or not may_be_weight:
            return None
        elements = math.prod(tensor.shape)
        auditor.live_weights += 1
        auditor.live_elements += elements
        self._weights[address] = weight = _Weight(self, address, elements, is_parameter)
        note_death = partial(auditor.observer.dead.__setitem__, weight)
        weight.memory = weakref.ref(self._library.owner(tensor), note_death)
        return weight

    def _is_early(self) -> bool:
        """Whether an operand that is no parameter still gets the treatment of a weight."""
        auditor, last = self._auditor, self._auditor.observer.weight
        if auditor.freed[self._site.call["op"]] >= _MOST_FREED:
            return False
        # Each layer's dw has new activations at every step, and the first step has covered it.
        return not (last and last.calls > 1 and self._library.in_backward())

    def forget(self, weight: _Weight) -> None:
        auditor = self._auditor
        self._weights.pop(weight.address, None)
        for shortcuts, key in weight.shortcuts:
            shortcuts.pop(key, None)
        auditor.freed[self._site.call["op"]] += 1
        auditor.live_weights -= 1
        auditor.live_elements -= weight.elements

    def _is_first(self, weight: _Weight) -> bool:
        """A weight's first few shapes count, and then one in each power of two."""
        is_full = len(weight.sites) >= FIRST_SIZES and self._octave in weight.octaves
        if self in weight.sites or is_full:
            return False
        weight.sites.add(self)
        weight.octaves.add(self._octave)
        return True

    def _add_shortcut(self, weight: _Weight, address: int, key: Any) -> None:
        """A key begins with the address of w, which must be the weight's own and no cast's."""
        site, shortcuts = self._site, self._site.hook.shortcuts
        if key and key[0] == address and site.flops is not None and key not in shortcuts:
            if len(weight.shortcuts) >= _MOST_SHORTCUTS:
                holder, oldest = weight.shortcuts.pop(0)
                holder.pop(oldest, None)
            shortcuts[key] = site.kind, site.flops, weight
            weight.shortcuts.append((shortcuts, key))

    def _judge(
        self, given: dict[str, Any], versions: object, moment: dict[str, Any], result: Tensor
    ) -> None:
        auditor = self._auditor
        self._library.wait(result)  # that time is the program's own
        start, cpu = time.perf_counter(), auditor.client.cpu_seconds()
        try:
            self._refused = not auditor.client.submit(self._site, given, result, versions, moment)
        finally:
            end, cpu = time.perf_counter(), auditor.client.cpu_seconds() - cpu
            if moment["whole"]:
                auditor.schedule.skip(end - start)
            else:
                sample = Sample(moment["number"], start, end, cpu)
                auditor.gap = auditor.schedule.gap(sample, auditor.live_elements < _SMALL_PROGRAM)
                auditor.observer.due = sample.call + auditor.gap
