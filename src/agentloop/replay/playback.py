"""Answering requests from a recording, for a replay of the built-in loop, a program or a client."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from agentloop.apis.base import Api, Response
from agentloop.apis.registry import APIS
from agentloop.capture.hooks import PendingRequest, Serve, Stop
from agentloop.replay.comparison import Comparison, Difference, Divergence
from agentloop.replay.live_secrets import LiveSecrets, actions_in, refusal
from agentloop.replay.matcher import Matcher
from agentloop.replay.tape import Tape, comparable, exchanges_in
from agentloop.trace.events import End, Failure, Message
from agentloop.trace.fields import text_at
from agentloop.trace.index import RunIndex
from agentloop.trace.jsontext import Json, dumps
from agentloop.trace.text import count

OVER = End(outcome="interrupted", detail="The recording was cut short here, and so is its replay.")


class Playback:
    """Serves the recorded replies, until a request differs from the recording.

    Runs may come in any order, but each run's requests may not.
    """

    def __init__(
        self,
        runs: Iterable[RunIndex],
        comparison: Comparison,
        *,
        first_turn: int = 0,
        restores_secrets: bool = True,
    ) -> None:
        recorded = ([each for each in exchanges_in(run) if each.turn >= first_turn] for run in runs)
        self.tapes = [Tape(exchanges, comparison) for exchanges in recorded if exchanges]
        self.comparison = comparison
        self.divergence: Divergence | None = None
        self.replies = self.failures = self.refusals = 0
        """How many requests got their recorded reply, their recorded failure, or neither."""
        self.not_found: dict[str, None] = {}
        """The method and path of each request to another endpoint that got a 404."""
        self._stop_reason = "This request is not in the recording."
        self._matcher = Matcher(self.tapes, comparison)
        self._followed: dict[tuple[Api, int], Tape] = {}
        self._secrets = defaultdict[Tape, LiveSecrets](LiveSecrets) if restores_secrets else None
        openings = ((tape.api, tape.run.settings_at(tape.current.place)) for tape in self.tapes)
        names = [api.continued_from(settings) for api, settings in openings]
        self._stored_histories = iter(dict.fromkeys(filter(None, names)))
        """The names of the histories that the server had stored before their runs began."""
        replies = (each.reply for tape in self.tapes for each in tape.left if each.reply)
        self._replies_by_id = {text_at(reply.reply, "id"): reply for reply in replies}

    def before_request(self, pending: PendingRequest) -> Serve | Stop:
        """Answer a request for a model's reply. This is a hook."""
        api, request = pending.api, comparable(pending.api, pending.body)
        run, answer = (api, pending.run_of(pending.body)), None
        if tape := self._matcher.find(api, request, self._followed.get(run)):
            self._followed[run] = tape
            answer = self._play(tape, request)
        elif not self.divergence:
            self._diverge_unless_cut_short(api, request, self._followed.get(run))
        self.refusals += answer is None
        if self.divergence:
            return Stop(End(outcome="failed", detail=self._stop_reason), whole_program=True)
        return Serve(answer or api.refusal(OVER))

    def answer_other_endpoint(self, error_api: Api, method: str, path: str) -> Response | None:
        """Return a stand-in for what the server would have stored, or else a 404."""
        for api in APIS:
            if opened := api.stand_in(method, path, self._stored_histories):
                return Response(200, {"content-type": "application/json"}, dumps(opened))
            if method == "GET" and (name := api.fetches(path)) in self._replies_by_id:
                return api.write_reply(self._replies_by_id[name], {})
        self.not_found[f"{method} {path}"] = None
        reason = f"agentloop: {path} was not recorded, and a replay is offline."
        return error_api.write_reply(error_api.error(404, "not_found_error", reason), {})

    def diverge(
        self, run: RunIndex, turn: int, what: str, differences: Iterable[Difference] = ()
    ) -> None:
        """Record a divergence, unless there has been one."""
        found = Divergence(turn, list(differences), run=run.start.run, what=what)
        self.divergence = self.divergence or found

    def reject(self, what: str) -> None:
        """Record a divergence for a request that belongs to no run."""
        tape = next((tape for tape in self.tapes if tape.left), self.tapes[-1])
        self.diverge(tape.run, tape.current.turn if tape.left else len(tape.run.turn_places), what)

    def finish(self, why: str) -> None:
        """End the replay. If recorded requests remain, record a divergence that cites `why`."""
        if left := sum(len(tape.left) for tape in self.tapes):
            self.reject(f"{why}, with {count(left, 'recorded request')} not made.")

    def _play(self, tape: Tape, request: Json) -> Message | Failure | None:
        recorded, exchange = tape.request, tape.advance()
        if isinstance(exchange.answer, Failure):
            self.failures += 1
            return _without_wait(exchange.answer)
        reply = exchange.answer
        if reply and self._secrets is not None:
            self._secrets[tape].learn(recorded, request)
            reply = self._secrets[tape].restored(reply)
            actions = actions_in(reply, request, goes_on=bool(tape.left))
            if why := refusal(actions, "the reply was not served: it"):
                self._stop_reason = why
                self.diverge(tape.run, exchange.turn, why)
                return None
        self.replies += reply is not None
        return reply

    def _diverge_unless_cut_short(self, api: Api, request: Json, followed: Tape | None) -> None:
        """Record why no tape has this request. A run that was cut short may be asked to go on."""
        if api.is_read_only:
            self.reject(f"there is a request to the {api.name} API, which cannot be replayed.")
        elif not (tape := followed or self._matcher.closest(api, request)):
            self.reject(f"there is a request to the {api.name} API, and the recording has none.")
        elif tape.left:
            differences = tape.differences(request)
            self.diverge(tape.run, tape.current.turn, "the request differs.", differences)
        elif not tape.run.was_cut_short:
            turn = len(tape.run.turn_places)
            self.diverge(tape.run, turn, "there is a request, and the recording has no more.")


def _without_wait(failure: Failure) -> Failure:
    """Return the failure with a retry delay of 1 ms. Given 0, the SDKs back off by themselves."""
    headers = {**(failure.headers or {}), "retry-after-ms": "1"}
    if "retry-after" in headers:
        headers["retry-after"] = "0"
    return replace(failure, headers=headers)
