"""Turning built runs into events: pairing calls with results, and numbering runs and messages."""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from agentloop.importers.checks import INCOMPLETE
from agentloop.importers.reader.pairing import pair_results
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.written_actions import convert_written_actions
from agentloop.trace.events import Event, Message, Note, Parent
from agentloop.trace.reader import Report


def number_runs(runs: Iterable[RunBuilder], origin: str, report: Report) -> Iterator[Event]:
    """Yield the events of each run. A sub-agent has to come after the run that started it."""
    numbers: WeakKeyDictionary[RunBuilder, int] = WeakKeyDictionary()
    for number, run in enumerate(runs):
        start = run.start
        if run.caller and run.caller[0] in numbers:
            caller, turn = run.caller
            start.parent = Parent(run=numbers[caller], turn=turn)
            start.depth = caller.start.depth + 1
        numbers[run] = number
        start.origin, start.line = origin, run.events[0].line if run.events else run.line
        for problem in run.problems:
            report(problem)
        convert_written_actions(run.events)
        events: list[Event] = [start, *pair_results(run.events)]
        if any(problem.unread for problem in run.problems):
            events.append(Note(text=INCOMPLETE))
        for index, message in enumerate(each for each in events if type(each) is Message):
            message.index = index
        for event in (*events, *filter(None, [run.end])):
            event.run = number
            yield event
