"""Imports the Agent Trajectory Interchange Format (ATIF). Files it refers to are never opened.

In agentloop's own exports, `extra` holds what the steps cannot, so the events are restored exactly.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from msgspec import field

from agentloop.apis.content import stop_reason
from agentloop.apis.openai.common import usage
from agentloop.importers import remainders
from agentloop.importers.files.records import Record
from agentloop.importers.files.turn_heuristics import USE_KNOWN_FORMAT
from agentloop.importers.messages import blocks, says_error, settings
from agentloop.importers.reader.format import document_format
from agentloop.importers.reader.run_builder import RunBuilder
from agentloop.importers.reader.shapes import Id, Shape, Time
from agentloop.importers.renumbering import RunNumbering
from agentloop.trace.blocks import call_block, make_message, thinking
from agentloop.trace.events import Event, Message, Note
from agentloop.trace.fields import has, list_at, non_empty_fields, number_at, object_at, text_at
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Problem, Report
from agentloop.trace.text import one_line


class _Call(Shape):
    function_name: str
    tool_call_id: Id = ""
    arguments: Any = None


class _Result(Shape):
    source_call_id: Id = ""
    content: Any = None


class _Observation(Shape):
    results: list[_Result] = []


class _Step(Shape):
    source: str
    timestamp: Time = None
    message: Any = None
    reasoning_content: str = ""
    model_name: str = ""
    tool_calls: list[_Call] = []
    observation: _Observation = field(default_factory=_Observation)
    is_copied_context: bool = False
    llm_call_count: int = 1
    metrics: Json = {}
    extra: Json = {}


class _Trajectory(Shape):
    steps: list[_Step] = []
    trajectory_id: Id = ""
    session_id: Id = ""
    continued_trajectory_ref: str = ""
    subagent_trajectories: list["_Trajectory"] = []


def _read_trajectory(trajectory: _Trajectory) -> Iterator[RunBuilder]:
    run = RunBuilder(trajectory.trajectory_id or trajectory.session_id)
    run.at(trajectory.line)
    tools = settings({"tools": list_at(trajectory.raw, "agent.tool_definitions")})
    run.configure(model=text_at(trajectory.raw, "agent.model_name"), **tools)
    # Copied steps are another trajectory's turns, unless this one has no calls besides them.
    own_calls = any(step.tool_calls and not step.is_copied_context for step in trajectory.steps)
    started_in: dict[str, int] = {}
    for step in trajectory.steps:
        run.at(step.line, step.timestamp)
        is_inference = step.llm_call_count != 0 and not (own_calls and step.is_copied_context)
        _add_step(run, step, is_inference=is_inference)
        if run.turns and is_inference and step.source != "system":
            for result in step.observation.results:
                for reference in list_at(result.raw, "subagent_trajectory_ref"):
                    started_in.setdefault(text_at(reference, "trajectory_id"), run.turns - 1)
    if continuation := trajectory.continued_trajectory_ref:
        run.add(Note(text=f"The run goes on in another file, which was not read: {continuation}"))
    yield run
    for sub_agent in trajectory.subagent_trajectories:
        if sub_agent.steps:
            first, *deeper = _read_trajectory(sub_agent)
            name = str(sub_agent.trajectory_id)
            first.caller = run, started_in.get(name) if name else None
            yield from (first, *deeper)


def _add_step(run: RunBuilder, step: _Step, *, is_inference: bool) -> None:
    source, results = step.source.strip().lower(), step.observation.results
    if step.tool_calls and source != "agent":
        what = (
            f"a step from {one_line(source)!r} has tool calls, which ATIF allows only for `agent`"
        )
        run.warn(f"{what}: {USE_KNOWN_FORMAT}", unread=True)
    elif source not in ("agent", "system", "user", "tool"):
        run.warn(f"the source {one_line(source)!r} is unknown, and read as `user`")
    calls = [call_block(str(c.tool_call_id), c.function_name, c.arguments) for c in step.tool_calls]
    if not calls and (
        text_at(step.extra, "tool_call_id") or (results and results[0].source_call_id)
    ):
        # Some agents give a result a step of its own, and repeat it in `message`.
        results = results or [_Result(content=step.message)]
        if step.message not in ("", None, results[0].content):
            run.add_note(step.message)
    elif source != "agent":
        run.add(make_message(source, blocks(step.message)))
    elif not is_inference:
        run.add(Message(role="assistant", producer="loop", content=[*blocks(step.message), *calls]))
    elif step.extra.get("stop_reason") == "error" and not calls:
        run.add_failure("error", text_at(step.raw, "extra.errorMessage", "message"))
    else:
        run.add(_reply(step, calls))
    for result in results:
        _add_result(run, step, result, is_only=len(results) == 1)


def _add_result(run: RunBuilder, step: _Step, result: _Result, *, is_only: bool) -> None:
    call_id = result.source_call_id or text_at(step.extra, "tool_call_id")
    failed = any(map(says_error, (result.raw, result.raw.get("extra"), step.extra)))
    if call_id or step.tool_calls:
        # One unnamed result for several calls is what the terminal showed after them all.
        is_shared = is_only and not call_id
        for each in [call.tool_call_id for call in step.tool_calls] if is_shared else [call_id]:
            run.add_result(each, result.content, is_error=failed)
    elif result.content is None:
        run.add_note(result.raw)
    else:
        run.add_reminder(blocks(result.content))


def _reply(step: _Step, calls: list[Json]) -> Message:
    message = make_message(
        "assistant", [*thinking(step.reasoning_content), *blocks(step.message), *calls]
    )
    message.stop_reason = stop_reason(text_at(step.extra, "stop_reason"), calls)
    message.usage = usage(object_at(step.metrics, "extra") | step.metrics)
    message.usd = number_at(step.metrics, "cost_usd") or None
    message.reply = non_empty_fields(model=step.model_name) or None
    return message


def _restore(trajectory: Json, line: int | None) -> list[remainders.RestoredRun]:
    """Restore the run and the sub-agents that agentloop exported as this trajectory.

    Raises `LookupError`, `TypeError` or `ValueError` if the trajectory was edited after export.
    """
    ours, steps = trajectory["extra"]["agentloop"], list_at(trajectory, "steps")
    remainders.check_version(ours["version"])
    # Steps without a message number hold a system prompt or a failure, and so no part.
    by_message = {step["extra"]["agentloop"].get("message"): step for step in steps}
    by_message.pop(None, None)
    results = (result for step in steps for result in list_at(step, "observation.results"))
    # A result with no content only refers to a sub-agent.
    observed = deque(_result_part(each["content"]) for each in results if has(each, "content"))
    events = []
    for remainder in ours["events"]:
        is_message = text_at(remainder, "type") == "message"
        if step := is_message and by_message.pop(remainder.get("index", 0), None):
            events.append(_restore_message(remainder, step, line))
        else:
            events.append(remainders.rebuild_event(remainder, lambda _: observed.popleft(), line))
    if observed or by_message:
        raise ValueError("it has more steps or results than were exported")
    runs = [remainders.RestoredRun(text_at(ours, "export"), int(ours["run"]), events)]
    for sub_agent in list_at(trajectory, "subagent_trajectories"):
        runs += _restore(sub_agent, line)
    return runs


def _restore_message(remainder: Json, step: Json, line: int | None) -> Event:
    thoughts, text = [], text_at(step, "reasoning_content")
    for length in list_at(step, "extra.agentloop.thought_lengths"):
        thoughts.append({"content": text[:length]})
        text = text[length + len(remainders.REASONING_SEPARATOR) :]
    calls = list_at(step, "tool_calls")
    unused = {
        remainders.TEXT: deque(_text_parts(step["message"])),
        remainders.REASONING: deque([*thoughts, {"content": text}]),
        remainders.CALL: deque({**call, "name": call["function_name"]} for call in calls),
    }
    message = remainders.rebuild_event(remainder, lambda kind: unused[kind].popleft(), line)
    if any(part != {"content": ""} for parts in unused.values() for part in parts):
        raise ValueError("a step holds more than was exported")
    return message


def _result_part(content: Any) -> Json:
    """Return a part that serves for a tool's result, or for a text that was sent beside one."""
    return {
        "content": content,
        "response": content if type(content) is str else _text_parts(content),
    }


def _text_parts(content: Any) -> list[Json]:
    texts = [content] if type(content) is str else [part["text"] for part in content]
    return [{"content": text} for text in texts]


def _is_atif(value: Json) -> bool:
    return text_at(value, "schema_version").startswith("ATIF")


_STANDARD_ATIF = document_format("atif", "ATIF", _is_atif, _Trajectory, _read_trajectory)


def _read(records: Iterable[Record], report: Report) -> Iterator[Event]:
    """Restore agentloop's own exports exactly, and read other trajectories by ATIF's fields."""
    numbering = RunNumbering()
    for ours, group in groupby(records, lambda one: has(one.value, "extra.agentloop.events.0")):
        restored, edited = [], []
        for record in group if ours else ():
            try:
                restored += _restore(record.value, record.inner_line)
            except (AttributeError, LookupError, TypeError, ValueError):
                text = "it was changed after it was exported, so only ATIF's own fields are read"
                report(Problem(record.line, text))
                edited.append(record)
        yield from numbering.next_log(remainders.in_original_order(restored))
        yield from numbering.next_log(_STANDARD_ATIF.read(edited if ours else group, report))


ATIF = _STANDARD_ATIF._replace(read=_read)
"""An ATIF trajectory, and then each embedded sub-agent. It usually lacks tools and the ending."""
