"""The one notion of progress: does a turn bring anything new, and if not, how bad is that?"""

import re

from agentloop.diagnosis.facts import Facts
from agentloop.diagnosis.finishing import Finishing
from agentloop.diagnosis.memory import Memory, Sighting
from agentloop.diagnosis.phrases import ACTION_IN_PROSE
from agentloop.diagnosis.settings import Settings
from agentloop.diagnosis.steps import DOUBTFUL, EXCUSED, REPEAT, SUSPECT, Action, Step
from agentloop.diagnosis.talk import Talk, sounds_scripted
from agentloop.trace.blocks import Call, Result, prose_in
from agentloop.trace.toolbox import NO_TOOLS

QUICK_CHECKS, SLOW_CHECKS, SLOW_SECONDS = 20, 100, 30
"""Waiting is fine for this many unchanged checks, under and over this many seconds apart."""

_SURELY_WAITING = 120
"""Seconds between two checks that show a wait, however the result is worded."""
_SUBSTANTIAL = 80
"""Similar calls that get the same short receipt are a batch; the same long answer, a stall."""


class Novelty:
    """Weighs each turn. None stands for progress."""

    def __init__(self, settings: Settings, finishing: Finishing, facts: Facts) -> None:
        self._settings = settings
        self._finishing = finishing
        self._facts = facts
        self._memory = Memory(settings.noise)
        self.talk = Talk(facts.view)
        self._progress_turn = -1
        self._latest: Action | None = None

    def weigh(self, step: Step, followed: bool) -> float | None:
        """`followed` is false for the run's last turn, to which nothing has answered yet."""
        if step.heard and not step.actions:
            _find_action_in_prose(step)
        if step.actions:
            weight = self._weigh_calls(step, followed)
            if step.heard and self.talk.interrupts(step):
                weight = None
        elif step.heard:
            weight = self.talk.weigh_exchange(step)
        else:
            weight = self.talk.weigh_silence(step) if followed else EXCUSED
        if weight is None:
            self._progress_turn = step.turn
        return weight

    def is_repeat(self, action: Action) -> bool:
        """Whether an action, not yet weighed, is a plain repeat since the last progress."""
        recall = self._memory.recall(action)
        if recall.earlier is None or recall.likeness != "same call":
            return False
        earlier = recall.earlier.action
        return earlier.turn >= self._progress_turn and not self._patience(action, earlier)

    def _weigh_calls(self, step: Step, followed: bool) -> float | None:
        # A parallel batch is one attempt, so its calls are not compared with each other.
        recalls = []
        for action in step.actions:
            action.finishing = self._finishing.is_call(action.call, action.toolbox)
            recalls.append(self._memory.recall(action))
        heaviest: float | None = EXCUSED
        for action, recall in zip(step.actions, recalls, strict=True):
            self._memory.remember(recall)
            if action.result is None and not followed:
                weight = EXCUSED if self._looks_like_more(action) else None
            else:
                weight = self._weigh_action(action, recall.earlier)
            heaviest = None if weight is None or heaviest is None else max(weight, heaviest)
        self._latest = step.actions[-1]
        return heaviest

    def _looks_like_more(self, action: Action) -> bool:
        """Whether a call that never ran continues what came before, or was a way out."""
        latest = self._latest
        if action.echo is not None or latest is None:
            return action.echo is not None
        if action.finishing:
            return latest.finishing
        if latest.likeness in ("rephrased call", "similar call"):
            return latest.failed or latest.call.name == action.call.name
        return latest.likeness == "other call" and latest.failed

    def _weigh_action(self, action: Action, earlier: Sighting | None) -> float | None:
        weight = self._weigh_repeat(action, earlier) if earlier else None
        if action.finishing and action.result and not action.failed:
            self._facts.finished_by = self._facts.finished_by or action
            weight = REPEAT if earlier and earlier.action.finishing else None
        elif weight is None:
            self._facts.finished_by = None
        if weight and earlier and earlier.action.turn < self._progress_turn:
            return EXCUSED
        return weight

    def _weigh_repeat(self, action: Action, earlier: Sighting) -> float | None:
        if action.likeness in ("same call", "nearly"):
            action.evicted = not self._facts.view.shows(earlier.action)
            if checks := self._patience(action, earlier.action):
                action.waiting = True
                return (self._settings.repeats - 1) / (checks - 1)
            return REPEAT if action.likeness == "same call" else DOUBTFUL
        if action.failed:
            return REPEAT if action.tone == "limit" or action.fault else SUSPECT
        substantial = action.result and len(action.result.text) >= _SUBSTANTIAL
        if action.likeness != "other call" and substantial:
            return SUSPECT if action.likeness == "rephrased call" else EXCUSED
        return SUSPECT if action.fault else None

    def _patience(self, action: Action, earlier: Action) -> int | None:
        """How many unchanged checks are fine, if this call is waiting for something."""
        if budget := self._settings.polling.get(action.call.name):
            return budget + 1
        then, now = earlier.reply.time, action.reply.time
        apart = max(action.asleep, now - then if then and now else 0)
        unhurried = apart >= _SURELY_WAITING * (action.turn - earlier.turn) and not action.failed
        if not (action.asleep or action.tone == "pending"):
            return QUICK_CHECKS if unhurried else None  # it may just be a slow call
        return SLOW_CHECKS if apart >= SLOW_SECONDS else QUICK_CHECKS


def _find_action_in_prose(step: Step) -> None:
    """A harness without tool calls reads an action from the reply, and answers as the user."""
    if step.calls_before or sounds_scripted(step.heard):
        return
    if written := re.search(ACTION_IN_PROSE, prose_in(step.reply.content)[-4000:]):
        action = Action(Call("", "action", written[0], None), step.reply, step.turn, NO_TOOLS)
        action.result, action.result_message = Result("", step.heard, False), step.last
        step.actions, step.heard = [action], ""
