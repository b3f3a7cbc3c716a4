"""An outcome, for scripts and CI servers."""

import json
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

from gemmwatch.errors import CannotRun
from gemmwatch.measure.outcome import Outcome
from gemmwatch.privacy import without_controls
from gemmwatch.report import wording
from gemmwatch.results.records import Status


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


def save_json(document: object, path: Path) -> None:
    _save(json.dumps(document, indent=1), path)


def _save(text: str, path: Path) -> None:
    """The answer may have taken hours, so a full disk must not lose it."""
    try:
        path.write_text(f"{text}\n", encoding="utf-8")
    except OSError as error:
        print(text, flush=True)
        raise CannotRun(
            f"cannot write {path}: {error.strerror}; its content went to standard output"
        ) from None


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
    _save(f"<?xml version='1.0' encoding='utf-8'?>\n{document}", path)
