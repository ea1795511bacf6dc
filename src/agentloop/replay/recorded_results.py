"""Answering a fork's tool calls with the results that the parent run recorded."""

from collections import defaultdict, deque

from agentloop.agent.messages import Halt
from agentloop.apis.wire import strip_wire
from agentloop.replay.fork import ForkPoint
from agentloop.trace.blocks import Call, result_block
from agentloop.trace.events import NO_RECORDED_RESULT, End
from agentloop.trace.jsontext import Json, dumps


class RecordedResults:
    """Answers a call with the parent's result for the same call: the next, or else the latest."""

    def __init__(self, point: ForkPoint) -> None:
        self.finish_tool: str | None = None
        """A call to this tool ends the run, and so needs no recorded result."""
        replaced = {(each.turn, each.call.id): each.text for each in point.replacements}
        self._latest: dict[bytes, Json] = {}
        self._upcoming: dict[bytes, deque[Json]] = defaultdict(deque)
        fixed = {}
        for turn in point.run.turns():
            for call in turn.calls:
                block = point.run.result_block(call)
                if (text := replaced.get((turn.number, call.id))) is not None:
                    fixed[_key(call)] = result_block(call.id, text)
                elif block and turn.number < point.turn:
                    self._latest[_key(call)] = block
                elif block and _key(call) not in fixed:
                    self._upcoming[_key(call)].append(block)
        self._latest |= fixed

    def __call__(self, call: Call) -> Json:
        key = _key(call)
        if self._upcoming[key]:
            self._latest[key] = self._upcoming[key].popleft()
        if key in self._latest:
            return {**strip_wire(self._latest[key]), "tool_use_id": call.id}
        if call.name == self.finish_tool:
            return result_block(call.id, "The run is over.")
        detail = (
            f"The model called {call.describe()}, for which the trace has no result. "
            "Fork again with --tools, or with -- COMMAND, to run your own tools."
        )
        raise Halt(End(outcome="failed", reason=NO_RECORDED_RESULT, detail=detail))


def _key(call: Call) -> bytes:
    return dumps([call.name, call.arguments], sort_keys=True)
