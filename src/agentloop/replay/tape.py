"""Tapes: the recorded exchanges that one replayed run is served, and matching requests to them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from agentloop.apis.base import Api
from agentloop.apis.registry import api_named
from agentloop.replay.comparable import (
    call_ids,
    comparable,
    latest_input,
    with_ids,
    without_ids,
    without_replies,
)
from agentloop.replay.comparison import Comparison, Difference, is_same_but_for_secrets
from agentloop.replay.fork_requests import as_fork_sent, undo_fork_change, with_loop_settings
from agentloop.trace.blocks import as_sent, calls_in
from agentloop.trace.events import Failure, Message, Request
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.turns import is_reply


@dataclass(eq=False)
class RecordedExchange:
    run: RunIndex
    turn: int
    place: int
    """The place of the request in the run's events."""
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
    def input_digest(self) -> int:
        return _input_digest(self.request())

    def has_same_request(self, other: "RecordedExchange", comparison: Comparison) -> bool:
        """Return whether the two requests are the same, apart from the model's replies in them."""
        mine, theirs = (without_replies(self.api, each.request()) for each in (self, other))
        return not any(comparison.differences(mine, theirs))

    def has_same_input(self, other: "RecordedExchange", comparison: Comparison) -> bool:
        """Return whether the two requests end with the same tool results, or the same prompt."""
        mine, theirs = (latest_input(each.request()) for each in (self, other))
        return not any(comparison.differences(mine, theirs))

    def has_same_calls(self, other: "RecordedExchange") -> bool:
        """Return whether the two replies call the same tools with the same arguments."""
        mine, theirs = (
            each.reply
            and [{"name": call.name, "input": call.arguments} for call in calls_in(each.reply)]
            for each in (self, other)
        )
        return is_same_but_for_secrets(mine, theirs)


def exchanges_in(run: RunIndex) -> Iterator[RecordedExchange]:
    waiting = None
    for place, event in enumerate(run):
        if isinstance(event, Request):
            waiting = RecordedExchange(run, run.turn_at(place) + 1, place)
        elif waiting and (is_reply(event) or isinstance(event, Failure)):
            waiting.answer = event
            yield waiting
            waiting = None
    if waiting:
        yield waiting


class Tape:
    """Some exchanges of one run, to be played in order. There is at least one.

    Runs that open alike cannot be told apart until their results differ, so by then a live run may
    have had another's replies. Their tapes then trade what they have left.
    """

    def __init__(self, run: RunIndex, exchanges: Iterable[RecordedExchange]) -> None:
        self.run = run
        """The run whose last exchanges this tape holds. A trade changes it."""
        self.api = api_named(run.start.api)
        self.left = deque(exchanges)
        self.played: list[RecordedExchange] = []
        self._client_ids = {given for _, given in run.renamed_calls()}
        self._replies_played = 0
        self._has_traded = False

    @property
    def current(self) -> RecordedExchange:
        """The next exchange, or the last when none is left."""
        return self.left[0] if self.left else self.played[-1]

    @cached_property
    def request(self) -> Json:
        return self.current.request()

    @property
    def recorded_wait(self) -> float:
        """The recorded seconds between the previous request and the next one."""
        run, place = self.current.run, self.current.place
        earlier = max((each for each in run.request_places if each < place), default=place)
        return (run[place].time or 0) - (run[earlier].time or run[place].time or 0)

    def advance(self) -> RecordedExchange:
        self.played.append(self.left.popleft())
        self._replies_played += self.played[-1].reply is not None
        if self.left:
            vars(self).pop("request", None)
        return self.played[-1]

    def matches(self, request: Json, comparison: Comparison) -> bool:
        """Return whether a comparable request is the next recorded one."""
        return comparison.is_same(self.request, self._as_if_recorded(request))

    def matches_input(self, request: Json, comparison: Comparison) -> bool:
        """Return whether a comparable request ends with the next one's results or prompt."""
        return not any(comparison.differences(latest_input(self.request), latest_input(request)))

    def differences(self, request: Json, comparison: Comparison) -> list[Difference]:
        """List how a request differs from the next one, in the API's wire format if possible."""
        pair = self.request, self._as_if_recorded(request)
        if not (found := list(comparison.differences(*pair))):
            return []
        recorded, sent = (self.api.encode_request(self.api.path, each)[1] for each in pair)
        return list(comparison.differences(recorded, sent)) or found

    def distance(self, request: Json, comparison: Comparison) -> tuple[int, int, bool]:
        """Return a sort key that is lowest for the tape that a comparable request best fits."""
        request = self._as_if_recorded(request)
        history = self.api.continued_from(request)
        pairs = zip(self.request["messages"], request["messages"], strict=False)
        shared = sum(not any(comparison.differences(*pair)) for pair in pairs)
        shared += bool(history) and history == self.api.continued_from(self.request)
        return -shared, len(list(comparison.differences(self.request, request))), not self.left

    def trade(
        self,
        others: Iterable["Tape"],
        request: Json,
        fits: Callable[["Tape"], bool],
        comparison: Comparison,
    ) -> bool:
        """Swap remaining exchanges with a tape that began the same, if the request then `fits`."""
        replies, digest = _with_replies(self.played), _input_digest(request)
        cuts = {
            other: cut
            for other in others
            if other.left
            and other is not self
            and other.api is self.api
            and (cut := other._cut_after(len(replies))) is not None
        }
        for other in sorted(cuts, key=lambda each: each.left[cuts[each]].input_digest != digest):
            ahead = list(other.left)[: cuts[other]]
            if all(
                mine.has_same_calls(theirs) and mine.has_same_request(theirs, comparison)
                for mine, theirs in zip(replies, _with_replies(other.played + ahead), strict=True)
            ):
                self._swap_ends(other, cuts[other])
                if fits(self):
                    return True
                self._swap_ends(other, cuts[other])
        return False

    def _cut_after(self, replies: int) -> int | None:
        """Return how many more exchanges bring this tape to `replies` replies, if any follow."""
        wanted = replies - self._replies_played
        for cut, exchange in enumerate(self.left if replies and wanted >= 0 else ()):
            if not wanted:
                return cut
            wanted -= isinstance(exchange.answer, Message)
        return None

    def _swap_ends(self, other: "Tape", cut: int) -> None:
        theirs = list(other.left)
        self.left, other.left = deque(theirs[cut:]), deque([*theirs[:cut], *self.left])
        self.run, other.run = other.run, self.run
        self._client_ids = other._client_ids = self._client_ids | other._client_ids
        for tape in (self, other):
            tape._has_traded = True
            vars(tape).pop("request", None)

    def _as_if_recorded(self, request: Json) -> Json:
        if self._client_ids:  # the client makes up these calls' ids anew in each run
            recorded, sent = (call_ids(each["messages"]) for each in (self.request, request))
            pairs = zip(recorded, sent, strict=False)
            request = with_ids(request, {new: old for old, new in pairs if old in self._client_ids})
        if self._has_traded:
            request = self._with_own_replies(request)
        parent = self.run.start.parent
        return self._as_if_forked(request, parent.turn or 0) if parent and parent.trace else request

    def _as_if_forked(self, request: Json, turn: int) -> Json:
        api, run = self.api, self.current.run
        if run.start.made_by_our_loop:
            first = next((each for each in self.left if each.turn >= turn), self.current)
            changed = self.request if first is self.current else first.request()
            request = with_loop_settings(api, request, changed)
            request = undo_fork_change(request, self.request, changed)
        # A conversation stays named in the fork's request, and a thread does not.
        names = [api.held_as(request, each.reply) for each in self.played if each.reply]
        name = api.continued_from(request)
        is_held = name in names if name else api.continued_from(run.settings_at(self.current.place))
        return as_fork_sent(api, request, self.request, is_held=bool(is_held))

    def _with_own_replies(self, request: Json) -> Json:
        """Replace the replies that were served from other runs with the current run's own."""
        own, recorded = self.current.run, self.request
        borrowed = [each for each in _with_replies(self.played) if each.run is not own]
        ids: dict[str, str] = {}
        for each in borrowed:
            served, its_own = each.answer, own[own.turn_places[each.turn]]
            assert isinstance(served, Message)
            assert isinstance(its_own, Message)
            calls = zip(calls_in(served), calls_in(its_own), strict=False)
            ids |= {given.id: call.id for given, call in calls}
            name = self.api.continued_from(request)
            if name and name == self.api.held_as(request, served):
                request = request | {
                    key: recorded[key] for key in _settings_naming(name, request, recorded)
                }
        # A reply counts only in the form in which its own run sent it back.
        lenders = {each.run: each for each in borrowed}.values()
        forms = [form for each in lenders for form in _resent_replies(each, self.current.turn)]
        messages = with_ids(request, ids)["messages"]
        for place, (old, new) in enumerate(zip(recorded["messages"], messages, strict=False)):
            has_same_ids = list(call_ids([old])) == list(call_ids([new]))
            is_form = (is_same_but_for_secrets(form, without_ids(new)) for form in forms)
            if old["role"] == "assistant" and has_same_ids and any(is_form):
                messages[place] = old
        return {**request, "messages": messages}


def tapes_of(runs: Iterable[RunIndex]) -> list[Tape]:
    """Return a tape for each run that made a request."""
    return [Tape(run, exchanges_in(run)) for run in runs if run.request_places]


def _with_replies(exchanges: list[RecordedExchange]) -> list[RecordedExchange]:
    return [each for each in exchanges if each.reply]


def _input_digest(request: Json) -> int:
    return hash(dumps(latest_input(request), sort_keys=True))


def _settings_naming(history: str, request: Json, recorded: Json) -> list[str]:
    """Return the settings that both requests have, and in which `request` names the history."""
    shared = request.keys() & recorded.keys() - {"messages"}
    return [key for key in shared if dumps(history) in dumps(request[key])]


def _resent_replies(exchange: RecordedExchange, turn: int) -> list[Json]:
    """Return its run's replies, without ids, as they were resent for this turn or the last."""
    run = exchange.run
    last = run.request_places[-1]
    place = run.turn_places[turn] if turn < len(run.turn_places) else last
    messages = run.context(place).as_asked().seen()["messages"]
    if exchange.reply and exchange.place == last:
        messages.append(as_sent(exchange.reply))
    messages = comparable(exchange.api, {"messages": messages})["messages"]
    return [without_ids(each) for each in messages if each["role"] == "assistant"]
