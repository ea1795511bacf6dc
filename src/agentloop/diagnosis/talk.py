"""Turns in which something is said: by a person, by a harness in a person's place, or by nobody."""

import re
from collections import deque

from agentloop.diagnosis.phrases import COMPLAINT, COUNTER, REMINDER, SHORT
from agentloop.diagnosis.protocol import View
from agentloop.diagnosis.steps import EXCUSED, REPEAT, SUSPECT, Step
from agentloop.trace.blocks import prose_in
from agentloop.trace.turns import text_in, was_cut_off, was_paused

_REMEMBERED = 8
_NUMBERS = r"\d+"


class Talk:
    """Weighs what is said. None stands for progress."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.person, self._model = Voice(tolerance=0.2), Voice(tolerance=0.4)
        self._complained = False

    def interrupts(self, step: Step) -> bool:
        """Whether a person said something new along with a turn's results."""
        scripted, _, familiar = self._hear(step, _NUMBERS)  # harnesses put meters here
        step.fresh_start = not scripted and not familiar
        return step.fresh_start

    def weigh_exchange(self, step: Step) -> float | None:
        """A reply without calls, and what was said back."""
        scripted, exact, familiar = self._hear(step, COUNTER)
        complained_before, self._complained = self._complained, scripted and step.complained_of
        prose = prose_in(step.reply.content)
        same_reply, familiar_reply = self._model.says(prose)
        if self._goes_on(step) and prose and not same_reply and not step.complained_of:
            return None
        if scripted and (familiar or (step.complained_of and complained_before)):
            # A model that tries another format each time may yet find the right one.
            return SUSPECT if step.complained_of and not same_reply else REPEAT
        if exact or (familiar and familiar_reply):
            return SUSPECT
        step.fresh_start = not scripted
        return None

    def weigh_silence(self, step: Step) -> float | None:
        """A reply without calls, and then nothing but the next request."""
        repeated, _ = self._model.says(text_in(step.reply.content))
        if self._goes_on(step) and not repeated:
            return None
        return REPEAT if repeated or step.reply.stop_reason else EXCUSED

    def _hear(self, step: Step, noise: str) -> tuple[bool, bool, bool]:
        """Whether a harness said it, and what `Voice.says` makes of it."""
        scripted = step.from_harness or sounds_scripted(step.heard)
        return scripted, *self.person.says(re.sub(_NUMBERS if scripted else noise, "", step.heard))

    def _goes_on(self, step: Step) -> bool:
        """Whether it is one more part of a long reply, and not a fresh try at the same part."""
        lost_a_call = (step.reply.reply or {}).get("incomplete_content")
        carried = self._view.holds(step.first - 1)
        return (was_paused(step.reply) or was_cut_off(step.reply)) and carried and not lost_a_call


class Voice:
    """The last few things that one side said. A rewording has up to `tolerance` new words."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._said: deque[tuple[int, frozenset[str]]] = deque(maxlen=_REMEMBERED)

    def says(self, text: str) -> tuple[bool, bool]:
        """Note `text`. Was it said before word for word? Was it said at least in other words?"""
        digest = hash(text.strip())
        words = frozenset(re.findall(r"\w+", text.lower()) if len(text) < 4 * SHORT else ())
        exact = any(digest == earlier for earlier, _ in self._said)
        fresh = words.difference(*(earlier for _, earlier in self._said))
        self._said.append((digest, words))
        # A new number is a new order, date or amount, however familiar the sentence around it.
        familiar = len(fresh) <= self._tolerance * len(words) and all(map(str.isalpha, fresh))
        return exact, exact or (familiar and bool(words))


def sounds_scripted(text: str) -> bool:
    """Whether a harness wrote this to keep the model going or to correct its format."""
    return len(text) < 2 * SHORT and (text in REMINDER or text in COMPLAINT)
