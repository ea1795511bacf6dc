import asyncio
import contextvars
import datetime
import functools
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import pytest
from loopback import KEY, calls
from pydantic import BaseModel
from recorded import lines_in

from agentloop.agent.calculator import calculator
from agentloop.agent.run import run
from agentloop.agent.tools import Tool, load_tools
from agentloop.errors import AgentloopError


class Guest(BaseModel):
    name: str


def book(guest: Guest, day: datetime.date, room: Literal["single", "double"] = "single") -> dict:
    """Book a room.

    Args:
        day: The first night.
    """
    return {"name": guest.name, "until": day + datetime.timedelta(1), "room": room}


@pytest.fixture
def answer(play):
    """The result block that one call of a function gets, and the trace."""

    def answer(function, arguments=None, *, name=None, stop_reason=None, **options):
        step = calls((name or function.__name__, arguments or {}), stop_reason=stop_reason)
        result, requests = play(step, "Done.", tools=[function], **options)
        assert result.outcome == "finished"
        return requests[1]["messages"][-1]["content"][0], result.path

    return answer


@pytest.fixture
def hang():
    over = threading.Event()

    def hang() -> None:
        over.wait()

    yield hang
    over.set()


def test_a_definition_comes_from_the_signature_and_the_docstring():
    definition = Tool.of(book).definition
    schema = definition["input_schema"]
    assert (definition["description"], schema["required"]) == ("Book a room.", ["guest", "day"])
    assert schema["properties"]["day"]["description"] == "The first night."
    assert schema["properties"]["room"]["enum"] == ["single", "double"]


def test_a_cached_function_is_a_tool_too(answer):
    @functools.cache
    def double(number: int) -> int:
        return 2 * number

    assert answer(double, {"number": 4})[0]["content"] == "8"


def test_arguments_arrive_typed_and_the_result_leaves_as_json(answer):
    result, _ = answer(book, {"guest": {"name": "Zoë"}, "day": "2027-01-31"})
    assert result["content"] == '{"name":"Zoë","until":"2027-02-01","room":"single"}'


@pytest.mark.parametrize(
    ("arguments", "options", "says"),
    [
        ({}, {"name": "reserve"}, "The tools are: book"),
        ('{"day": tomorrow}', {}, "not a JSON object"),
        ('{"day": "2027-', {"stop_reason": "max_tokens"}, "token limit"),
        ({"guest": {"name": "A"}}, {}, "'day' is a required"),
        ({"guest": {"name": "A"}, "day": "2027-01-31", "room": "suite"}, {}, "'single', 'double'"),
    ],
)
def test_an_invalid_call_is_explained_and_never_run(answer, arguments, options, says):
    result, path = answer(book, arguments, **options)
    assert result["is_error"]
    assert says in result["content"]
    assert not lines_in(path, "tool_start")


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (ValueError("no such room"), "ValueError: no such room"),
        (KeyError(), "KeyError"),
        (SystemExit(3), "SystemExit: 3"),
        (TimeoutError("of the tool's own"), "TimeoutError: of the tool's own"),
        (OSError("name \udcff"), "OSError: name \\udcff"),
        (
            RuntimeError('Traceback (most recent call last):\n  File "x.py"\n    f()\nOops: 1'),
            "RuntimeError: Oops: 1",
        ),
    ],
)
def test_the_model_gets_the_type_and_message_and_the_trace_the_traceback(answer, error, told):
    def fail() -> None:
        raise error

    result, path = answer(fail)
    assert (result["content"], result["is_error"]) == (told, True)
    assert lines_in(path, "tool_end")[0]["traceback"].splitlines()[1].endswith("in fail")


def test_the_key_reaches_neither_the_model_through_an_error_nor_the_trace(play):
    def leak(by_raising: bool) -> str:
        if by_raising:
            raise PermissionError(f"refused {KEY}")
        return KEY

    step = calls(("leak", {"by_raising": True}), ("leak", {"by_raising": False}))
    result, requests = play(step, f"It is {KEY}", prompt=f"Use {KEY}", tools=[leak])
    assert KEY not in requests[1]["messages"][-1]["content"][0]["content"]
    assert KEY not in f"{result.path} {result.path.read_text()}"


def test_a_slow_tool_is_abandoned_and_the_run_goes_on(answer, hang):
    result, path = answer(hang, tool_timeout=0.05)
    assert "may still take effect" in result["content"]
    assert lines_in(path, "tool_end")[0]["timed_out"]


def test_the_deadline_holds_against_a_hung_tool_and_keeps_the_results_before_it(play, hang):
    step = calls(("calculator", {"operation": "add", "a": 1, "b": 2}), ("hang", {}))
    result, _ = play(step, tools=[calculator, hang], deadline=3)
    assert (result.outcome, result.verdict.rule) == ("capped", "hung-tool")
    assert lines_in(result.path, "tool_end")[0]["result"]["content"] == "3"


def test_calls_share_a_thread_an_event_loop_and_the_callers_context(play):
    tenant, loops, kept = contextvars.ContextVar("tenant"), set(), {}
    tenant.set("acme")

    async def query() -> str:
        loops.add(asyncio.get_running_loop())
        database = kept.setdefault("database", sqlite3.connect(":memory:"))
        return database.execute("select ?", [tenant.get()]).fetchone()[0]

    result, _ = play(calls(("query", {})), tools=[query], max_steps=2)
    assert (result.messages[-1]["content"][0]["content"], len(loops)) == ("acme", 1)


def test_run_works_from_threads_and_inside_an_event_loop():
    async def inside(number):
        return run(f"{number} plus 1", model="scripted")

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda number: asyncio.run(inside(number)), range(4)))
    assert [result.text for result in results] == [f"The answer is {n + 1}." for n in range(4)]


def positional(a: int, /) -> None: ...
async def yielding():
    yield "a line"


def opaque(lock: threading.Thread) -> None: ...


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"tools": [positional]}, "must take a keyword"),
        ({"tools": [opaque]}, "opaque cannot be a tool"),
        ({"tools": [yielding]}, "must return its result"),
        ({"tools": [lambda: 1]}, "cannot name a tool"),
        ({"tools": [book, book]}, "must be unique"),
        ({"finish_tool": "all done"}, "cannot name a tool"),
        ({"tool_choice": "any"}, "auto, first or always"),
        ({"deadline": float("nan")}, "deadline must be more than 0"),
    ],
)
def test_what_cannot_work_is_refused_before_it_starts(options, says):
    with pytest.raises(AgentloopError, match=says):
        run("Go.", model="scripted", **options)


@pytest.mark.parametrize(
    ("name", "mark", "found"),
    [("calendar.py", "", ["one", "two"]), ("my_tools", "@tool", ["two"])],
)
def test_a_module_gives_its_marked_functions_or_else_its_public_ones(
    monkeypatch, name, mark, found
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path(name).with_suffix(".py").write_text(
        "from os.path import join\nfrom agentloop.agent.tools import tool\n"
        "from functools import cache\n"
        f"@cache\ndef one(): ...\n{mark}\ndef two(): ...\ndef _three(): ..."
    )
    assert [function.__name__ for function in load_tools(name)] == found


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("\n1 / 0", r"ZeroDivisionError.*tools.py, line 2"),
        ("def (", "SyntaxError"),
        ("", "no tools"),
    ],
)
def test_a_broken_tools_file_is_explained(monkeypatch, source, says):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("tools.py").write_text(source)
    with pytest.raises(AgentloopError, match=says):
        load_tools("tools.py")
