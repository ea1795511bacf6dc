"""Verdicts as JUnit XML: a run is a test, a runaway a failure, an unreadable file an error."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from xml.etree.ElementTree import Element, SubElement, tostring

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.joblog import inert
from agentloop.present.terminal import Terminal
from agentloop.report.problems import DistinctProblem
from agentloop.report.text import problem_text, verdict_text
from agentloop.report.totals import Totals
from agentloop.trace.text import count, one_line

MOST_BYTES = 20_000_000
"""GitLab refuses a file of 30 MB, and with it every failure in it."""
_FRAME_BYTES = 4000
"""Room for the suite's own tags, and for the cases that say what was cut."""
_SHARE_FOR_NOTES = 20
"""The list of problems, and that of what was passed over, may each take a twentieth of the room."""
_BRIEF_WIDTH = 200


@dataclass
class _Case:
    """A test case, which gets its full text if there is room for it."""

    kind: str
    """`failure`, `error`, or `system-out` for one that passes."""
    build: Callable[..., Element]
    is_essential: bool = False
    """Whether its text is the only place where a problem or an error is told."""
    size: int = 0
    """Zero while it is left out."""
    element: Element | None = None
    is_whole: bool = False


def report(results: Iterable[LogResult], most_bytes: int = MOST_BYTES) -> Iterator[str]:
    totals = Totals(results)
    for_notes = most_bytes // _SHARE_FOR_NOTES
    problems, notes = _problems(totals, for_notes), _notes(totals, for_notes)
    cases = list(_cases(totals))
    _fit(cases, most_bytes - _FRAME_BYTES - _size(problems) - _size(notes))
    kept = [case.element for case in cases if case.element is not None]
    kept += _what_was_cut(cases, most_bytes)
    tags = [body.tag for case in kept for body in case]
    summary = {
        "name": "agentloop",
        "tests": str(len(kept)),
        "failures": str(tags.count("failure")),
        "errors": str(tags.count("error")),
        "time": f"{sum(verdict.seconds or 0 for verdict in totals.verdicts):.3f}",
    }
    root = Element("testsuites", summary)
    suite = SubElement(root, "testsuite", summary, skipped=str(tags.count("skipped")))
    suite.extend([problems] * bool(len(problems)) + [*kept, notes])
    for element in suite:
        element.tail = "\n"
    root.text = suite.text = suite.tail = "\n"
    yield f'<?xml version="1.0" encoding="utf-8"?>\n{_xml(root)}\n'


def _xml(element: Element) -> str:
    return inert(tostring(element, encoding="unicode"))


def _size(element: Element) -> int:
    return len(_xml(element).encode()) + 1


def _problems(totals: Totals, room: int) -> Element:
    """Properties are all that may stand before the cases."""
    properties = Element("properties")
    for number, problem in enumerate(totals.problems, start=1):
        told = f"{problem.title}. {problem.extent}. Example: {wording.place(problem.example)}."
        value = told + f" Fix: {problem.fix}" * bool(problem.fix)
        name = f"problem {number} of {len(totals.problems)}"
        entry = Element("property", name=name, value=value)
        if (room := room - _size(entry)) < 0:
            break
        properties.append(entry)
    return properties


def _notes(totals: Totals, room: int) -> Element:
    notes = Element("system-err")
    lines: list[str] = []
    wanted = [str(totals), *totals.warnings, *(f"{name}: skipped" for name in totals.skipped_files)]
    for line in wanted:
        notes.text = line
        if (room := room - _size(notes)) < 0:
            lines.append(f"And {len(wanted) - len(lines):,} more, cut for room.")
            break
        lines.append(line)
    notes.text = "\n".join(lines)
    return notes


def _cases(totals: Totals) -> Iterator[_Case]:
    """Each problem once, then the errors, the problems' other runs, and the runs that pass."""
    numbered = list(enumerate(totals.problems, start=1))
    alone = len(totals.verdicts) == 1
    for number, problem in numbered:
        build = partial(_failure, problem.example, None if alone else (number, problem))
        yield _Case("failure", build, is_essential=True)
    firsts = {group.sources[0] for group in totals.unread}
    for source, error in totals.errors:
        yield _Case("error", partial(_error, source, error), is_essential=source in firsts)
    for number, problem in numbered:
        for verdict in problem.verdicts[1:]:
            yield _Case("failure", partial(_failure, verdict, (number, problem)))
    for verdict in totals.verdicts[len(totals.runaways) :]:
        yield _Case("system-out", partial(_pass, verdict))


def _fit(cases: list[_Case], room: int) -> None:
    """Hand out the room by need, until it runs out."""
    failing = [case for case in cases if case.kind != "system-out"]
    steps = (
        (failing, False),
        ([case for case in failing if case.is_essential], True),
        (cases[len(failing) :], False),
        (cases, True),
    )
    for wanted, whole in steps:
        for case in wanted:
            if case.is_whole:
                continue
            element = case.build(whole=whole)
            if (size := _size(element)) - case.size > room:
                return
            room -= size - case.size
            case.element, case.size, case.is_whole = element, size, whole


def _what_was_cut(cases: list[_Case], most_bytes: int) -> Iterator[Element]:
    """Whatever failed and has no case of its own still fails, in one case for them all."""
    left_out = [case.kind for case in cases if case.element is None]
    shortened = sum(case.element is not None and not case.is_whole for case in cases)
    passing = left_out.count("system-out")
    cuts = [f"the text of {count(shortened, 'case')}"] * bool(shortened)
    cuts += [count(passing, "passing case")] * bool(passing)
    why = f"To stay under {most_bytes:,} bytes, this report"
    for tag, noun in (("failure", "more runaway"), ("error", "more unreadable file")):
        if number := left_out.count(tag):
            case = Element("testcase", classname="agentloop", name=count(number, noun))
            message = f"{why} has one case for them all. `agentloop diagnose` lists each."
            SubElement(case, tag, type="cut", message=message).text = message
            yield case
    if cuts:
        case = Element("testcase", classname="agentloop", name="cut from this report")
        SubElement(case, "skipped", message=f"{why} leaves out {' and '.join(cuts)}.")
        yield case


def _case_of(verdict: Verdict) -> Element:
    # GitLab keeps only one of the cases that share a class and a name, so each has its number.
    name = f"run {verdict.run}" + (f": {verdict.name}" if verdict.name else "")
    case = Element("testcase", classname=verdict.source, name=name[: 5 * _BRIEF_WIDTH])
    if verdict.seconds is not None:
        case.set("time", f"{verdict.seconds:.3f}")
    return case


def _failure(verdict: Verdict, among: tuple[int, DistinctProblem] | None, whole: bool) -> Element:
    case, message = _case_of(verdict), f"{wording.title(verdict)}."
    if among:
        message = f"Problem {among[0]}, in {count(among[1].runs, 'run')}. {message}"
    body = SubElement(case, "failure", type=str(verdict.cause), message=message)
    if whole:
        body.set("message", f"{message} {verdict.summary}")
        if among and verdict is among[1].example:
            body.text = problem_text(*among, whole=True, terminal=Terminal())
        else:
            body.text = verdict_text(verdict)
    return case


def _pass(verdict: Verdict, whole: bool) -> Element:
    case = _case_of(verdict)
    if verdict.state == "unclear":  # it fails nothing, and is no pass either
        SubElement(case, "skipped", message=f"{wording.title(verdict)}.")
    if whole:
        SubElement(case, "system-out").text = verdict_text(verdict)
    return case


def _error(source: str, error: str, whole: bool) -> Element:
    case = Element("testcase", classname=source, name="read")
    message = error if whole else one_line(error, _BRIEF_WIDTH)
    SubElement(case, "error", type="unreadable", message=message).text = error if whole else None
    return case
