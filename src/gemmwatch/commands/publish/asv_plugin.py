"""Loaded by asv.conf.json: derives asv's results folder from the journal, and adds the board."""

import gc
import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.machine import Machine, MachineCollection
from asv.publishing import OutputPublisher
from filelock import FileLock

from gemmwatch.commands.publish import asv_export, asv_repo
from gemmwatch.commands.publish.asv_steps import replace_steps
from gemmwatch.commands.publish.board import site
from gemmwatch.commands.publish.board.asv_graphs import AsvGraphs
from gemmwatch.commands.publish.feed import write_feed
from gemmwatch.devices import machine
from gemmwatch.errors import CannotRun
from gemmwatch.journal import storage as journal
from gemmwatch.journal import timing_labels
from gemmwatch.journal.storage import Entry, Journal, by_point
from gemmwatch.records import metrics, severity
from gemmwatch.suite.loading import Suite
from gemmwatch.suite.location import results_folder, suite_root
from gemmwatch.suite.workarounds import built_in

# asv works in its configuration's folder. These agree with `repo` and `results_dir` there.
_SCRATCH = Path(".asv")
_RESULTS = _SCRATCH / "results"
_STAMP = _SCRATCH / "results.stamp"


def setup() -> None:
    _SCRATCH.mkdir(exist_ok=True)
    with FileLock(_SCRATCH / "results.lock"):
        sources = _state([*_journal().files(), *_EXPORTERS])
        if not _STAMP.exists() or _STAMP.read_text() != sources + _derived_state():
            shutil.rmtree(_RESULTS, ignore_errors=True)
            with _uncollected():
                asv_export.export(by_point(_entries()).values(), _RESULTS)
            _STAMP.write_text(sources + _derived_state())
        _introduce_machine()


class Board(OutputPublisher):  # type: ignore[misc]
    name = "board"
    button_label = "Board"
    description = "Each machine's verdicts and speed, by build"
    order = 0.5  # before the list and the regressions of asv, which read the steps that this sets

    @classmethod
    def publish(cls, conf: Any, repo: Any, benchmarks: Any, graphs: Any, revisions: Any) -> None:
        try:
            reports, patches = Suite(suite_root()).reports, built_in(suite_root())
        except CannotRun as error:
            raise util.UserError(str(error)) from error
        theirs = AsvGraphs(repo, benchmarks, graphs)
        with _uncollected():
            html = Path(conf.html_dir)
            histories = site.write(html, _entries(), _journal().problems, reports, patches, theirs)
            write_feed(histories, html / "feed.xml")
            replace_steps(histories, repo, benchmarks, graphs)


@contextmanager
def _uncollected() -> Iterator[None]:
    """The records live until asv ends, and the collector would walk them again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@cache
def _journal() -> Journal:
    return Journal(results_folder(), log.warning)


@cache
def _entries() -> list[Entry]:
    """The export and the board share them, so that the journal is read once."""
    return _journal().entries()


_EXPORTERS = [
    Path(str(module.__file__))
    for module in (asv_export, asv_repo, journal, timing_labels, metrics, severity)
]


def _derived_state() -> str:
    """`asv run` and `asv rm` write here too, and the next command must not see that."""
    return _state(sorted(path for path in _RESULTS.rglob("*") if path.is_file()))


def _state(paths: list[Path]) -> str:
    stats = [(str(path), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]
    return hashlib.sha256(repr(stats).encode()).hexdigest()


def _introduce_machine() -> None:
    """Or `asv run` would stop to ask about it, and name it after the hostname."""
    name, path = machine.machine_name(machine.processor()), str((_SCRATCH / "machines").absolute())
    util.write_json(path, {name: {"machine": name}}, MachineCollection.api_version)
    MachineCollection.get_machine_file_path = staticmethod(lambda: path)
    Machine.hardcoded_machine_name = name
