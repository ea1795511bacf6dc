"""Imports LangSmith's runs, whole or as the `post` and `patch` that its client sends for each."""

from collections.abc import Iterator
from math import inf
from typing import Any

from agentloop.importers.frameworks import langchain
from agentloop.importers.tracing.assembly import assemble
from agentloop.importers.tracing.containers import Container
from agentloop.importers.tracing.span import Span, parse_time, parsed
from agentloop.trace.events import Event
from agentloop.trace.fields import has, non_empty_fields, object_at, text_at, value_at
from agentloop.trace.jsontext import Json
from agentloop.trace.reader import Report

_TRACEBACK = "Traceback (most recent call last)"
_HOLDERS = ("runs", "child_runs", "post", "patch")
_TASK, _THREAD = "langsmith.metadata.langgraph_checkpoint_ns", "langsmith.metadata.thread_id"


def _span_of(run: Json, parent: Span | None) -> Span | None:
    is_typed = has(run, "run_type") and ("inputs" in run or "start_time" in run)
    if not (run_id := text_at(run, "id", "run_id")) or not (is_typed or has(run, "dotted_order")):
        return None
    # The keys are the OpenTelemetry attribute names that LangSmith itself maps to these fields.
    attributes = {
        "langsmith.span.kind": text_at(run, "run_type"),
        "gen_ai.prompt": _unwrapped(run.get("inputs"), "input"),
        "gen_ai.completion": _unwrapped(run.get("outputs"), "output"),
        "gen_ai.request.model": text_at(run, "extra.metadata.ls_model_name"),
        "gen_ai.tool.call.id": text_at(run, "extra.tool_call_id"),
        "gen_ai.usage.input_tokens": value_at(run, "prompt_tokens"),
        "gen_ai.usage.output_tokens": value_at(run, "completion_tokens"),
        "llm.invocation_parameters": object_at(run, "extra.invocation_params"),
        _TASK: text_at(run, "extra.metadata.langgraph_checkpoint_ns"),
        _THREAD: text_at(run, "extra.metadata.thread_id"),
    }
    error = text_at(run, "error")
    return Span(
        trace=text_at(run, "trace_id") or (parent.trace if parent else ""),
        id=run_id,
        parent=text_at(run, "parent_run_id") or (parent.id if parent else ""),
        name=text_at(run, "name"),
        start=parse_time(run.get("start_time")),
        end=parse_time(run.get("end_time")),
        attributes=non_empty_fields(**attributes),
        error=(error.partition(_TRACEBACK)[0].strip() or error) if error else None,
    )


def _events(spans: list[Span], origin: str, report: Report) -> Iterator[Event]:
    """Assemble runs, after rejoining the graph steps that `collect_runs` saves as traces."""
    by_task: dict[tuple[str, str], Span] = {}
    traces: dict[str, str] = {}
    parents = {span.parent for span in spans}
    for span in spans:
        if not span.parent:
            thread, task = span.text(_THREAD), span.text(_TASK)
            enclosing = by_task.get((thread, task.rpartition("|")[0])) if task else None
            by_task[thread, task] = span
            if enclosing and (span.start or 0) <= (enclosing.end or inf):
                span.parent, traces[span.trace] = enclosing.id, enclosing.trace
                if span.id not in parents and _is_model_chain(span):  # its LLM run was not saved
                    span.attributes["langsmith.span.kind"] = "llm"
        span.trace = traces.get(span.trace, span.trace)
    return assemble(spans, origin, report)


def _is_model_chain(span: Span) -> bool:
    kind, _ = langchain.unwrap(span.attributes.get("gen_ai.completion"))
    return span.text("langsmith.span.kind") == "chain" and kind == "ai"


def _unwrapped(value: Any, key: str) -> Any:
    """Return the value inside `{key: value}`, in which LangSmith wraps what is not an object."""
    value = parsed(value)
    return value[key] if isinstance(value, dict) and value.keys() == {key} else value


LANGSMITH = Container(_span_of, _HOLDERS).format("langsmith", "LangSmith runs", _events)
"""LangSmith's runs."""
