"""Run a program under the audit, and say what was found."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gemmwatch import progress
from gemmwatch.auditing import wording
from gemmwatch.auditing.block import announce
from gemmwatch.auditing.judge import Judge
from gemmwatch.auditing.report import Finding, Report
from gemmwatch.auditing.server import serving
from gemmwatch.devices.heap import settle_heap
from gemmwatch.hooks.imports import JUDGE_VARIABLE
from gemmwatch.ops.ids import parse_id
from gemmwatch.process import signal_name
from gemmwatch.programs.program import NOTHING_IMPORTED, run_watched
from gemmwatch.records.record import Status
from gemmwatch.runner.session import Session
from gemmwatch.suite.jobs import Job


def audit(
    command: Sequence[str], variables: Mapping[str, str], every_call: bool, out: Path | None
) -> tuple[Report, int]:
    """The report, which is printed too, and the program's return code."""
    settle_heap()  # or each window's arrays would fault their pages in
    judge = Judge(every_call, out, announce)
    with serving(judge) as address:
        code, events = run_watched(command, {**variables, JUDGE_VARIABLE: address})
    report = judge.conclude(events)
    lines = ["gemmwatch audit:", *wording.lines(report)]
    if not report.libraries:
        lines.append(NOTHING_IMPORTED)
    if code:
        how = f"was killed by {signal_name(-code)}" if code < 0 else f"failed with exit code {code}"
        lines.append(f"The program {how}, so only the calls before that were seen.")
    progress.say("\n".join(lines))
    return report, code


def try_alone(finding: Finding, session: Session) -> str:
    """Check the finding's case in a fresh process, and say what that shows."""
    record = session.measure(Job(parse_id(finding.case)).repeated())
    if record.failed:
        finding.passes_alone = False
        return "Its case fails by itself too, in a fresh process."
    if record.status is not Status.OK:
        return f"Its case could not be tried alone: {record.reason}"
    finding.passes_alone = True
    keep = (
        "" if finding.replay else " --out DIR keeps the operands, and a script that replays them."
    )
    return (
        "Its case passes alone, in a fresh process. So the fault needs these values, the calls "
        f"before this one, or something that the program sets up.{keep}"
    )


def exit_code(report: Report, program: int) -> int:
    if report.findings:
        return 1
    return 2 if program or not report.judged_calls else 0
