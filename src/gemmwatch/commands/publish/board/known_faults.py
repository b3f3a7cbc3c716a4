"""The known reports and the workarounds, each with the machines that it concerns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean
from typing import Any

from gemmwatch.commands.publish.board.front import Main
from gemmwatch.history.finding_keys import FindingIndex
from gemmwatch.history.known import (
    Exposure,
    ReportStanding,
    WorkaroundStanding,
    report_standings,
    workaround_standings,
)
from gemmwatch.output.wording import confounded, count, listed, times, trade
from gemmwatch.records.record import Scale
from gemmwatch.suite.reports import Report
from gemmwatch.suite.workaround_results import Trial, WorkaroundVerdict, reports_of
from gemmwatch.suite.workarounds import Workaround

_DEVICES = {Scale.CPU: "a CPU", Scale.LAPTOP: "a laptop's GPU", Scale.SERVER: "a server's GPU"}
_ORDER = list(Exposure)


def known(main: Main, index: FindingIndex, patches: Mapping[str, Workaround]) -> dict[str, Any]:
    reports = index.reports
    exposures = {
        at: report_standings(each.series, index, each.changes) for at, each in main.items()
    }
    cures = {at: workaround_standings(each.series, reports) for at, each in main.items()}
    names = {name for report in reports for name in report.workarounds}.union(*cures.values())
    rows = [
        _report(report, {at: each[report.name] for at, each in exposures.items()})
        for report in reports
    ]
    return {
        "reports": sorted(
            rows, key=lambda row: [_ORDER.index(s["state"]) for s in row["standings"][:1]]
        ),
        "workarounds": [
            {
                "name": name,
                "reports": [[report.name, report.title] for report in reports_of(name, reports)],
                "standings": [
                    {"series": at} | _cure(each[name]) for at, each in cures.items() if name in each
                ],
            }
            | _patch(patches.get(name))
            for name in sorted(names)
        ],
    }


def _report(report: Report, standings: dict[int, ReportStanding]) -> dict[str, Any]:
    own = {
        at: standing
        for at, standing in sorted(standings.items(), key=lambda s: _ORDER.index(s[1].exposure))
        if standing.concerned or standing.exposure is Exposure.ALIKE
    }
    passing = (Exposure.NEVER_SEEN, Exposure.FIXED)
    return {
        "name": report.name,
        "title": report.title,
        "url": report.url,
        "scope": list(_scope(report)),
        "workarounds": report.workarounds,
        "standings": [{"series": at} | _exposure(report, each) for at, each in own.items()],
        "passes": [at for at, s in standings.items() if at not in own and s.exposure in passing],
    }


def _scope(report: Report) -> Iterator[str]:
    """The library, the devices and the versions that a report is about."""
    yield report.backend
    if report.device:
        yield f"device {_names(report.device)}"
    else:
        yield _DEVICES[report.scale] if report.scale else "any device"
    if report.driver:
        yield f"driver {_names(report.driver)}"
    since = "" if report.first_bad == Report.first_bad else f"from {report.first_bad}, "
    yield since + (f"fixed in {report.first_good}" if report.first_good else "no fix known")


def _names(pattern: str) -> str:
    """A regular expression in words, if it only lists names."""
    names = re.sub(r"^\((.*)\)$", r"\1", pattern.replace(r"\b", "")).split("|")
    plain = all(re.fullmatch(r"[\w ]+", name) for name in names)
    return listed(names, "or") if plain else f"matching {pattern}"


def _exposure(report: Report, standing: ReportStanding) -> dict[str, str]:
    build, others = standing.snapshot.build if standing.snapshot else "", standing.confounders
    text = f"fixed since {build}" if standing.exposure is Exposure.FIXED else standing.exposure
    note = {
        Exposure.AFFECTED: f"on {build}",
        Exposure.ALIKE: f"on {build}; the report is about another library or device",
        Exposure.FIXED: confounded(others) if others else "",
        Exposure.NEVER_SEEN: f"in {count(standing.tested, 'build')}",
        Exposure.MASKED: f"on {build}, which could hide it",
        Exposure.UNSUPPORTED: f"{build} does not support its cases",
        Exposure.UNMEASURED: "no run has had all its cases"
        if report.cases or report.large_cases
        else "the report has no case that fails reliably",
    }[standing.exposure]
    about = {"build": build, "example": standing.example}
    return {"state": standing.exposure, "text": text, "note": note} | about


def _patch(workaround: Workaround | None) -> dict[str, str]:
    """The journal has only the name of a patch that was given as a file."""
    if not workaround:
        return {}
    return {
        "summary": workaround.summary,
        "file": f"correctness/workarounds/{workaround.path.name}",
        "source": workaround.path.read_text("utf-8", "replace"),
    }


def _cure(standing: WorkaroundStanding) -> dict[str, str]:
    result, verdict, build = standing.result, standing.result.verdict, standing.snapshot.build
    text, notes = str(verdict), [f"on {build}"]
    if verdict is WorkaroundVerdict.NOT_NEEDED and standing.since:
        text, notes = f"not needed since {standing.since.build}", []
    if verdict is WorkaroundVerdict.UNTESTED:
        text = "reached by no case"
    if ratios := _costs(result.tried):
        cost = times(geometric_mean(ratios))
        notes.append(f"takes {cost} the stock kernel's time in {count(len(ratios), 'case')}")
    note = ("; ".join(notes) + trade(result)).removeprefix(", and ")
    return {"state": verdict, "text": text, "note": note, "build": build}


def _costs(trials: Sequence[Trial]) -> list[float]:
    """The paired ratios if there are any, and else those of times that were taken apart."""
    paired = [trial.patched.cost.value for trial in trials if trial.patched.cost]
    timings = ((trial.stock.timing, trial.patched.timing) for trial in trials)
    return paired or [
        patched.median / stock.median
        for stock, patched in timings
        if stock and patched and not (stock.disturbed or patched.disturbed)
    ]
