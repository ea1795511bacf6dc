"""A request hook that serves recorded replies, until a request differs from the recording."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from agentloop.apis.base import Api
from agentloop.capture.hooks import PendingRequest, Serve, Stop
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Recorder
from agentloop.diagnosis.settings import Settings
from agentloop.replay.comparable import comparable
from agentloop.replay.comparison import Comparison, Difference, Divergence
from agentloop.replay.live_secrets import LiveSecrets, actions_in, refusal
from agentloop.replay.similar_runs import Openings
from agentloop.replay.tape import Tape
from agentloop.trace.events import End, Failure, Message
from agentloop.trace.jsontext import Json
from agentloop.trace.text import count

_DIVERGED = End(outcome="failed", detail="This request is not in the recording.")
OVER = End(outcome="interrupted", detail="The recording was cut short here, and so is its replay.")


class Playback:
    """Serves replies from tapes. Runs may come in any order, but each run's requests may not."""

    def __init__(self, tapes: list[Tape], comparison: Comparison, *, restores: bool = True) -> None:
        """Set up the tapes. With `restores`, replies get real secrets in place of placeholders."""
        self.tapes = tapes
        self.divergence: Divergence | None = None
        self.overrun = False
        """Whether a run that was cut short has been asked to go on."""
        self.replies = self.failures = 0
        self.comparison = comparison
        self._stop = _DIVERGED
        self._openings = Openings(tapes)
        self._followed: dict[int, Tape] = {}
        self._secrets = defaultdict[Tape, LiveSecrets](LiveSecrets) if restores else None

    def before_request(self, pending: PendingRequest) -> Serve | Stop:
        api, request = pending.api, comparable(pending.api, pending.body)
        run, answer = pending.run_of(pending.body), None
        if tape := self._tape_for(api, request, self._followed.get(run)):
            self._followed[run] = tape
            answer = self._play(tape, request)
        elif not self.divergence:
            self._handle_unmatched(api, request, self._followed.get(run))
        if self.divergence:
            return Stop(self._stop, whole_program=True)
        return Serve(answer or api.refusal(OVER))

    def _tape_for(self, api: Api, request: Json, followed: Tape | None) -> Tape | None:
        """Return the tape whose next request is this one. `followed` served the run so far."""

        def fits(tape: Tape) -> bool:
            return tape.api is api and bool(tape.left) and tape.matches(request, self.comparison)

        if followed and (
            fits(followed) or followed.trade(self.tapes, request, fits, self.comparison)
        ):
            return followed
        likely = () if followed else self._openings.likely_for(request)
        return next(filter(fits, chain(likely, self.tapes)), None)

    def _handle_unmatched(self, api: Api, request: Json, followed: Tape | None) -> None:
        """Record why no tape has this request: a divergence, or a recording that was cut short."""
        tapes, comparison = [tape for tape in self.tapes if tape.api is api], self.comparison
        if api.is_read_only:
            self.reject(f"there is a request to the {api.name} API, which cannot be replayed.")
            return
        if not tapes:
            self.reject(f"there is a request to the {api.name} API, and the recording has none.")
            return
        tape = followed or min(tapes, key=lambda tape: tape.distance(request, comparison))
        if tape.left:
            differences = tape.differences(request, comparison)
            self._diverge(tape, tape.current.turn, "the request differs.", differences)
        elif tape.run.was_cut_short:
            self.overrun = True
        else:
            turn = len(tape.run.turn_places)
            self._diverge(tape, turn, "there is a request, and the recording has no more.")

    @property
    def played(self) -> int:
        """How many requests have had their recorded answer."""
        return self.replies + self.failures

    @property
    def played_out(self) -> bool:
        return not any(tape.left for tape in self.tapes)

    def reject(self, what: str) -> None:
        """Record a divergence for a request that belongs to no run."""
        tape = next((tape for tape in self.tapes if tape.left), self.tapes[-1])
        self._diverge(tape, tape.current.turn if tape.left else len(tape.run.turn_places), what)

    def finish(self, why: str) -> None:
        """End the replay. If recorded requests remain, record a divergence that cites `why`."""
        waiting = [tape for tape in self.tapes if tape.left]
        if waiting:
            left = count(sum(len(tape.left) for tape in waiting), "recorded request")
            self._diverge(waiting[0], waiting[0].current.turn, f"{why}, with {left} not made.")

    def _play(self, tape: Tape, request: Json) -> Message | Failure | None:
        recorded, exchange = tape.request, tape.advance()
        if isinstance(exchange.answer, Failure):
            self.failures += 1
            return _without_wait(exchange.answer)
        self.overrun |= exchange.answer is None
        reply = exchange.answer
        if reply and self._secrets is not None:
            self._secrets[tape].learn(recorded, request)
            reply = self._secrets[tape].restored(reply)
            actions = actions_in(reply, request, goes_on=bool(tape.left))
            if why := refusal(actions, "the reply was not served: it"):
                self._stop = End(outcome="failed", detail=why)
                self._diverge(tape, exchange.turn, why)
                return None
        self.replies += reply is not None
        return reply

    def _diverge(
        self, tape: Tape, turn: int, what: str, differences: Iterable[Difference] = ()
    ) -> None:
        self.divergence = self.divergence or Divergence(
            turn, list(differences), run=tape.run.start.run, what=what
        )


def _without_wait(failure: Failure) -> Failure:
    """Return the failure with a retry delay of 1 ms. Given 0, the SDKs back off by themselves."""
    headers = {**(failure.headers or {}), "retry-after-ms": "1"}
    if "retry-after" in headers:
        headers["retry-after"] = "0"
    return replace(failure, headers=headers)


@contextmanager
def scratch_recorder() -> Iterator[Recorder]:
    """Yield a recorder on a temporary file. The loop and the proxy need one even in a replay."""
    with TemporaryDirectory(prefix="agentloop-") as folder:
        recorder = Recorder(Path(folder, "replay.jsonl"), "replay", Limits(), Settings())
        with closing(recorder):
            yield recorder
