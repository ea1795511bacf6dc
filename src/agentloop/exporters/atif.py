"""Writes runs in Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from agentloop import __version__
from agentloop.exporters.runs import DiagnosedRun, Export, functions_in, token_counts
from agentloop.importers.remainders import (
    CALL,
    REASONING,
    REASONING_SEPARATOR,
    RESULT,
    TEXT,
    is_from_agent,
    split_event,
)
from agentloop.trace.blocks import as_blocks, prose_in
from agentloop.trace.events import VERSION, Failure, Message, Setup
from agentloop.trace.fields import END_OF_DATES, non_empty_fields, text_at
from agentloop.trace.history import History
from agentloop.trace.jsontext import Json, dumps

_SCHEMA = "ATIF-v1.7"
"""The first version with embedded sub-agents."""
_TOTALS = ("prompt_tokens", "completion_tokens", "cached_tokens")


def as_atif(export: Export) -> Iterator[bytes]:
    """Yield one line of JSON for each top-level run: its ATIF trajectory."""
    roots = export.diagnosed_runs()
    for root in roots:
        yield dumps(_trajectory(root, root.id("trajectory", 32))) + b"\n"
    if len(roots) > 1:
        export.warn(
            f"{export.name}: {len(roots)} trajectories were written, one to a line. A tool that "
            "takes one to a file needs --run N, or the lines split"
        )


def _trajectory(run: DiagnosedRun, session: str) -> Json:
    steps = _Steps(run)
    sub_agents = [_trajectory(child, session) for child in run.children]
    for child in run.children:
        steps.link_sub_agent(child)
    tools = [{"type": "function", "function": tool} for tool in steps.tools.values()]
    ours = {"version": VERSION, "writer": f"agentloop {__version__}", "export": run.export}
    ours |= non_empty_fields(
        run=run.start.run, verdict=run.attached_verdict(), events=steps.remainders
    )
    agent = {"name": run.start.name or run.start.origin or "unknown", "version": "unknown"}
    return non_empty_fields(
        schema_version=_SCHEMA,
        session_id=session,
        trajectory_id=run.id("trajectory", 32),
        agent=agent | non_empty_fields(model_name=run.verdict.model, tool_definitions=tools),
        notes=run.headline,
        steps=steps.all,
        final_metrics=_totals(steps.all, sub_agents),
        subagent_trajectories=sub_agents,
        extra={"agentloop": ours},
    )


def _totals(steps: list[Json], sub_agents: list[Json]) -> Json:
    """Return the `final_metrics`. ATIF includes sub-agents only in the cost."""
    metrics = [step["metrics"] for step in steps if "metrics" in step]
    costs = [each.get("cost_usd") for each in metrics]
    costs += [inner["final_metrics"].get("total_cost_usd") for inner in sub_agents]
    totals = {f"total_{name}": _sum([each.get(name) for each in metrics]) for name in _TOTALS}
    return non_empty_fields(**totals, total_cost_usd=_sum(costs), total_steps=len(steps))


def _sum(numbers: list[Any]) -> float | None:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None


class _Steps:
    """Builds a run's ATIF steps: one for each message. Results join the step of their calls."""

    def __init__(self, run: DiagnosedRun) -> None:
        self.all: list[Json] = []
        self.remainders: list[Json] = []
        self.tools: dict[str, Json] = {}
        self._onset = run.onset_turn
        self._turns: list[Json] = []
        self._calling_step: Json | None = None
        """The step to which results are added."""
        self._called: set[str] = set()
        """The ids of that step's calls."""
        self._history = History()
        for event in run.events:
            remainder, parts = split_event(event)
            self.remainders.append(remainder)
            if type(event) is Setup:
                self._history.apply(event)
                self.tools |= {tool["name"]: tool for tool in functions_in(event.changed)}
                if system := prose_in(as_blocks(event.changed.get("system"))):
                    self._add("system", system, event.time)
            elif type(event) is Failure:
                text = ": ".join(filter(None, [event.error, event.message]))
                step = self._add("agent", text, event.time)
                step["extra"]["stop_reason"] = "error"
                self._mark_onset(step)
            elif type(event) is Message and any(part["type"] == RESULT for part in parts):
                self._add_results(event, parts)
            elif type(event) is Message:
                self._add_message(event, parts)
        if not self.all:  # a trajectory needs a step
            self._add("system", "", None)

    def link_sub_agent(self, child: DiagnosedRun) -> None:
        turn = child.parent_turn
        if turn is None or not 0 <= turn < len(self._turns):
            return
        step = self._turns[turn]
        results = step.setdefault("observation", {"results": []})["results"]
        calls = step.get("tool_calls", [])
        place = child.starting_call_index([call["arguments"] for call in calls])
        call = None if place is None else calls[place]["tool_call_id"]
        result = next((one for one in results if call and one.get("source_call_id") == call), None)
        if result is None:
            results.append(result := non_empty_fields(source_call_id=call))
        reference = {"trajectory_id": child.id("trajectory", 32)}
        result.setdefault("subagent_trajectory_ref", []).append(reference)

    def _add(self, source: str, message: Any, time: float | None) -> Json:
        step: Json = {"step_id": len(self.all) + 1, **_timestamp(time), "source": source}
        step |= {"message": message, "extra": {"agentloop": {}}}
        self.all.append(step)
        return step

    def _mark_onset(self, step: Json) -> None:
        if self._onset == len(self._turns):
            step["extra"]["agentloop"]["onset"], self._onset = True, None

    def _add_message(self, message: Message, parts: list[Json]) -> None:
        texts = [part for part in parts if part["type"] == TEXT]
        content = _content(texts) if len(texts) > 1 else texts[0]["content"] if texts else ""
        source = "system" if message.role == "system" else "user"
        step = self._add("agent" if is_from_agent(message) else source, content, message.time)
        step["extra"]["agentloop"]["message"] = message.index
        raw = message.raw_arguments or {}
        if calls := [_call(part, raw.get(part["id"])) for part in parts if part["type"] == CALL]:
            step["tool_calls"] = calls
        if calls or message.producer == "model":
            self._calling_step, self._called = step, {call["tool_call_id"] for call in calls}
        if message.producer == "model":
            self._add_reply_fields(message, parts, step)
        elif is_from_agent(message):
            step["llm_call_count"] = 0

    def _add_reply_fields(self, reply: Message, parts: list[Json], step: Json) -> None:
        thoughts = [part["content"] for part in parts if part["type"] == REASONING]
        read, written, cache_read, cache_written = token_counts(reply.usage)
        extra = step["extra"]
        extra |= non_empty_fields(stop_reason=reply.stop_reason, tool_choice=reply.tool_choice)
        extra["agentloop"] |= non_empty_fields(thought_lengths=list(map(len, thoughts[:-1])))
        self._mark_onset(step)
        self._turns.append(step)
        step |= non_empty_fields(
            model_name=text_at(reply.reply, "model") or text_at(self._history.settings, "model"),
            reasoning_content=REASONING_SEPARATOR.join(thoughts),
            metrics=non_empty_fields(
                prompt_tokens=read,
                completion_tokens=written,
                cached_tokens=cache_read,
                cost_usd=reply.usd,
                extra=non_empty_fields(cache_creation_input_tokens=cache_written),
            ),
        )

    def _add_results(self, message: Message, parts: list[Json]) -> None:
        step = self._calling_step = self._calling_step or self._add("system", "", message.time)
        results = step.setdefault("observation", {"results": []})["results"]
        for block, part in zip(message.content, parts, strict=True):
            content, call = part["response" if "response" in part else "content"], part.get("id")
            is_own = call in self._called  # ATIF refuses an id that is not of this step's calls
            result: Json = {"source_call_id": call} if is_own else {}
            result["content"] = content if type(content) is str else _content(content)
            is_error = block.get("is_error") is True or None
            extra = non_empty_fields(tool_call_id=None if is_own else call, is_error=is_error)
            results.append(result | non_empty_fields(extra=extra))


def _call(part: Json, raw_arguments: str | None) -> Json:
    call = {
        "tool_call_id": part["id"],
        "function_name": part["name"],
        "arguments": part["arguments"],
    }
    return call | {"extra": {"raw_arguments": raw_arguments}} if raw_arguments else call


def _content(parts: list[Json]) -> list[Json]:
    return [{"type": "text", "text": part["content"]} for part in parts]


def _timestamp(time: float | None) -> Json:
    """Return a step's `timestamp` field, or no field if the time is missing or impossible."""
    if time is None or not 0 <= time < END_OF_DATES:
        return {}
    moment = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
    return {"timestamp": moment.replace("+00:00", "Z")}
