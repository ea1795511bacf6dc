"""Decides when to terminate a program that does nothing but resend a refused run.

Any other program is left to end by itself, since it may have results to save or users to serve.
"""

import re
import time
from dataclasses import dataclass

from cachetools import LRUCache

from agentloop.capture.conversations import Conversations
from agentloop.capture.exchange import LiveExchange
from agentloop.capture.hooks import Stop
from agentloop.stitch.branches import MOST_SAMPLES
from agentloop.trace.jsontext import Json, show
from agentloop.trace.text import STAMP

RESENDS = 15
"""This many refusals of one task in a row are taken to be more than a bounded retry."""
SECONDS = 5.0
"""The refusals must span at least this long."""
SECONDS_BESIDE_A_TOOL = 300.0
"""The span required while another run is inside a tool call."""

_MOST_TASKS = 256


@dataclass
class _Refusals:
    """The refusals of one task since any other task was last answered."""

    first: float
    latest: float = 0
    in_a_row: int = 0
    """Refusals with no reply between them."""
    times: int = 0
    """All refusals, including those of runs that restarted the task."""


class TerminationPolicy:
    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations
        self._task_of_run: LRUCache[int, int] = LRUCache(_MOST_TASKS)
        self._refused_tasks: LRUCache[int, None] = LRUCache(_MOST_TASKS)
        self._refusals: LRUCache[int, _Refusals] = LRUCache(_MOST_TASKS)

    @property
    def has_refused(self) -> bool:
        return bool(self._refused_tasks)

    def note(self, exchange: LiveExchange) -> None:
        """Update the refusal counts with an exchange that has just ended."""
        is_refused = isinstance(exchange.decision, Stop)
        if exchange.run is None or not (is_refused or self._refusals):
            return
        if exchange.run not in self._task_of_run:
            self._task_of_run[exchange.run] = _digest_of(exchange.request)
        task, now = self._task_of_run[exchange.run], time.monotonic()
        if is_refused:
            self._refused_tasks[task] = None
            refusals = self._refusals.setdefault(task, _Refusals(now))
            refusals.latest = now
            refusals.in_a_row += 1
            refusals.times += 1
        elif task in self._refused_tasks:
            for refusals in self._refusals.values():
                refusals.in_a_row = 0
        else:
            self._refusals.clear()

    def keeps_resending(self) -> bool:
        """Return whether the program keeps resending a refused task, and has no other work."""
        spans = [
            each.latest - each.first
            for each in self._refusals.values()
            if each.in_a_row >= RESENDS or each.times > MOST_SAMPLES
        ]
        if not spans or max(spans) < SECONDS:
            return False
        others = list(self._conversations.under_way())
        is_being_answered = any(run.answer is None for run in others)
        return not is_being_answered and (not others or max(spans) >= SECONDS_BESIDE_A_TOOL)


def _digest_of(request: Json) -> int:
    """Return a digest of a request's system prompt and messages, without their times and ids."""
    return hash(re.sub(STAMP, "", show([request.get("system"), request.get("messages")])))
