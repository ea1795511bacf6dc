"""Writes verdicts as JUnit XML. Each run is a test case, and an unreadable log is an error."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from xml.etree.ElementTree import Element, SubElement, tostring

from agentloop.batch import LogResult
from agentloop.diagnosis.verdict import Verdict
from agentloop.present import wording
from agentloop.present.joblog import inert
from agentloop.present.terminal import Terminal
from agentloop.report.criteria import DEFAULT_CRITERIA, Criteria
from agentloop.report.problems import DistinctProblem
from agentloop.report.tables import gone_lines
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
    problems, notes = _problems_element(totals, for_notes), _notes_element(totals, for_notes)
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


def _problems_element(totals: Totals, room: int) -> Element:
    """Return the problems that fit in `room` as `<properties>`, which alone may precede cases."""
    properties = Element("properties")
    for name, value in _problem_properties(totals):
        entry = Element("property", name=name, value=value)
        if (room := room - _size(entry)) < 0:
            break
        properties.append(entry)
    return properties


def _problem_properties(totals: Totals) -> Iterator[tuple[str, str]]:
    for number, problem in enumerate(totals.problems, start=1):
        example = problem.example
        sentences = [
            totals.trend(problem),
            f"{problem.title_with_tools}. {problem.extent}. Example: {wording.place(example)}.",
            example.fix and f"Fix: {example.fix}",
        ]
        yield f"problem {number} of {len(totals.problems)}", " ".join(filter(None, sentences))
    for number, text in enumerate(gone_lines(totals), start=1):
        yield f"gone problem {number}", text


def _notes_element(totals: Totals, room: int) -> Element:
    notes = Element("system-err")
    lines: list[str] = []
    wanted = [str(totals), *totals.introduction, *totals.warnings]
    wanted += [f"{name}: skipped, since it is not a log" for name in totals.skipped_files]
    for line in wanted:
        notes.text = line
        if (room := room - _size(notes)) < 0:
            lines.append(f"And {len(wanted) - len(lines):,} more, cut for room.")
            break
        lines.append(line)
    notes.text = "\n".join(lines)
    return notes


def _cases(totals: Totals) -> Iterator[_Case]:
    """Yield each failing problem once, then the errors, the other failures, and what passes."""
    fails = totals.criteria.fails
    numbered = {each.signature: (n, each) for n, each in enumerate(totals.problems, start=1)}

    def case_of(verdict: Verdict, *, is_essential: bool = False) -> _Case:
        among = None if totals.is_one_verdict else numbered.get(verdict.signature or "")
        build = partial(_run_case, totals, verdict, among)
        return _Case("failure" if fails(verdict) else "system-out", build, is_essential)

    examples = [problem.example for problem in totals.problems if fails(problem.example)]
    yield from (case_of(example, is_essential=True) for example in examples)
    firsts = {group.sources[0] for group in totals.unread}
    for source, error in totals.errors:
        yield _Case("error", partial(_error_case, source, error), is_essential=source in firsts)
    example_ids = set(map(id, examples))
    others = [verdict for verdict in totals.in_order_of_problems if id(verdict) not in example_ids]
    yield from map(case_of, sorted(others, key=fails, reverse=True))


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


def _empty_case(verdict: Verdict) -> Element:
    # GitLab keeps only one of the cases that share a class and a name, so each has its number.
    name = ": ".join(filter(None, [f"run {verdict.run}", wording.run_name(verdict)]))
    case = Element("testcase", classname=verdict.source, name=name[: 5 * _BRIEF_WIDTH])
    if verdict.seconds is not None:
        case.set("time", f"{verdict.seconds:.3f}")
    return case


def _run_case(
    totals: Totals, verdict: Verdict, among: tuple[int, DistinctProblem] | None, whole: bool
) -> Element:
    """Return a run's test case. `among` is its problem's number and that problem."""
    case, message = _empty_case(verdict), f"{wording.title(verdict)}."
    if among:
        message = f"{among[1].name(among[0])}, in {count(among[1].runs, 'run')}. {message}"
    if totals.criteria.fails(verdict):
        kind = verdict.cause or wording.level(verdict)
        summary = f" {verdict.summary}" * whole
        body = SubElement(case, "failure", type=kind, message=message + summary)
    else:
        if verdict.state != "sound":  # it fails nothing, and is no pass either
            SubElement(case, "skipped", message=message)
        if not whole:
            return case
        body = SubElement(case, "system-out")
    if whole and among and verdict is among[1].example:
        body.text = problem_text(totals, *among, whole=True, terminal=Terminal())
    elif whole:
        body.text = verdict_text(verdict)
    return case


def _error_case(source: str, error: str, whole: bool) -> Element:
    case = Element("testcase", classname=source, name="read")
    message = error if whole else one_line(error, _BRIEF_WIDTH)
    SubElement(case, "error", type="unreadable", message=message).text = error if whole else None
    return case
