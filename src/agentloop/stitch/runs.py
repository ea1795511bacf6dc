"""Which run each request belongs to. The proxy, the SDK wrapper and HTTP logs all ask here.

No request names its conversation, so evidence is weighed from the surest to the weakest. A request
continues a run if it names a reply that the server holds, retries a failed request, extends or
repeats the run's latest request, holds one of the run's replies in a rewritten history, or retells
the latest turn as text. Any other opens a run. An assignment is never revised.
"""

from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from agentloop.apis.base import Api, Memory
from agentloop.stitch.messages import StitchedRun
from agentloop.stitch.resent import Resent
from agentloop.stitch.sent import Digested, Mark, Sent
from agentloop.trace.blocks import calls_in, prose_in
from agentloop.trace.cache_markers import markers_in
from agentloop.trace.events import End, Event, Failure, Message, Parent, Request, RunStart
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.turns import garbled_its_call, was_paused

_FEW = 16
"""How many messages, or runs, are searched for weak evidence, so that the search stays cheap."""
_DISTINCTIVE = 20
"""Prose shorter than this, such as "Done.", is said in many conversations."""
_CLOCK_ERROR = 0.01
"""Seconds by which a log's rounding can make consecutive requests seem to overlap."""


class Envelope(NamedTuple):
    """What a request says outside its target and its body."""

    host: str | None = None
    headers: Mapping[str, object] = {}

    def header(self, name: str | None) -> str | None:
        """`name` is in lower case."""
        values = (value for key, value in self.headers.items() if key.lower() == name)
        return ",".join(value for value in values if isinstance(value, str)) or None


_NO_ENVELOPE = Envelope()


class Placement(NamedTuple):
    """A request that has been given its place."""

    run: int
    news: list[Event]
    """What to record before it: the run's start, new and rewritten messages, changed settings."""
    request: Request


class Stitcher:
    """Turns exchanges into events. Any number of requests may be under way at once."""

    def __init__(self, start: RunStart) -> None:
        self._start = start
        self._resent = Resent()
        self._memory: Memory = {}
        self._runs: list[StitchedRun] = []
        self._waiting: dict[Hashable, dict[StitchedRun, None]] = {}
        """The runs with no request under way, by the signs that their next one may show."""
        self._signs: dict[StitchedRun, set[Hashable]] = {}
        self._said_in: dict[Mark, StitchedRun] = {}
        self._threads: dict[str | None, StitchedRun] = {}
        self._compactions: StitchedRun | None = None
        """The run for compactions of unknown histories. They share one, so a step limit holds."""
        self._recent: deque[tuple[StitchedRun, str]] = deque(maxlen=_FEW)
        """The latest requests: the run of each, and the prose of its last message."""

    @property
    def runs(self) -> Sequence[StitchedRun]:
        return self._runs

    def decode(self, api: Api, target: str, body: Any) -> Json | None:
        """A request in the trace's spelling, with the items that it only refers to filled in.

        `body` is the bytes that were sent, or the JSON value that an SDK is about to send.
        """
        text = body if isinstance(body, bytes) else dumps(body)
        return self._resent.decode(api, target, text, self._memory)

    def number_for(self, api: Api, body: Json) -> int:
        """That of the run which a request would continue or open. It is not placed."""
        run = self._continued(api, body, self._resent.read(body["messages"]), None)
        return run.number if run else len(self._runs)

    def begin(
        self, api: Api, body: Json, time: float | None, envelope: Envelope = _NO_ENVELOPE
    ) -> Placement:
        """Place a request, which is in the trace's spelling."""
        messages = self._resent.read(body["messages"])
        run, sent = self._continued(api, body, messages, time), messages.sent
        start: list[Event] = []
        if run is None:
            caller = self._caller_of(sent)
            run = StitchedRun(len(self._runs), api, caller.depth + 1 if caller else 0)
            self._runs.append(run)
            if api.only_compacts(body):
                self._compactions = run
            parent = caller and Parent(run=caller.number, turn=caller.turns - 1)
            parent = self._start.parent or parent
            # A trace names only APIs that we speak, so that any run can be forked.
            name, run.host = None if api.is_read_only else api.name, envelope.host
            start = [replace(self._start, api=name, host=run.host, depth=run.depth, parent=parent)]
        for sign in self._signs.pop(run, ()):
            del self._waiting[sign][run]
            if not self._waiting[sign]:
                del self._waiting[sign]
        news, request = run.ask(body, messages)
        request.host = envelope.host if envelope.host != run.host else None
        request.cache_markers = markers_in(body) or None
        if (betas := envelope.header(api.provider.beta_header) or "") != run.betas:
            request.betas = run.betas = betas
        for event in (*start, *news, request):
            event.run, event.time = run.number, time
        self._recent.appendleft((run, prose_in(sent[-1].content) if sent else ""))
        return Placement(run.number, [*start, *news], request)

    def finish(
        self, placement: Placement, answer: Message | Failure, seconds: float | None
    ) -> None:
        """Give what a request brought its run, its number and its time."""
        run, began = self._runs[placement.run], placement.request.time
        answer.run = run.number
        if seconds is not None:
            answer.seconds = round(seconds, 3)
        answer.time = None if began is None else began + (seconds or 0)
        run.receive(answer)
        if name := run.thread_name:
            self._threads[name] = run
        if isinstance(answer, Message):
            run.api.remember(answer, run.settings, self._memory)
            self._said_in |= dict.fromkeys(run.offers[-1].marks, run)
        self._signs[run] = set(_signs_of(run))
        for sign in self._signs[run]:
            self._waiting.setdefault(sign, {})[run] = None

    def ends(self) -> list[End]:
        """How the runs ended if nothing follows, for those whose last exchange says."""
        return [end for run in self._runs if (end := run.end())]

    def _continued(
        self, api: Api, body: Json, messages: Digested, now: float | None
    ) -> StitchedRun | None:
        candidates = self._candidates(api, body, messages, now)
        return next((run for run in candidates if run.api is api), None)

    def _candidates(
        self, api: Api, body: Json, messages: Digested, now: float | None
    ) -> Iterator[StitchedRun]:
        """The runs that a request may continue, the likeliest first."""

        def free(run: StitchedRun) -> bool:
            # A log is read an exchange at a time, so its times say what was still under way.
            until = run.answer and run.answer.time
            return run in self._signs and not (now and until and until > now + _CLOCK_ERROR)

        thread = api.continued_from(body)
        if thread in self._threads:
            yield from filter(free, [self._threads[thread]])
            return
        sent, beginnings = messages
        whole, backwards = beginnings[-1], reversed(range(len(sent)))
        replies = list(islice((at for at in backwards if sent[at].role == "assistant"), _FEW))
        yield from filter(free, self._showing(("unfinished", whole)))
        if replies:
            before, reply = beginnings[replies[0]], sent[replies[0]]
            yield from self._showing((before, reply.mark))
            yield from self._showing((before, reply.calls_mark))
        # An opening that is asked again, examples and all, is another run. A history is not.
        for run in filter(free, self._showing(("asked", whole)) if replies or thread else ()):
            if (thread or run.has_moved_on) and run.has_setup_of(body, latest=True):
                yield run
        for place in replies:
            offering = self._offering(sent[place], sent)
            yield from (run for run in offering if not _is_example(run, sent[: place + 1]))
            if speaker := self._said_in.get(sent[place].mark):
                if free(speaker) and _still_holds(speaker, sent[place], sent):
                    yield speaker
                break
        for length in range(len(sent) - 1, max(len(sent) - _FEW, 0), -1):
            yield from filter(free, self._showing(("asked", beginnings[length])))
        if not replies:
            yield from filter(free, self._runs_quoted_in_prompt(body, sent))
        if self._compactions and api.only_compacts(body):
            yield from filter(free, [self._compactions])

    def _caller_of(self, sent: list[Sent]) -> StitchedRun | None:
        """A run whose prompt is an argument of a call under way was started by that call."""
        prompt = "\n".join(prose_in(each.content) for each in sent)
        for run, _ in self._recent:
            calls = calls_in(run.answer) if isinstance(run.answer, Message) else []
            briefs = (
                value
                for call in calls
                if type(call.arguments) is dict
                for value in call.arguments.values()
            )
            if any(
                type(brief) is str and len(brief) >= _DISTINCTIVE and brief in prompt
                for brief in briefs
            ):
                return run
        return None

    def _showing(self, sign: Hashable) -> Iterator[StitchedRun]:
        return reversed(self._waiting.get(sign, {}))

    def _offering(self, reply: Sent, sent: list[Sent]) -> list[StitchedRun]:
        """The runs that have just given this reply, though what came before it has changed."""
        shared = {run: _shared(run, sent) for run in islice(self._showing(reply.mark), _FEW)}
        telling = (
            reply.mark[0] in ("call", "summary") or len(prose_in(reply.content)) >= _DISTINCTIVE
        )
        runs = [run for run in shared if shared[run] or telling]
        return sorted(runs, key=shared.__getitem__, reverse=True)

    def _runs_quoted_in_prompt(self, body: Json, sent: list[Sent]) -> Iterator[StitchedRun]:
        """The runs whose history this request retells as text: flattened, or summarised."""
        text = "\n".join(prose_in(each.content) for each in sent)
        for run, asked in self._recent:
            if isinstance(reply := run.answer, Message) and run.has_setup_of(body):
                said = prose_in(reply.content).strip()
                quoted = len(said) >= _DISTINCTIVE and said in text
                grown = bool(asked) and text.startswith(asked.rstrip("\n") + "\n") and text != asked
                if (quoted and (grown or len(run.view) > 1)) or (grown and calls_in(reply)):
                    yield run


def _signs_of(run: StitchedRun) -> Iterator[Hashable]:
    asked = run.digest
    yield "asked", asked
    for offer in run.offers:
        yield from offer.marks
    if isinstance(run.answer, Message):
        latest = run.offers[-1]
        yield from ((asked, mark) for mark in (*latest.marks, latest.calls_mark) if mark)
    if (
        not isinstance(run.answer, Message)
        or was_paused(run.answer)
        or garbled_its_call(run.answer)
    ):
        yield "unfinished", asked


def _shared(run: StitchedRun, sent: list[Sent]) -> int:
    """How many messages, replies aside, a request has in common with a run's latest."""
    theirs = {slot.digest for slot in run.view if slot.role != "assistant"}
    return len(theirs.intersection([each.digest for each in sent]))


def _is_example(run: StitchedRun, up_to_reply: list[Sent]) -> bool:
    """Whether a reply is part of the run's opening, though the model may have said the same."""
    if run.has_moved_on:
        return False
    opening = run.view[: len(up_to_reply)]
    return [slot.digest for slot in opening] == [each.digest for each in up_to_reply]


def _still_holds(run: StitchedRun, reply: Sent, sent: list[Sent]) -> bool:
    """Whether a request trims a run's latest, rather than going on with a branch that it left."""
    is_held = run.has_moved_on and any(slot.mark == reply.mark for slot in run.view)
    return is_held and _shared(run, sent) > 0
