"""Verdicts as JUnit XML: a run is a test, a runaway a failure, an unreadable file an error."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.report.text import verdict_text
from agentloop.report.totals import Totals


def report(results: Iterable[LogResult]) -> Iterator[str]:
    totals = Totals(results)
    summary = {
        "name": "agentloop",
        "tests": str(len(totals.verdicts) + len(totals.errors)),
        "failures": str(len(totals.runaways)),
        "errors": str(len(totals.errors)),
        "time": f"{sum(verdict.seconds or 0 for verdict in totals.verdicts):.3f}",
    }
    root = Element("testsuites", summary)
    suite = SubElement(root, "testsuite", summary, skipped="0")
    suite.extend(map(_case, totals.verdicts))
    for source, error in totals.errors:
        case = SubElement(suite, "testcase", classname=source, name="read")
        SubElement(case, "error", type="unreadable", message=error).text = error
    SubElement(suite, "system-err").text = "\n".join(totals.warnings)
    indent(root)
    yield f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _case(verdict: Verdict) -> Element:
    # GitLab keeps only one of the cases that share a class and a name, so each has its number.
    name = f"run {verdict.run}" + (f": {verdict.name}" if verdict.name else "")
    case = Element("testcase", classname=verdict.source, name=name)
    if verdict.seconds is not None:
        case.set("time", f"{verdict.seconds:.3f}")
    if verdict.runaway:
        message = f"{wording.title(verdict)}. {verdict.summary}"
        body = SubElement(case, "failure", type=str(verdict.cause), message=message)
    else:
        body = SubElement(case, "system-out")
    body.text = verdict_text(verdict)
    return case
