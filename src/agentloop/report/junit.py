"""Writes verdicts as JUnit XML. Each run is a test case, and an unreadable log is an error."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from xml.etree.ElementTree import Element, SubElement, tostring

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.joblog import inert
from agentloop.report.criteria import DEFAULT_CRITERIA, Criteria
from agentloop.report.text import problem_text, verdict_text
from agentloop.report.totals import Totals
from agentloop.trace.text import count, one_line

MOST_BYTES = 20_000_000
"""GitLab refuses a file of 30 MB, and with it every failure in it."""
_FRAME_BYTES = 4000
"""Room for the suite's own tags, and for the cases that say what was cut."""
_SHARE_FOR_NOTES = 20
"""The list of problems, and the notes on the logs, may each take a twentieth of the room."""
_BRIEF_WIDTH = 200


@dataclass
class _Case:
    """A test case, which gets its full text if there is room for it."""

    kind: str
    """`failure`, `error`, or `system-out` for one that passes."""
    build: Callable[..., Element]
    is_essential: bool = False
    """Whether its text is the only place where a problem or an error is described."""
    size: int = 0
    """Zero while it is left out."""
    element: Element | None = None
    is_whole: bool = False


def report(
    results: Iterable[LogResult],
    criteria: Criteria = DEFAULT_CRITERIA,
    most_bytes: int = MOST_BYTES,
) -> Iterator[str]:
    totals = Totals(results, criteria)
    for_notes = most_bytes // _SHARE_FOR_NOTES
    problems, notes = Element("properties"), _notes(totals, for_notes)
    problems.extend(list(_fitting(_properties(totals), for_notes)))
    cases = list(_cases(totals))
    _build_within_limit(cases, most_bytes - _FRAME_BYTES - _size(problems) - _size(notes))
    kept = [case.element for case in cases if case.element is not None]
    kept += _overflow_cases(cases, most_bytes)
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


def _fitting(elements: Iterable[Element], room: int) -> Iterator[Element]:
    """Yield the first elements, for as long as they fit in `room` bytes together."""
    for element in elements:
        if (room := room - _size(element)) < 0:
            return
        yield element


def _properties(totals: Totals) -> Iterator[Element]:
    """Yield each problem as a `<property>`, since only those may come before the cases."""
    for problem in totals.problems:
        example = problem.example
        sentences = [
            problem.trend,
            f"{problem.title_with_tools}. {problem.extent}. Example: {wording.place(example)}.",
            example.fix and f"Fix: {example.fix}",
        ]
        name = f"problem {problem.number} of {len(totals.problems)}"
        yield Element("property", name=name, value=" ".join(filter(None, sentences)))
    for number, text in enumerate(totals.gone, start=1):
        yield Element("property", name=f"gone problem {number}", value=text)


def _notes(totals: Totals, room: int) -> Element:
    lines = [str(totals), *totals.introduction, *totals.warnings]
    lines += [f"{name}: skipped, since it is not a log" for name in totals.skipped_files]
    kept = len(list(_fitting((_element("system-err", line) for line in lines), room)))
    if rest := lines[kept:]:
        lines[kept:] = [f"And {len(rest):,} more, cut for room."]
    return _element("system-err", "\n".join(lines))


def _element(tag: str, text: str | None, **attributes: str) -> Element:
    element = Element(tag, attributes)
    element.text = text
    return element


def _cases(totals: Totals) -> Iterator[_Case]:
    """Yield each failing problem once, then the errors, the other failures, and what passes."""
    fails = totals.criteria.fails
    examples = {id(each.example): each.example for each in totals.problems if fails(each.example)}
    for verdict in examples.values():
        yield _Case("failure", partial(_run_case, totals, verdict), is_essential=True)
    firsts = {group.sources[0] for group in totals.unread}
    for source, error in totals.errors:
        yield _Case("error", partial(_error_case, source, error), is_essential=source in firsts)
    for verdict in sorted(totals.in_order_of_problems, key=fails, reverse=True):
        if id(verdict) not in examples:
            kind = "failure" if fails(verdict) else "system-out"
            yield _Case(kind, partial(_run_case, totals, verdict))


def _build_within_limit(cases: list[_Case], room: int) -> None:
    """Build the cases until `room` bytes run out: failures first, and brief before full text."""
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


def _overflow_cases(cases: list[_Case], most_bytes: int) -> Iterator[Element]:
    """Yield cases that summarise what did not fit, so that an omitted failure still fails."""
    left_out = [case.kind for case in cases if case.element is None]
    shortened = sum(case.element is not None and not case.is_whole for case in cases)
    passing = left_out.count("system-out")
    cuts = [f"the text of {count(shortened, 'case')}"] * bool(shortened)
    cuts += [count(passing, "passing case")] * bool(passing)
    why = f"To stay under {most_bytes:,} bytes, this report"
    for tag, noun in (("failure", "more failing run"), ("error", "more unreadable file")):
        if number := left_out.count(tag):
            case = Element("testcase", classname="agentloop", name=count(number, noun))
            message = f"{why} has one case for them all. `agentloop diagnose` lists each."
            SubElement(case, tag, type="cut", message=message).text = message
            yield case
    if cuts:
        case = Element("testcase", classname="agentloop", name="cut from this report")
        SubElement(case, "skipped", message=f"{why} leaves out {' and '.join(cuts)}.")
        yield case


def _run_case(totals: Totals, verdict: Verdict, whole: bool) -> Element:
    # GitLab keeps only one of the cases that share a class and a name, so each has its number.
    name = ": ".join(filter(None, [f"run {verdict.run}", wording.run_name(verdict)]))
    case = Element("testcase", classname=verdict.source, name=name[: 5 * _BRIEF_WIDTH])
    if verdict.seconds is not None:
        case.set("time", f"{verdict.seconds:.3f}")
    message, text = f"{wording.title(verdict)}.", None
    if problem := None if totals.is_one_verdict else totals.problem_of(verdict):
        message = f"{problem.name}, in {count(problem.runs, 'run')}. {message}"
        text = problem_text(problem) if whole and verdict is problem.example else None
    text = text or (verdict_text(verdict) if whole else None)
    if totals.criteria.fails(verdict):
        kind = verdict.cause or wording.level(verdict)
        message += f" {verdict.summary}" * whole
        case.append(_element("failure", text, type=kind, message=message))
        return case
    if verdict.state != "sound":  # it fails nothing, and is no pass either
        SubElement(case, "skipped", message=message)
    if whole:
        case.append(_element("system-out", text))
    return case


def _error_case(source: str, error: str, whole: bool) -> Element:
    case = Element("testcase", classname=source, name="read")
    message = error if whole else one_line(error, _BRIEF_WIDTH)
    SubElement(case, "error", type="unreadable", message=message).text = error if whole else None
    return case
