"""Forking the user's own program: its requests are answered from the trace first, then live."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from agentloop.apis.base import Api
from agentloop.capture.guard import note_once
from agentloop.capture.hooks import Decision, Hook, PendingRequest, Send, Serve, Stop
from agentloop.capture.program import Job, Recording, record_program
from agentloop.capture.recorder import Recorder
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.replay.edits import for_live_server, stale_thinking, with_full_history, with_results
from agentloop.replay.fork import ForkPoint
from agentloop.replay.live_secrets import LiveSecrets, actions_in, refusal
from agentloop.replay.matcher import ForkedRunFinder, Match
from agentloop.replay.recorded import hosts_of
from agentloop.replay.server_check import refusal_to_send
from agentloop.replay.tape import Tape, comparable, exchanges_in
from agentloop.trace.blocks import as_sent, is_thinking
from agentloop.trace.events import End, Failure, Message
from agentloop.trace.jsontext import Json

Edit = Callable[[Api, Json], Json]


class _Candidate(NamedTuple):
    """The requests of a live run that may be the forked one."""

    first: PendingRequest
    """The first that was sent, or the latest if none was."""
    latest: PendingRequest
    asked: Json
    """The body of the latest, as the program made it."""
    edited: Json


def require_whole_replies(point: ForkPoint) -> None:
    """Raise if a kept turn's reply was cut short. The program would ask the model for it again."""
    answers = {each.turn: each.answer for each in exchanges_in(point.run) if each.turn < point.turn}
    for turn, answer in answers.items():
        if isinstance(answer, Failure) and answer.partial:
            raise AgentloopError(
                f"the reply of turn {turn} was cut short, so it cannot be served to a COMMAND. "
                f"Give --turn {turn}, or leave out the COMMAND to use the built-in loop."
            )


class ProgramFork:
    """Runs the program, once, with a hook that serves the kept replies.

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
        self._finder = ForkedRunFinder(point.log.runs, point.run, point.turn)
        self._matches: dict[int, Match] = {}
        """The match of each run, by its number in the new trace."""
        self._candidates: dict[Match, _Candidate] = {}
        self._secrets = defaultdict[Match, LiveSecrets](partial(LiveSecrets, point.secrets))
        self._refusal: str | None = None
        self._stale: set[str] = set()
        self._histories: dict[str | None, Json] = {}
        """The histories that a server would have stored for the served replies, by name."""
        self._sent_in_full: dict[str | None, PendingRequest] = {}

    def carry_out(self, job: Job, recorder: Recorder) -> tuple[Recording, Verdict | None]:
        """Run the program, and return how it ended and the forked run's verdict, if it went live.

        If several runs may be the forked one, the verdict is that of the one that did worst.
        """
        before_sending = partial(self._before_sending, job, hosts_of(self._point.run))
        hooks: list[Hook] = [self.serve_or_edit, before_sending]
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
        severity = {
            match: (each.runaway, each.outcome != "finished") for match, each in judged.items()
        }
        worst = max(judged, key=lambda match: (severity[match], self._finder.is_forked(match)))
        if len(set(severity.values())) > 1:
            self.doubt = f"{len(judged)} runs opened like it, and they ended in different ways."
        else:
            self.doubt = self._finder.doubt(worst)
        return recording, judged[worst]

    def verdict_before_the_turn(self, recorder: Recorder) -> Verdict | None:
        """Return the forked run's verdict, for a program that left it before the fork turn."""
        for number, match in self._matches.items():
            if self._finder.is_forked(match) and number in recorder.runs:
                self.doubt = self._finder.doubt(match)
                return recorder.verdict(recorder.runs[number])
        return None

    def serve_or_edit(self, pending: PendingRequest) -> Decision:
        """Serve a recorded reply, or else edit the request for the live model. This is a hook."""
        api, body = pending.api, pending.body
        asked = comparable(api, body)
        match, request = self._match_of(pending, asked), self._with_full_history(pending)
        if match.may_be_forked:
            request = self._with_results(match, request)
        was_live, secrets = match.is_live, self._secrets[match]
        tape = self._finder.serving_tape(match, asked)
        if match.tape and not was_live:
            secrets.learn(match.tape.request, asked)
        # With the recording's placeholders, a repeated call is seen to be one.
        pending.recorder.masker.adopt(secrets.values)
        if tape and (reply := secrets.restored(tape.current.reply)):
            if self._finder.is_forked(match):
                self._warn_if_differs(tape, asked)
            return self._serve(match, tape, reply, body, request)
        request = {**request, "messages": for_live_server(api, request["messages"], self._stale)}
        if match.may_be_forked:
            request = self._edit(api, request) if self._edit else request
            earlier = self._candidates.get(match)
            first = earlier.first if earlier and earlier.first.was_sent else pending
            self._candidates[match] = _Candidate(first, pending, body, request)
        if request == body:
            return Send()
        self._matches[pending.run_of(request)] = match
        return Send(request)

    def _serve(
        self, match: Match, tape: Tape, reply: Message, body: Json, request: Json
    ) -> Serve | Stop:
        """Serve the tape's next reply. `request` is the program's `body` as it would go live."""
        exchange, api = tape.advance(), tape.api
        actions = actions_in(reply, body, goes_on=False)
        if match.may_be_forked or tape.left:
            # A live model may follow, and copy a placeholder from the text into a call.
            actions += (block for block in reply.content if not is_thinking(block))
        if why := refusal(actions, f"the reply of turn {exchange.turn} was not served: it"):
            return self._stop(why)
        recorded, served = (
            {**each, "messages": [*each["messages"], as_sent(reply)]}
            for each in (exchange.run.context(exchange.place).seen(), request)
        )
        self._stale |= stale_thinking(api, recorded, served)
        if name := api.held_as(body, reply):
            self._histories[name] = served
        return Serve(reply)

    def _before_sending(self, job: Job, hosts: list[str], pending: PendingRequest) -> Decision:
        """Add the forked run's note, and keep it from a provider that is not among its `hosts`."""
        candidate = next(
            (each for each in self._candidates.values() if each.latest is pending), None
        )
        if candidate is None:
            return Send()
        if why := refusal_to_send(hosts, job, pending.api, pending.host):
            return self._stop(f"the program turned to another server. {why}")
        note = self._point.note
        return note_once(note)(pending) if note and candidate.first is pending else Send()

    def _stop(self, why: str) -> Stop:
        self._refusal = why
        return Stop(End(outcome="failed", detail="It was not sent."), whole_program=True)

    def _match_of(self, pending: PendingRequest, asked: Json) -> Match:
        run = pending.run_of(pending.body)
        if run in self._matches:
            return self._matches[run]
        for match, each in self._candidates.items():
            # The trace holds a request as we edited it, so its retry is known by that.
            if each.asked == pending.body and pending.run_of(each.edited) != run:
                return match
        self._matches[run] = self._finder.match(pending.api, asked)
        return self._matches[run]

    def _warn_if_differs(self, tape: Tape, asked: Json) -> None:
        """Warn, once, if a kept turn of the forked run is not as recorded."""
        turn = tape.current.turn
        if self._point.assumed:  # a rebuilt request is never the program's own
            fields = ["its tool results"] if turn and not tape.matches_input(asked) else []
        else:
            fields = [difference.field for difference in tape.differences(asked)]
        if fields and not self.differs:
            self.differs = True
            self._warn(
                f"turn {turn} differs from the recording in {fields[0]}. "
                f"The replies before turn {self._point.turn} are kept all the same."
            )

    def _with_results(self, match: Match, request: Json) -> Json:
        """Replace the results in a request. Replies from a twin run have other call ids."""
        played = match.tape.played if match.tape else []
        borrowed = {each.turn for each in played if each.run is not self._point.run}
        replacements = [
            each._replace(
                call=self._secrets[match].restored(each.call),
                by_place=each.by_place or each.turn in borrowed,
            )
            for each in self._point.replacements
        ]
        return {**request, "messages": with_results(request["messages"], replacements)}

    def _with_full_history(self, pending: PendingRequest) -> Json:
        """Return the request with its whole history, if it continues one that no server stored."""
        api, body = pending.api, pending.body
        name = api.continued_from(body)
        if name not in self._histories:
            return body
        in_full = with_full_history(api, body, self._histories[name])
        if api.continued_from(in_full):  # the server will add to this history, and so only once
            if _was_answered(self._sent_in_full.get(name)):
                del self._histories[name]
                return body
            self._sent_in_full[name] = pending
        return in_full


def _was_answered(request: PendingRequest | None) -> bool:
    """Return whether the request was sent, and its run has had a live reply."""
    if request is None or not request.was_sent or request.placement is None:
        return False
    return request.recorder.runs[request.placement.run].steps > 0
