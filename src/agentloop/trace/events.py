"""The events of a run. Each is one line of a trace, and `docs/trace-lines.md` is made from them.

Released fields keep their names and meanings. New ones need a default.
"""

from functools import cache
from typing import Any, Literal, get_args

from msgspec import Struct, structs

from agentloop.trace.jsontext import Json

VERSION = 1
OUR_FORMAT = "agentloop"
"""The name of the trace format, as it appears in `Verdict.format`."""
NO_RECORDED_RESULT = "no_recorded_result"
"""The end reason of a fork whose model did something that only the user's code could answer."""

FOR_ANOTHER_RUN = "another_run"
"""The end reason of a run whose program was terminated because of another run."""

Producer = Literal["model", "tool", "loop", "user"]
Outcome = Literal["finished", "capped", "stopped", "failed", "interrupted", "unknown"]
RedactionLevel = Literal["personal", "all"]

Span = tuple[int, int]
"""The first and the last number of some consecutive messages."""


class _Event(Struct, tag_field="type", omit_defaults=True, kw_only=True):
    run: int = 0
    """The run's number in the file, from 0."""
    time: float | None = None
    """Seconds since the Unix epoch. Null if an imported log has no times."""
    line: int | None = None
    """Where it stood in the file that it was read from, counted from 1. Never written."""


class Parent(Struct, omit_defaults=True, kw_only=True):
    """The run that a fork was taken from, or that started a sub-agent."""

    trace: str | None = None
    """The source of a fork. A sub-agent has none, since its parent is in the same log."""
    run: int
    turn: int | None = None
    """The first turn that a fork asked anew, or the one whose call started the sub-agent."""


class RunStart(_Event, tag="run", kw_only=True):
    """Opens a run."""

    name: str | None = None
    """Its test, task or sample id, or else the conversation or user that its requests name."""
    origin: str | None = None
    """What recorded it: `loop`, `proxy`, `sdk`, or the format that it was imported from."""
    api: str | None = None
    """The API of its requests. If it is left out, that is `anthropic`."""
    host: str | None = None
    """The server that it was recorded against, as `HOST` for HTTPS on 443, or else `HOST:PORT`."""
    finish_tool: str | None = None
    """The tool whose call ends the run, where the harness declares one."""
    options: Json | None = None
    """How the recorder was set up: limits, the command, and which providers' variables were set."""
    parent: Parent | None = None
    depth: int = 0
    """How many unreturned calls of other runs led to this one."""
    samples_before: int = 0
    """How many runs in a row had just sent its first request, and left their replies unused."""
    after: str | None = None
    """`idle` or `guard`, if it goes on with a conversation whose last run ended for that reason."""
    redacted: RedactionLevel | None = None
    """The level of `--redact` that replaced its text with stand-ins."""

    @property
    def made_by_our_loop(self) -> bool:
        return self.origin == "loop"

    @property
    def recorded_live(self) -> bool:
        """Whether agentloop recorded the run, so that it has prices and tool start events."""
        return self.origin in ("loop", "proxy", "sdk")

    @property
    def has_exact_requests(self) -> bool:
        """Whether the run's requests are stored as they were sent, and not reconstructed."""
        return self.recorded_live or self.origin in (None, "har", "cassette")


class Setup(_Event, tag="setup", kw_only=True):
    """A change to the settings, which are all the fields of a request but `messages`."""

    changed: Json
    """New values of `model`, `system`, `tools` and so on."""
    removed: tuple[str, ...] = ()
    """The names of the fields that are no longer sent."""


class Message(_Event, tag="message", kw_only=True):
    """One message, written once however often it is sent."""

    index: int = 0
    """Its number in the run, from 0."""
    role: str
    """`user`, `assistant` or `system`."""
    producer: Producer
    """`tool` if it holds a result, and `loop` if the harness is known to have written it."""
    tool_choice: Json | None = None
    """That of the request for this reply. It is `auto` where tools were offered without one."""
    stop_reason: str | None = None
    """Null unless the model produced the message and the log says why it stopped."""
    content: list[Json]
    """Blocks in the Messages API's format. Unknown kinds are kept, and a string becomes text."""
    agent: str | None = None
    """Who gave a reply, where the log names the agents that share a run."""
    raw_arguments: dict[str, str] | None = None
    """By call id, the argument text that was not a JSON object."""
    usage: Json | None = None
    """Token counts, in the Messages API's format."""
    usd: float | None = None
    """The list price when it was recorded."""
    seconds: float | None = None
    """How long the model took."""
    reply: Json | None = None
    """The rest of the API's reply: `id`, `model`, its own word for the stop, and so on."""
    extra: Json | None = None
    """What else the message held as it was sent, beside `role` and `content`."""
    logged: Json | None = None
    """What else another program's log says of it. This is no part of a request."""


class BlockEdit(Struct, omit_defaults=True):
    """Keys of one block that a client sent back otherwise, without changing what it means."""

    block: int
    """The block's place in the message, from 0."""
    changed: Json | None = None
    removed: tuple[str, ...] = ()
    dropped: bool = False
    """Whether the whole block was left out."""


class Revision(_Event, tag="revision", kw_only=True):
    """From here on the client sends another form of message `index`."""

    index: int
    message: Json | None = None
    """`role`, `content` and whatever else was sent. Without it, the original is sent again."""
    edits: tuple[BlockEdit, ...] = ()
    """Key-level changes to the original message, stored instead of a second copy."""
    extra: Json | None = None
    """What is sent in place of the original's `extra`."""


class Request(_Event, tag="request", kw_only=True):
    """A request for a reply, written before it is sent. Each retry is a request of its own."""

    kept: int = 0
    """How many leading spans of the run's previous request come before `messages`."""
    messages: list[Span]
    """Spans `[first, last]` of message numbers, with both ends included."""
    held_messages: int = 0
    """How many leading messages the server held, so that the client did not send them."""
    held_settings: tuple[str, ...] = ()
    """The settings that the server held likewise."""
    api: str | None = None
    """Only where it is not the run's, as before a fork that went on with another API."""
    host: str | None = None
    """Only where it is not the run's."""
    betas: str | None = None
    """The header for beta features, such as `anthropic-beta`, if it differs from the last one."""
    cache_markers: Json | None = None
    """Each `cache_control` by its place, as in `system.-1` or `messages.-1.-1`. -1 is the last."""


class Failure(_Event, tag="failure", kw_only=True):
    """The latest request brought no reply."""

    status: int | None = None
    """The HTTP status: 200 where a stream broke, and left out where no response came."""
    error: str
    """The API's error type, or the name of the exception."""
    message: str = ""
    seconds: float | None = None
    wait: float | None = None
    """The pause before the next attempt, or the one that the server asked for."""
    usage: Json | None = None
    headers: dict[str, str] | None = None
    """Only the response's headers that are on an allow-list, such as `retry-after`."""
    body: Any = None
    """The error response, or the `error` event of a stream."""
    partial: Json | None = None
    """The reply as far as a broken stream delivered it."""


class ToolStart(_Event, tag="tool_start", kw_only=True):
    """A call is handed over to be run. A `tool_end` or its result closes it."""

    id: str
    name: str


class ToolEnd(_Event, tag="tool_end", kw_only=True):
    """A tool of the built-in loop returned, raised or was abandoned."""

    id: str
    seconds: float | None = None
    timed_out: bool = False
    traceback: str | None = None
    result: Json | None = None
    """The result block, only while its message has to wait for other calls."""


class Note(_Event, tag="note", kw_only=True):
    """Something to know that the model never saw: a warning, or a log entry of another kind."""

    text: str
    data: Any = None


class Intervention(_Event, tag="intervention", kw_only=True):
    """What the guard or a fork's note did to the next request. No `message` line holds its text."""

    action: Literal["note", "wrap_up", "stop"]
    text: str
    """What the model was told, in this request and every later one, or else the refusal."""
    message: int | None = None
    """The message that the text was added to: at the end of its last result, unless `beside`."""
    beside: bool = False
    """Whether the text follows the message's blocks, as a block of its own."""
    tool_choice: Json | None = None
    """What a wrap-up sent in place of the client's."""


class End(_Event, tag="end", kw_only=True):
    """Closes a run. One that was killed has none."""

    outcome: Outcome
    """`capped` is by a limit, `stopped` by the guard, and `interrupted` by a signal."""
    reason: str | None = None
    """A limit, such as `max_steps`; or `idle`, a stop reason, a signal, or a log's word."""
    detail: str | None = None
    """The same as a sentence."""
    work: Json | None = None
    """What there is to show: the last `text`, the last `results`, a finish tool's `payload`."""
    usd: float | None = None


Event = (
    RunStart
    | Setup
    | Message
    | Revision
    | Request
    | Failure
    | ToolStart
    | ToolEnd
    | Note
    | Intervention
    | End
)


@cache
def fields_with_text(struct: type[Struct]) -> tuple[str, ...]:
    """Return the fields that may hold free text, judging by type, so that new ones are masked."""
    return tuple(field.name for field in structs.fields(struct) if _holds_text(field.type))


def _holds_text(annotation: Any) -> bool:
    if arguments := get_args(annotation):
        return any(map(_holds_text, arguments))
    is_choice = isinstance(annotation, str)
    return not is_choice and annotation not in (int, float, bool, type(None), Ellipsis)
