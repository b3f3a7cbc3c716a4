"""Answer the audited processes: judge each call that they submit, and keep the findings."""

import json
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from gemmwatch.auditing import replay
from gemmwatch.auditing.bounds import bound_of
from gemmwatch.auditing.checksums import Folds
from gemmwatch.auditing.claims import WrongShape
from gemmwatch.auditing.families import claims_of
from gemmwatch.auditing.remote import Remote
from gemmwatch.auditing.report import Elements, Finding, NonFinite, Place, Report
from gemmwatch.auditing.verification import Verification, Wrong
from gemmwatch.errors import Unsupported, summary
from gemmwatch.ops.ids import format_id
from gemmwatch.oracle.rng import Rng
from gemmwatch.programs.calls import Call, Event
from gemmwatch.programs.cases import case_of
from gemmwatch.programs.coverage import coverage_of, libraries_of
from gemmwatch.programs.strides import Strided
from gemmwatch.words import runs_of

_MOST_GROUPS = 256  # of calls that are counted apart; further shapes of weight share a count
_MOST_WEIGHTS = 1 << 16


class Judge:
    """What all processes of one audit share."""

    def __init__(
        self, every_call: bool, out: Path | None, announce: Callable[[Finding], None]
    ) -> None:
        """`announce` gets the first finding at once, since the program may run for hours yet."""
        self.every_call, self.out, self.announce = every_call, out, announce
        self.lock = threading.Lock()
        self.report = Report()
        self.findings: dict[Hashable, Finding] = {}
        self.judged: Counter[Hashable] = Counter()
        self.wrong_weights: dict[Hashable, set[int]] = {}
        self.verified: set[str] = set()
        self.refused: dict[str, str] = {}

    def serve(self, remote: Remote) -> None:
        """Until the process ends."""
        process = _Process(self, remote, remote.receive())
        remote.send({"all": self.every_call})
        with np.errstate(all="ignore"):
            while True:
                start = time.thread_time()
                judged = process.answer(remote.receive())
                remote.send({"judged": judged, "seconds": time.thread_time() - start})

    def conclude(self, events: list[Event]) -> Report:
        with self.lock:
            for group, finding in self.findings.items():
                finding.judged_calls = self.judged[group]
                finding.weights = len(self.wrong_weights[group])
            self.report.findings = [*self.findings.values()]
            self.report.seen = coverage_of(events, self.verified, self.refused)
            self.report.libraries = libraries_of(events)
            return self.report

    def group_of(self, call: Call, message: Event) -> Hashable:
        """Activations change their shapes, so only that of a weight tells calls apart."""
        name = message["weight_name"]
        group = call.kind, message["backward"], name and call.tensors[name].shape
        return group if group in self.judged or len(self.judged) < _MOST_GROUPS else group[:2]


class _Process:
    def __init__(self, judge: Judge, remote: Remote, hello: Event) -> None:
        self._judge, self._remote, self._rng = judge, remote, Rng("audit")
        self._python, self._variables = hello["python"], hello["variables"]
        rank = self._variables.get("RANK", "")
        self._rank = int(rank) if rank.isdecimal() else None
        self._last_clean, self._folds = 0, Folds()

    def answer(self, message: Event) -> bool:
        """Whether calls like this one can be judged."""
        call = replace(
            _described(message["call"]), indices=message["indices"], facts=message["facts"]
        )
        try:
            self._judge_call(call, message)
        except (EOFError, OSError):
            raise
        except Exception as error:  # our own mistake must not end the program's run
            known = isinstance(error, Unsupported)
            reason = error if known else f"that could not be judged ({summary(error)})"
            self._judge.refused[call.kind] = f"{call.op.lstrip('_')} {reason}"
            return False
        return True

    def _judge_call(self, call: Call, message: Event) -> None:
        judge, y = self._judge, Strided.of(message["result"])
        backward = message["backward"] or call.output != "y"
        bound = bound_of(call, y.dtype, self._variables, backward)
        is_lasting = message["lasting"] and message["weight_name"] == "w" and call.output != "dw"
        weight = (message["weight"], call.tensors["w"], call.output) if is_lasting else None
        check, flaw = Verification(self._remote, bound, self._rng, self._folds, weight), ""
        try:
            (check.whole if message["whole"] else check.sample)(claims_of(call, y))
        except WrongShape as error:
            flaw = str(error)
        is_wrong = bool(flaw or check.wrong)
        if is_wrong and self._remote.ask("changed"):  # another thread wrote to an operand meanwhile
            return
        with judge.lock:
            if check.non_finite and not judge.report.non_finite:
                place = self._place(message, backward)
                judge.report.non_finite = NonFinite(
                    call.op, check.non_finite, place, self._last_clean
                )
            self._last_clean = message["number"]
            if not (check.judged or is_wrong):
                return
            group = judge.group_of(call, message)
            judge.judged[group] += 1
            judge.verified.add(call.kind)
            judge.report.judged_calls += 1
            judge.report.whole_calls += check.is_whole
            if not is_wrong:
                return
            if group not in judge.findings:
                wrong = check.measure_extent() if check.wrong else None
                finding = self._finding(call, y, self._place(message, backward), wrong, flaw)
                judge.findings[group], judge.wrong_weights[group] = finding, set()
                if len(judge.findings) == 1:
                    judge.announce(finding)
                self._keep(call, finding)
            self._count(group, message["weight"] if is_lasting or not backward else 0)

    def _count(self, group: Hashable, weight: int) -> None:
        finding, weights = self._judge.findings[group], self._judge.wrong_weights[group]
        finding.wrong_calls += 1
        if self._rank is not None:
            finding.ranks = sorted({*finding.ranks, self._rank})
        if weight and len(weights) < _MOST_WEIGHTS and self._rank == finding.place.rank:
            weights.add(weight)

    def _place(self, message: Event, backward: bool) -> Place:
        when = {"step": message["step"], "call": message["number"], "backward": backward}
        return Place(**self._remote.ask("place"), **when, rank=self._rank)

    def _finding(
        self, call: Call, y: Strided, place: Place, wrong: Wrong | None, flaw: str
    ) -> Finding:
        try:
            case, differences = case_of(call, {"dx": "x", "dw": "wb"}.get(call.output, ""))
            id = format_id(case)
        except Unsupported:
            id, differences = "", []
        elements, detail = (_elements(wrong, y), wrong.excess) if wrong else (None, flaw)
        names = call.op, call.output, call.backend, self._python
        return Finding(*names, id, differences, place, elements, detail)

    def _keep(self, call: Call, finding: Finding) -> None:
        out, number = self._judge.out, len(self._judge.findings)
        if out and finding.elements and number <= replay.MOST_KEPT:
            replay.keep(self._remote, call, finding, out / f"call-{number}")


@lru_cache(maxsize=_MOST_GROUPS)
def _described(text: str) -> Call:
    return Call.of(json.loads(text))


def _elements(wrong: Wrong, y: Strided) -> Elements:
    example, width = wrong.example, wrong.claim.got.source.shape[2]
    index = tuple(map(int, np.unravel_index(example.row * width + example.column, y.shape)))
    counts = wrong.elements, wrong.compared, math.prod(y.shape)
    values = example.got, example.wanted, example.allowed
    return Elements(*counts, runs_of(wrong.rows), runs_of(wrong.columns), index, *values)
