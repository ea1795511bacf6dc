"""Tapes: the recorded exchanges that a live run is served, and comparing its requests with them."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from agentloop.apis.base import Api
from agentloop.apis.registry import api_named
from agentloop.apis.wire import LAYOUT, without_wire
from agentloop.replay.comparison import Comparison, Difference, is_same_but_for_secrets
from agentloop.replay.edits import as_fork_sent, as_loop_fork_sent, edited
from agentloop.trace.blocks import answered_id, as_blocks, as_sent, calls_in, is_call, is_thinking
from agentloop.trace.canonical import canonical
from agentloop.trace.events import Failure, Message, Request
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.turns import is_reply


def comparable(api: Api, request: Json) -> Json:
    """Return the request in canonical form, without its incidental settings and its layout.

    A replayed stream comes in other chunks than the recorded one, so layout cannot count.
    """
    settings = {key: request[key] for key in request if key not in api.incidental_settings}

    def plain(block: Json) -> Json:
        # Node's SDK sends back only the last piece of a chat stream's reasoning.
        is_loose = is_thinking(block) and not api.signs_history and "signature" not in block
        return without_wire({**block, "thinking": ""} if is_loose else block, LAYOUT)

    messages = edited(request["messages"], lambda blocks: list(map(plain, blocks)))
    return canonical({**settings, "messages": [without_wire(each, LAYOUT) for each in messages]})


def latest_input(request: Json) -> list[Json]:
    """Return the tool results or the prompt after the model's last reply, without call ids."""
    latest = takewhile(lambda each: each["role"] != "assistant", reversed(request["messages"]))
    return list(map(_without_ids, latest))


@dataclass(eq=False)
class Exchange:
    """A recorded request, and its answer."""

    run: RunIndex
    turn: int
    place: int
    """The place of the request in the run's events."""
    wait: float
    """The seconds since the run's previous request."""
    answer: Message | Failure | None = None
    """None if the trace ended before the response came."""

    @property
    def api(self) -> Api:
        return api_named(self.run.start.api)

    @property
    def reply(self) -> Message | None:
        return self.answer if isinstance(self.answer, Message) else None

    def request(self) -> Json:
        """Build the comparable request. It is not cached, since a long run's are large."""
        return comparable(self.api, self.run.context(self.place).as_asked().sent())

    @cached_property
    def input(self) -> list[Json]:
        return latest_input(self.request())

    def client_part(self) -> Json:
        """Return the request without what the server chose: its replies and its ids."""
        api, request = self.api, self.request()
        own = [_without_ids(each) for each in request["messages"] if each["role"] != "assistant"]
        settings = api.without_held_history(request) if api.continued_from(request) else request
        return {**settings, "messages": own}

    def has_same_calls(self, other: "Exchange") -> bool:
        """Return whether the two replies call the same tools with the same arguments."""
        mine, theirs = (
            each.reply
            and [{"name": call.name, "input": call.arguments} for call in calls_in(each.reply)]
            for each in (self, other)
        )
        return is_same_but_for_secrets(mine, theirs)


def exchanges_in(run: RunIndex) -> list[Exchange]:
    """Return the run's requests with their answers. Only the last one can lack its answer."""
    exchanges: list[Exchange] = []
    previous = None
    for place, event in enumerate(run):
        is_waiting = bool(exchanges) and exchanges[-1].answer is None
        if isinstance(event, Request):
            if is_waiting:
                exchanges.pop()
            wait = event.time - previous if event.time and previous else 0
            exchanges.append(Exchange(run, run.turn_at(place) + 1, place, wait))
            previous = event.time
        elif is_waiting and (is_reply(event) or isinstance(event, Failure)):
            exchanges[-1].answer = event
    return exchanges


class Tape:
    """One or more exchanges that are played in order. Its methods take comparable requests."""

    def __init__(self, exchanges: Iterable[Exchange], comparison: Comparison) -> None:
        self.left = deque(exchanges)
        self.played: list[Exchange] = []
        self.replies: list[Exchange] = []
        """The played exchanges that had a reply, and not a failure."""
        self.run, self.api = self.left[0].run, self.left[0].api
        """The run whose last exchanges this tape holds, and its API."""
        self._comparison = comparison
        self._client_ids = {given for _, given in self.run.renamed_calls()}

    @property
    def current(self) -> Exchange:
        """The next exchange, or the last when none is left."""
        return self.left[0] if self.left else self.played[-1]

    @cached_property
    def request(self) -> Json:
        """The request of the current exchange."""
        return self.current.request()

    def advance(self) -> Exchange:
        """Return the next exchange, and mark it as played."""
        self.played.append(exchange := self.left.popleft())
        if exchange.reply:
            self.replies.append(exchange)
        vars(self).pop("request", None)
        return exchange

    def swap_ends(self, other: "Tape", kept: int) -> None:
        """Swap the exchanges that the two tapes have left, apart from the other's next `kept`."""
        theirs = list(other.left)
        self.left, other.left = deque(theirs[kept:]), deque([*theirs[:kept], *self.left])
        self.run, other.run = other.run, self.run
        self._client_ids = other._client_ids = self._client_ids | other._client_ids
        for tape in (self, other):
            vars(tape).pop("request", None)

    def matches(self, request: Json) -> bool:
        """Return whether the request is the next recorded one."""
        is_same = self._comparison.is_same
        return bool(self.left) and is_same(self.request, self._as_recorded(request))

    def matches_input(self, request: Json) -> bool:
        """Return whether the request ends with the next one's tool results or prompt."""
        is_same = self._comparison.is_same
        return bool(self.left) and is_same(self.current.input, latest_input(request))

    def differences(self, request: Json) -> list[Difference]:
        """List how the request differs from the current one, in the API's format if possible."""
        pair = self.request, self._as_recorded(request)
        if not (found := list(self._comparison.differences(*pair))):
            return []
        recorded, sent = (self.api.encode_request(self.api.path, each)[1] for each in pair)
        return list(self._comparison.differences(recorded, sent)) or found

    def _as_recorded(self, request: Json) -> Json:
        """Undo the differences from the current request that are no fault of the program's."""
        api, recorded, run = self.api, self.request, self.current.run
        if self._client_ids:  # some clients make up call ids anew in each run
            pairs = zip(
                _call_ids(recorded["messages"]), _call_ids(request["messages"]), strict=False
            )
            request = _with_ids(
                request, {new: old for old, new in pairs if old in self._client_ids}
            )
        if borrowed := [each for each in self.replies if each.run is not run]:
            request = self._with_own_replies(request, borrowed)
        if not (run.start.parent and run.start.parent.trace):
            return request
        if run.start.made_by_our_loop:
            live = (each for each in self.left if each.turn >= (run.start.parent.turn or 0))
            request = as_loop_fork_sent(api, request, recorded, next(live, self.current).request())
        # A conversation stays named in the fork's request, and a thread does not.
        names = [api.held_as(request, each.reply) for each in self.replies if each.reply]
        name = api.continued_from(request)
        is_held = name in names if name else api.continued_from(run.settings_at(self.current.place))
        return as_fork_sent(api, request, recorded, is_held=bool(is_held))

    def _with_own_replies(self, request: Json, borrowed: list[Exchange]) -> Json:
        """Replace the replies that were served from other runs with the current run's own."""
        recorded, run, ids = self.request, self.current.run, dict[str, str]()
        for each in borrowed:
            served_calls, own_calls = (one.turn(each.turn).calls for one in (each.run, run))
            ids |= {call.id: own.id for call, own in zip(served_calls, own_calls, strict=False)}
        messages = _with_ids(request, ids)["messages"]
        # A reply counts only in the form in which its own run sent it back.
        latest = {each.run: each for each in borrowed}.values()
        forms = [form for each in latest for form in _resent_replies(each, self.current.turn)]
        for place, (old, new) in enumerate(zip(recorded["messages"], messages, strict=False)):
            is_served = (is_same_but_for_secrets(form, _without_ids(new)) for form in forms)
            if (
                old["role"] == "assistant"
                and _call_ids([old]) == _call_ids([new])
                and any(is_served)
            ):
                messages[place] = old
        name, served = self.api.continued_from(request), self.replies[-1].reply
        if name and served and name == self.api.held_as(request, served):
            naming = (key for key in request if dumps(name) in dumps(request[key]))
            request = request | {key: recorded[key] for key in naming if key in recorded}
        return {**request, "messages": messages}


def _resent_replies(exchange: Exchange, turn: int) -> list[Json]:
    """Return the replies of the exchange's run, as they were resent for this turn or the last."""
    run = exchange.run
    last = run.request_places[-1]
    place = run.turn_places[turn] if turn < len(run.turn_places) else last
    messages = run.context(place).as_asked().seen()["messages"]
    if exchange.reply and exchange.place == last:
        messages.append(as_sent(exchange.reply))
    messages = comparable(exchange.api, {"messages": messages})["messages"]
    return [_without_ids(each) for each in messages if each["role"] == "assistant"]


def _id_field(block: Json) -> str | None:
    """Return the name of the field that holds a call id, if the block is a call or a result."""
    return "id" if is_call(block) else "tool_use_id" if answered_id(block) else None


def _call_ids(messages: list[Json]) -> list[str]:
    blocks = (block for each in messages for block in as_blocks(each["content"]))
    return [str(call.get("id")) for call in filter(is_call, blocks)]


def _with_ids(request: Json, ids: dict[str, str]) -> Json:
    """Return the request with its call ids replaced, as `ids` maps them."""

    def renamed(block: Json) -> Json:
        key = _id_field(block)
        return {**block, key: ids[old]} if key and (old := str(block.get(key))) in ids else block

    messages = edited(request["messages"], lambda blocks: list(map(renamed, blocks)))
    return {**request, "messages": messages}


def _without_ids(message: Json) -> Json:
    blocks = as_blocks(message["content"])
    content = [{**each, key: None} if (key := _id_field(each)) else each for each in blocks]
    return {**message, "content": content}
