"""Forking the user's own program: its requests are answered from the trace first, then live."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from agentloop.apis.base import Api
from agentloop.capture.hooks import Decision, Hook, PendingRequest, Send, Serve, Stop
from agentloop.capture.program import Job, Recording, record_program
from agentloop.capture.recorder import Recorder
from agentloop.capture.steering import note_once
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.replay.comparable import comparable
from agentloop.replay.edits import (
    Replacement,
    edited,
    stale_thinking,
    with_results,
    without_thinking,
)
from agentloop.replay.fork import ForkPoint
from agentloop.replay.live_secrets import LiveSecrets, actions_in, refusal
from agentloop.replay.matching import LENIENT, MatchedRun, Matcher
from agentloop.replay.recorded import hosts_of
from agentloop.replay.server_check import refusal_to_send
from agentloop.replay.tape import RecordedExchange
from agentloop.trace.blocks import as_sent, is_thinking
from agentloop.trace.events import End, Message
from agentloop.trace.jsontext import Json

Edit = Callable[[Api, Json], Json]


@dataclass
class _Candidate:
    """A live run that may be the forked one."""

    first: PendingRequest
    """The first of its requests that was sent, or the latest if none was."""
    asked: Json
    """Its latest request as the program made it."""
    edited: Json


class ProgramFork:
    """Runs the program, once, with a hook that serves the kept replies.

    The program has been fixed, so the requests of the forked run may differ in any way: they get
    the kept replies in order. The other runs are served only while their requests are the same.
    `edit` returns a changed copy of each live request of the forked run.
    """

    def __init__(
        self, point: ForkPoint, warn: Callable[[str], None], edit: Edit | None = None
    ) -> None:
        self.doubt: str | None = None
        """Set by running: why the verdict may belong to another run than the forked one."""
        self.differs = False
        """Set by running: whether the program differed from the recording in a kept turn."""
        self._point, self._warn, self._edit = point, warn, edit
        self._matcher = Matcher(point)
        self._matches: dict[int, MatchedRun] = {}
        """The match of each run, by its number in the new trace."""
        self._candidates: dict[MatchedRun, _Candidate] = {}
        self._secrets = defaultdict[MatchedRun, LiveSecrets](partial(LiveSecrets, point.secrets))
        self._hosts = hosts_of(point.run)
        self._warned = False
        self._refusal: str | None = None
        self._stale: set[str] = set()
        self._threads: dict[str | None, Json] = {}
        """The histories that a server would have stored for the served replies, by name."""
        self._sent_in_full: dict[str | None, PendingRequest] = {}

    def carry_out(
        self, job: Job, recorder: Recorder, *last_hooks: Hook
    ) -> tuple[Recording, Verdict | None]:
        """Run the program, and return how it ended and the forked run's verdict, if it went live.

        If several runs may be the forked one, the verdict is that of the one that did worst.
        """
        hooks: list[Hook] = [
            self._before_request,
            partial(self._refuse_other_server, job),
            self._add_note,
            *last_hooks,
        ]
        recording = record_program(job, recorder, self._point.parent, hooks)
        if self._refusal:
            raise AgentloopError(self._refusal)
        verdicts = recorder.verdicts()
        judged = {
            match: verdicts[each.first.placement.run]
            for match, each in self._candidates.items()
            if match.may_be_forked and each.first.was_sent and each.first.placement
        }
        if not judged:
            return recording, None
        worst = max(
            judged, key=lambda each: (_severity(judged[each]), self._matcher.is_forked(each))
        )
        if len(set(map(_severity, judged.values()))) > 1:
            self.doubt = f"{len(judged)} runs opened like it, and they ended in different ways."
        else:
            self.doubt = self._matcher.doubt(worst)
        return recording, judged[worst]

    def _before_request(self, pending: PendingRequest) -> Decision:
        api, body = pending.api, pending.body
        asked = comparable(api, body)
        match, request = self._match_of(pending, asked), self._with_full_history(pending)
        if match.may_be_forked:
            messages = with_results(request["messages"], self._replacements_for(match))
            request = {**request, "messages": messages}
        was_live, secrets = match.is_live, self._secrets[match]
        exchange = self._matcher.next_reply(match, asked)
        if match.tape and not was_live:
            secrets.learn(match.tape.request, asked)
        reply = secrets.restored(exchange and exchange.reply)
        # With the recording's placeholders, a repeated call is seen to be one.
        pending.recorder.masker.adopt(secrets.values)
        if exchange and reply:
            actions = actions_in(reply, body, goes_on=False)
            if match.may_be_forked or (match.tape and len(match.tape.left) > 1):
                # A live model may follow, and copy a placeholder from the text into a call.
                actions += (block for block in reply.content if not is_thinking(block))
            if why := refusal(actions, f"the reply of turn {exchange.turn} was not served: it"):
                return self._stop(why)
            self._track_served_reply(match, exchange, reply, body, asked, request)
            return Serve(reply)
        messages = edited(request["messages"], partial(without_thinking, signatures=self._stale))
        # The server has not stored the items of the replies that were served from the trace.
        request = {**request, "messages": list(map(api.self_contained, messages))}
        if match.may_be_forked:
            request = self._edit(api, request) if self._edit else request
            earlier = self._candidates.get(match)
            first = earlier.first if earlier and earlier.first.was_sent else pending
            self._candidates[match] = _Candidate(first, body, request)
        if request == body:
            return Send()
        self._matches[pending.run_of(request)] = match
        return Send(request)

    def _refuse_other_server(self, job: Job, pending: PendingRequest) -> Decision:
        """Stop the program if it takes the forked run to a provider that the run was not on."""
        bodies = (body for each in self._candidates.values() for body in (each.asked, each.edited))
        is_forked = any(body is pending.body for body in bodies)
        why = is_forked and refusal_to_send(self._hosts, job, pending.api, pending.host)
        return self._stop(f"the program turned to another server. {why}") if why else Send()

    def _stop(self, why: str) -> Stop:
        self._refusal = why
        return Stop(End(outcome="failed", detail="It was not sent."), whole_program=True)

    def _add_note(self, pending: PendingRequest) -> Decision:
        is_forked = any(each.first is pending for each in self._candidates.values())
        return note_once(self._point.note)(pending) if is_forked and self._point.note else Send()

    def verdict_before_the_turn(self, recorder: Recorder) -> Verdict | None:
        """Return the forked run's verdict, for a program that left it before the fork turn."""
        for number, match in self._matches.items():
            if self._matcher.is_forked(match) and number in recorder.runs:
                self.doubt = self._matcher.doubt(match)
                return recorder.verdict(recorder.runs[number])
        return None

    def _match_of(self, pending: PendingRequest, asked: Json) -> MatchedRun:
        run = pending.run_of(pending.body)
        if run in self._matches:
            return self._matches[run]
        for match, each in self._candidates.items():
            # The trace holds a request as we edited it, so its retry is known by that.
            if each.asked == pending.body and pending.run_of(each.edited) != run:
                return match
        self._matches[run] = self._matcher.match(pending.api, asked)
        return self._matches[run]

    def _replacements_for(self, match: MatchedRun) -> list[Replacement]:
        """Return the replacements for this run. Replies from a twin run have other call ids."""
        played = match.tape.played if match.tape else []
        borrowed = {each.turn for each in played if each.run is not self._point.run}
        return [
            each._replace(
                call=self._secrets[match].restored(each.call),
                by_place=each.by_place or each.turn in borrowed,
            )
            for each in self._point.replacements
        ]

    def _track_served_reply(
        self,
        match: MatchedRun,
        exchange: RecordedExchange,
        reply: Message,
        body: Json,
        asked: Json,
        request: Json,
    ) -> None:
        """Update the state after a reply is served. `request` is `body` as it would go live."""
        tape, api = match.tape, exchange.api
        assert tape is not None
        is_watched = self._matcher.is_forked(match) and not self._warned
        if is_watched and (differences := tape.differences(asked, LENIENT)):
            self._warned = True
            self._warn(
                f"turn {exchange.turn} differs from the recording in {differences[0].field}. "
                f"The replies before turn {self._point.turn} are kept all the same."
            )
        if self._matcher.is_forked(match) and not self.differs:
            # A rebuilt request is never the program's own, and only its results are as logged.
            self.differs = (
                exchange.turn > 0 and not tape.matches_input(asked, LENIENT)
                if self._point.assumed
                else self._warned
            )
        tape.advance()
        served = _with_reply(request, reply)
        if api.signs_history:
            recorded = _with_reply(exchange.run.context(exchange.place).seen(), reply)
            self._stale |= stale_thinking(recorded, served)
        if name := api.held_as(body, reply):
            self._threads[name] = served

    def _with_full_history(self, pending: PendingRequest) -> Json:
        """Return the request with its whole history, if it continues one that no server stored."""
        api, body = pending.api, pending.body
        name = api.continued_from(body)
        if (held := self._threads.get(name)) is None:
            return body
        in_full = {**api.held_settings(held), **api.without_held_history(body)}
        if api.continued_from(in_full):  # the server will add to this history, and so only once
            if _was_answered(self._sent_in_full.get(name)):
                del self._threads[name]
                return body
            self._sent_in_full[name] = pending
        return {**in_full, "messages": held["messages"] + body["messages"]}


def _was_answered(request: PendingRequest | None) -> bool:
    """Return whether the request was sent, and its run has had a live reply."""
    if request is None or not request.was_sent or request.placement is None:
        return False
    return request.recorder.runs[request.placement.run].steps > 0


def _with_reply(request: Json, reply: Message) -> Json:
    return {**request, "messages": [*request["messages"], as_sent(reply)]}


def _severity(verdict: Verdict) -> tuple[bool, bool]:
    return verdict.runaway, verdict.outcome != "finished"
