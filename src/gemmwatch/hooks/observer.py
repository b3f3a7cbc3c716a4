"""The path that every watched call takes: find its description, count it, offer it to a watcher."""

from __future__ import annotations

import atexit
import json
import os
import signal
import threading
import traceback
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from .imports import Watch
from .library import Library, Opaque, Row, Tensor
from .log import Log

MOST_SITES = 4096  # of one entry point; then it forgets them, so that memory stays flat
_GROWTH = 1.1  # of a kind's FLOPs between two writes of the totals, in case the process is killed

Arguments = Sequence[Any]
Keywords = dict[str, Any]
Finish = Callable[[Tensor], None]
Watcher = Callable[[Arguments, Keywords, Hashable], "Finish | None"]
"""Takes a call's arguments and its shortcut's key, and may return a function to take the result."""


class Kind:
    """The calls of one op with the same dtypes, ranks and modes. Coverage is counted by kind."""

    def __init__(self, name: str, hidden: bool) -> None:
        self.name, self.hidden, self.flops, self.due = name, hidden, 0, -1.0


class Site:
    """The calls of one entry point that have the same description."""

    def __init__(self, hook: Hook, kind: Kind, call: dict[str, Any]) -> None:
        self.hook, self.kind, self.call = hook, kind, call
        self.text = json.dumps(call)
        self.flops: int | None = None
        self.watcher: Watcher | None = None


class _Thread(threading.local):
    inside = False
    """Whether a watched call is running. The calls that it makes are part of it."""


class Observer:
    """One for each process, whatever frameworks it uses."""

    def __init__(self, watch: Watch) -> None:
        self.watch, self.log, self.thread = watch, Log(watch.log), _Thread()
        self.calls = self.due = 0
        """The products so far, and the number of the last that may take a shortcut."""
        self.weight: Any = None
        """The last lasting weight that was used. Its count of `calls` is the program's step."""
        self.dead: dict[Any, object] = {}
        """Weights that were freed since the last call. No Python runs at that moment, since it
        would swallow the exception of a signal handler, such as that of Ctrl-C."""
        self.after_call: Callable[[], None] = lambda: None
        self._kinds: dict[str, Kind] = {}
        self._process = os.urandom(8).hex()
        self.watcher_of: Callable[[Site], Watcher]
        if watch.judge:
            from .auditor import Auditor

            self.watcher_of = Auditor(self).watcher_of
        else:
            from .tracer import Tracer

            self.watcher_of = Tracer(self).watcher_of
        atexit.register(self.write_totals)
        watch.undo.callback(atexit.unregister, self.write_totals)
        watch.undo.callback(self.write_totals)
        after_fork(self._start_anew)

    def kind(self, name: str, hidden: bool) -> Kind:
        return self._kinds.setdefault(name, Kind(name, hidden))

    def count(self, kind: Kind, flops: int) -> None:
        kind.flops += flops
        if kind.flops > kind.due:
            kind.due = 0
            self.write_totals()

    def write_totals(self) -> None:
        kinds = list(self._kinds.values())
        for kind in kinds:
            kind.due = kind.flops * _GROWTH if kind.due >= 0 else kind.due
        used = [kind for kind in kinds if kind.due >= 0]
        flops = {kind.name: kind.flops for kind in used}
        hidden = [kind.name for kind in used if kind.hidden]
        self.log.append(json.dumps({"process": self._process, "flops": flops, "hidden": hidden}))

    def excuse(self, error: Exception) -> None:
        """What cannot be watched must not stop the program. Its own signal handlers may, though."""
        handlers = (signal.getsignal(number) for number in signal.valid_signals())
        codes = {getattr(handler, "__code__", None) for handler in handlers}
        if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise error
        reason = f"calls that could not be read ({type(error).__name__}: {error}"
        self.log.write(unseen=str(error) if isinstance(error, Opaque) else f"{reason[:200]})")

    def _start_anew(self) -> None:
        self._process, self.calls, self.due = os.urandom(8).hex(), 0, 0
        for kind in self._kinds.values():
            kind.flops, kind.due = 0, -1


class Hook:
    """One entry point of a library."""

    def __init__(
        self,
        observer: Observer,
        library: Library,
        row: Row,
        names: Sequence[str] = (),
        **options: Any,
    ) -> None:
        """`names` are the library's own for the parameters. `options` hold for every call."""
        self.observer, self.library, self.row, self._options = observer, library, row, options
        ours = row.parameters.split()
        self.names = [*ours, *names[len(ours) :]]
        self._renamed = dict(zip(names, ours))  # noqa: B905
        self._sites: dict[Hashable, Site] = {}
        self.shortcuts: dict[Hashable, tuple[Kind, int, Any]] = {}
        """The kind, FLOPs and weight of calls that need only be counted until a sample is due."""

    def given(self, args: Arguments, kwargs: Keywords) -> dict[str, Any]:
        named = {self._renamed.get(name, name): value for name, value in kwargs.items()}
        every = {**dict(zip(self.names, args)), **named, **self._options}  # noqa: B905
        return {name: value for name, value in every.items() if value is not None}

    def observe(
        self, run: Callable[..., Any], args: Arguments, kwargs: Keywords, key: Hashable = None
    ) -> Any:
        """`run(*args, **kwargs)`, watched."""
        finish = self.begin(args, kwargs, key)
        if finish is None:
            return run(*args, **kwargs)
        thread = self.observer.thread
        try:
            thread.inside = True
            finish(result := run(*args, **kwargs))
        finally:
            thread.inside = False
        return result

    def begin(
        self, args: Arguments, kwargs: Keywords, key: Hashable = None, only_count: bool = False
    ) -> Finish | None:
        """Before a call. The function takes its result; there is none if it is no real product."""
        try:
            site, watch = self._site(args, kwargs), None
            if site and site.watcher and not only_count:
                self.observer.calls += 1
                watch = site.watcher(args, kwargs, key)
        except Exception as error:
            self.observer.excuse(error)
            return None
        return partial(self._end, site, watch, args, kwargs) if site else None

    def _end(
        self, site: Site, watch: Finish | None, args: Arguments, kwargs: Keywords, result: Tensor
    ) -> None:
        observer = self.observer
        try:
            if site.flops is None:
                site.flops = 0
                with suppress(RuntimeError):  # a nested tensor has no shape
                    site.flops = self.row.flops(self.given(args, kwargs), result)
            observer.count(site.kind, site.flops)
            if watch:
                watch(result)
                observer.after_call()
        except Exception as error:
            observer.excuse(error)

    def _site(self, args: Arguments, kwargs: Keywords) -> Site | None:
        try:
            key = self.library.signature((*args, *kwargs, *kwargs.values()) if kwargs else args)
            site = self._sites.get(key)
            if site is None:
                if len(self._sites) >= MOST_SITES:
                    self._sites.clear()
                site = self._sites[key] = self._describe(self.given(args, kwargs))
        except Opaque as opaque:
            return self._hidden(self.row.hidden or str(opaque)) if opaque.args else None
        return site

    def _hidden(self, name: str) -> Site:
        return Site(self, self.observer.kind(name, hidden=True), {})

    def _describe(self, given: dict[str, Any]) -> Site:
        library, row = self.library, self.row
        if row.hidden:
            return self._hidden(row.hidden)
        tensors, options = {}, {}
        for name, value in given.items():
            for label, each in flattened(name, value, library):
                if isinstance(each, library.tensor):
                    tensors[label] = library.describe(each)
                else:
                    options[label] = _plain(each)
        call = {"library": library.name, "op": row.op, "family": row.family}
        call["device"] = library.device(given)
        forms = [f"{name}:{held[0]}:{len(held[1])}" for name, held in tensors.items()]
        modes = [f"{name}={value}" for name, value in options.items() if isinstance(value, str)]
        call["kind"] = " ".join([call["device"], row.op, *forms, *modes])
        kind = self.observer.kind(call["kind"], hidden=False)
        site = Site(self, kind, {**call, "tensors": tensors, "options": options})
        site.watcher = self.observer.watcher_of(site)
        return site


def after_fork(method: Callable[[], None]) -> None:
    """In the child, for as long as the method's object lives. Such a hook cannot be removed."""
    reference = weakref.WeakMethod(method)
    os.register_at_fork(after_in_child=lambda: (live := reference()) and live())


def flattened(name: str, value: Any, library: Library) -> list[tuple[str, Any]]:
    """A list of tensors becomes `name`, `name1` and so on."""
    if isinstance(value, list) and value and isinstance(value[0], library.tensor):
        return [(f"{name}{index or ''}", each) for index, each in enumerate(value)]
    return [(name, value)]


def _plain(value: object) -> object:
    with suppress(TypeError):
        return json.loads(json.dumps(value))
    return str(value).rpartition(".")[2]  # as in torch.float32
