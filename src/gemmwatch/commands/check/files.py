"""An outcome, for scripts and CI servers."""

from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

from gemmwatch.files import save_answer, save_json
from gemmwatch.output import wording
from gemmwatch.privacy import without_controls
from gemmwatch.records.record import Status
from gemmwatch.runner.outcome import Outcome


def write_json(outcome: Outcome, path: Path) -> None:
    document = {
        "platform": asdict(outcome.platform),
        "seconds": round(outcome.seconds, 3),
        "cases": [asdict(record) for record in outcome.records],
        "findings": [
            {
                "cases": [record.id for record in finding.records],
                "known": [report.name for report in finding.known],
                "like": [report.name for report in finding.alike],
            }
            for finding in outcome.findings
        ],
        "gone": [report.name for report in outcome.vanished],
    }
    save_json(document, path)


def write_junit(outcome: Outcome, path: Path, only_new: bool) -> None:
    """With `only_new`, known faults are skips, so that the file agrees with the exit code."""
    known = {
        record.id: ", ".join(report.name for report in finding.known)
        for finding in outcome.findings
        for record in finding.records
    }
    platform = outcome.platform
    root = ElementTree.Element("testsuites")
    name = f"{platform.package} {platform.version} on {platform.device}"
    suite = ElementTree.SubElement(root, "testsuite", name=name, time=f"{outcome.seconds:.3f}")
    for record in outcome.records:
        group = f"{platform.backend}.{record.op}"
        case = ElementTree.SubElement(
            suite, "testcase", classname=group, name=wording.label(record)
        )
        if record.status is Status.UNSUPPORTED:
            ElementTree.SubElement(case, "skipped", message=record.reason)
        elif record.failed:
            lines = wording.failure_lines(record)
            tag = "failure" if record.status is Status.WRONG else "error"
            if known.get(record.id):
                lines.insert(0, f"known: {known[record.id]}")
                tag = "skipped" if only_new else tag
            text = "\n".join(lines)
            ElementTree.SubElement(case, tag, message=text.partition("\n")[0]).text = text
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in counted.items():
        suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
    document = without_controls(ElementTree.tostring(root, "unicode"))  # it would write them
    save_answer(f"<?xml version='1.0' encoding='utf-8'?>\n{document}", path)
