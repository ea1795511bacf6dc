"""Finds the run that a request continues.

Few requests name their conversation, so evidence is weighed from the surest to the weakest. A
request continues a run if it names a reply that the server holds, retries a failed request, extends
the run's latest request, holds one of the run's replies in a rewritten history, or retells the
latest turn as text. Any other opens a run, and so does a sample, a branch, or a request that names
another conversation or user.

Best-of-N and tree search leave replies behind on purpose, and each such request opens a run. A loop
that loses its replies looks much the same, and has to stay in one run to be diagnosed.
"""

from collections import deque
from collections.abc import Hashable, Iterator
from itertools import islice

from agentloop.apis.base import Api, is_retryable
from agentloop.apis.names import names_in
from agentloop.stitch.digests import Digested, Mark, Sent, prefix_digests
from agentloop.stitch.messages import StitchedRun
from agentloop.trace.blocks import calls_in, holds_result, prose_in
from agentloop.trace.canonical import canonical_settings
from agentloop.trace.events import Failure, Message
from agentloop.trace.jsontext import Json
from agentloop.trace.reminders import is_limit_notice
from agentloop.trace.text import shared_start
from agentloop.trace.turns import COMPLETE, forces_call, had_malformed_call, is_final, was_paused

_MIN_DISTINCTIVE = 20
"""Text shorter than this, such as "Done.", occurs in many conversations."""
_FEW = 16
"""How many messages, or runs, are searched for weak evidence, so that the search stays cheap."""
_CLOCK_ERROR = 0.01
"""Seconds by which a log's rounding can make consecutive requests seem to overlap."""
MOST_SAMPLES = 127
"""This many identical requests in a row may be samples. One more is a runaway."""


class OpenRuns:
    """Indexes the open runs by the keys that a request which continues one may match."""

    def __init__(self) -> None:
        self.by_reply: dict[Mark | str | None, StitchedRun] = {}
        """The run that gave each reply, by the reply's marks and by its id on the server."""
        self.by_request: dict[Hashable, StitchedRun] = {}
        """By a request's key, the run that sent it last, until that run sends another."""
        self.recent: deque[tuple[StitchedRun, str]] = deque(maxlen=_FEW)
        """The latest requests: the run of each, and the prose of its last message."""
        self.compactions: StitchedRun | None = None
        """The one run for all compactions of unknown histories, so that a step limit applies."""
        self._waiting: dict[Hashable, dict[StitchedRun, None]] = {}
        """The runs with no request in flight, by each key that their next request may match."""
        self._waiting_keys: dict[StitchedRun, tuple[Hashable, ...]] = {}
        self._reply_keys: dict[StitchedRun, list[Mark | str]] = {}

    def add_request(self, run: StitchedRun, key: Hashable, prose: str) -> None:
        self._unlist_request(run)
        run.request_key, self.by_request[key] = key, run
        self.recent.appendleft((run, prose))

    def add_answer(self, run: StitchedRun) -> None:
        if isinstance(run.answer, Message):
            for key in filter(None, (*run.pending_replies[-1].marks, run.thread_name)):
                self.by_reply[key] = run
                self._reply_keys.setdefault(run, []).append(key)
        self._waiting_keys[run] = tuple(set(_next_request_keys(run)))
        for expected in self._waiting_keys[run]:
            self._waiting.setdefault(expected, {})[run] = None

    def remove(self, run: StitchedRun) -> None:
        self._unlist_request(run)
        for key in self._reply_keys.pop(run, ()):
            if self.by_reply.get(key) is run:
                del self.by_reply[key]
        self.recent = deque((each for each in self.recent if each[0] is not run), _FEW)
        if self.compactions is run:
            self.compactions = None

    def waiting_for(self, key: Hashable) -> Iterator[StitchedRun]:
        """Iterate over the runs waiting for a request that matches `key`, the latest first."""
        return reversed(self._waiting.get(key, {}))

    def _unlist_request(self, run: StitchedRun) -> None:
        for key in self._waiting_keys.pop(run, ()):
            del self._waiting[key][run]
            if not self._waiting[key]:
                del self._waiting[key]
        if self.by_request.get(run.request_key) is run:
            del self.by_request[run.request_key]


def _next_request_keys(run: StitchedRun) -> Iterator[Hashable]:
    """Yield the keys under which `RunSearch` looks for a run that awaits its next request."""
    asked, answer = run.digest, run.answer
    yield "asked", asked
    for pending in run.pending_replies:
        yield from pending.marks
    if isinstance(answer, Message):
        latest = run.pending_replies[-1]
        yield from ((asked, mark) for mark in (*latest.marks, latest.calls_mark) if mark)
    if not isinstance(answer, Message) or was_paused(answer) or had_malformed_call(answer):
        yield "unfinished", asked


class RunSearch:
    """Finds the open runs that one request is related to. `body` is in the trace format."""

    def __init__(self, runs: OpenRuns, api: Api, body: Json, time: float | None) -> None:
        self.api, self.body, self.time = api, body, time
        sent = list(map(Sent, body["messages"]))
        self.messages = Digested(sent, prefix_digests(sent))
        self.names = names_in(body)
        self._runs, self._sent, self._thread = runs, sent, api.continued_from(body)
        self.key = self._thread, self.messages.prefixes[-1]
        """Equal for requests with the same history."""
        places = (at for at in reversed(range(len(sent))) if sent[at].role == "assistant")
        self._replies = list(islice(places, _FEW))
        """The positions of the last few replies in the history, the latest first."""
        self._latest_reply = sent[self._replies[0]].mark if self._replies else None

    def continued_run(self, *, is_live: bool) -> StitchedRun | None:
        """Return the run that the request continues, or None if it opens a new one."""
        for run in self._candidates():
            if run.api is not self.api or self.names.differ_from(run.names):
                continue
            if not (self._is_resent(run) and is_sample(run, is_live=is_live)):
                return run
        return None

    def sampled_run(self) -> StitchedRun | None:
        """Return the run that last sent this same request, if that one is no longer in flight."""
        run = self._runs.by_request.get(self.key)
        if not run or not self._is_free(run) or self.names.differ_from(run.names):
            return None
        return run if run.settings == canonical_settings(self.body) else None

    def trunk_run(self) -> StitchedRun | None:
        """Return the run that produced the last reply in the request's history."""
        return self._runs.by_reply.get(self._thread or self._latest_reply)

    def overtaken_run(self) -> StitchedRun | None:
        """Return the run that the request goes on from, if that run's stream is still open."""
        if not self._replies or self.trunk_run():
            return None
        run = self._runs.by_request.get((self._thread, self.messages.prefixes[self._replies[0]]))
        return run if run and run.answer is None and not self.names.differ_from(run.names) else None

    def caller(self) -> StitchedRun | None:
        """Return the run with a pending tool call whose argument is in this request's prompt."""
        prompt = self._prose()
        for run, _ in self._runs.recent:
            calls = calls_in(run.answer) if isinstance(run.answer, Message) else []
            arguments = (call.arguments for call in calls if type(call.arguments) is dict)
            texts = (value for each in arguments for value in each.values() if type(value) is str)
            if any(len(text) >= _MIN_DISTINCTIVE and text in prompt for text in texts):
                return run
        return None

    def was_said_by_model(self, text: str) -> bool:
        """Whether some run has had this text as a reply."""
        return Sent({"role": "assistant", "content": text}).mark in self._runs.by_reply

    def _is_free(self, run: StitchedRun) -> bool:
        """Whether the run has no request in flight.

        A log is read one exchange at a time, so only its timestamps show which ones overlapped.
        """
        if run.answer is None:
            return False
        return not (self.time and run.answer.time and run.answer.time > self.time + _CLOCK_ERROR)

    def _is_resent(self, run: StitchedRun) -> bool:
        """Whether the request repeats the run's latest, without including the reply to that.

        A request that has moved on can look the same: a sliding window over identical turns never
        changes, and nor does a conversation's id.
        """
        if not self._sent or run.request_key != self.key:
            return False
        if self._thread:
            return self._thread != run.thread_name
        is_window = run.has_grown and run.pending_replies
        return not (is_window and self._latest_reply == run.pending_replies[-1].marks[0])

    def _candidates(self) -> Iterator[StitchedRun]:
        """Yield the runs that the request may continue, the likeliest first."""
        runs, free, (sent, prefixes) = self._runs, self._is_free, self.messages
        if (sampled := self.sampled_run()) and is_at_sample_limit(sampled):
            yield sampled
        if holder := runs.by_reply.get(self._thread):
            yield from filter(free, self._on_thread(holder))
            return
        whole, replies = prefixes[-1], self._replies
        yield from filter(free, runs.waiting_for(("unfinished", whole)))
        if replies:
            before, reply = prefixes[replies[0]], sent[replies[0]]
            yield from runs.waiting_for((before, reply.mark))
            yield from runs.waiting_for((before, reply.calls_mark))
        # A repeated opening, even with few-shot examples, is a new run. A repeated history is not.
        askers = islice(runs.waiting_for(("asked", whole)), _FEW if replies or self._thread else 0)
        for run in filter(free, askers):
            if (self._thread or run.is_past_opening) and run.has_setup_of(self.body, latest=True):
                yield run
        yield from self._with_same_reply()
        # If we know which run gave the last reply, skip runs that only match a prefix before it.
        seen = replies[0] if self._latest_reply in runs.by_reply else 0
        for length in range(len(sent) - 1, max(len(sent) - _FEW, seen), -1):
            yield from filter(free, runs.waiting_for(("asked", prefixes[length])))
        if not replies:
            yield from filter(free, self._quoted_in_prompt())
        if runs.compactions and self.api.only_compacts(self.body):
            yield from filter(free, [runs.compactions])

    def _on_thread(self, holder: StitchedRun) -> Iterator[StitchedRun]:
        """Yield the runs that the request may continue, if it names a stored reply of `holder`."""
        if self._thread == holder.thread_name:
            yield holder
        if again := self._runs.by_request.get(self.key):
            yield again
        turns_back = int(self._thread != self.api.continued_from(holder.settings))
        if not (self._sent and is_branch(holder, self._sent[-1], turns_back=turns_back)):
            yield holder

    def _with_same_reply(self) -> Iterator[StitchedRun]:
        """Yield the runs that gave one of the history's last replies, even if the rest changed."""
        sent = self._sent
        for place in self._replies:
            waiting = self._with_pending(sent[place])
            yield from (run for run in waiting if not _is_example(run, sent[: place + 1]))
            if speaker := self._runs.by_reply.get(sent[place].mark):
                if self._is_free(speaker) and _is_version_of_latest(speaker, place, sent):
                    yield speaker
                break

    def _with_pending(self, reply: Sent) -> list[StitchedRun]:
        """Return the runs in which this reply is pending, the most similar to the request first."""
        waiting = islice(self._runs.waiting_for(reply.mark), _FEW)
        shared = {run: _count_shared(run, self._sent) for run in waiting}
        is_distinctive = (
            reply.mark[0] in ("call", "summary") or len(prose_in(reply.content)) >= _MIN_DISTINCTIVE
        )
        runs = [run for run in shared if shared[run] or is_distinctive]
        return sorted(runs, key=shared.__getitem__, reverse=True)

    def _quoted_in_prompt(self) -> Iterator[StitchedRun]:
        """Yield the runs whose history the request retells as text, flattened or summarised."""
        text = self._prose()
        for run, asked in self._runs.recent:
            if isinstance(reply := run.answer, Message) and run.has_setup_of(self.body):
                reply_text = prose_in(reply.content).strip()
                quoted = len(reply_text) >= _MIN_DISTINCTIVE and reply_text in text
                grown = bool(asked) and text.startswith(asked.rstrip("\n") + "\n") and text != asked
                if (quoted and (grown or len(run.view) > 1)) or (grown and calls_in(reply)):
                    yield run

    def _prose(self) -> str:
        return "\n".join(prose_in(each.content) for each in self._sent)


def _count_shared(run: StitchedRun, sent: list[Sent]) -> int:
    """Count the messages, other than replies, that a request shares with a run's latest."""
    theirs = {slot.digest for slot in run.view if slot.role != "assistant"}
    return len(theirs.intersection([each.digest for each in sent]))


def _is_example(run: StitchedRun, up_to_reply: list[Sent]) -> bool:
    """Whether a reply is a few-shot example in the run's opening, even if the model said it too."""
    if run.has_grown:
        return False
    opening = run.view[: len(up_to_reply)]
    return [slot.digest for slot in opening] == [each.digest for each in up_to_reply]


def _is_version_of_latest(run: StitchedRun, place: int, sent: list[Sent]) -> bool:
    """Whether a request with the run's reply at `place` is a version of the run's latest."""
    view = run.view
    if not (run.has_grown and any(slot.mark == sent[place].mark for slot in view)):
        return False
    same = shared_start((slot.digest for slot in view), (each.digest for each in sent))
    if same <= place or same == len(view):  # it rewrites that request, or repeats or extends it
        return _count_shared(run, sent) > 0
    turns_back = sum(slot.role == "assistant" for slot in view[same:])
    turns_back -= sum(each.role == "assistant" for each in sent[same:])
    return not is_branch(run, sent[-1], turns_back=max(turns_back, 0))


def is_sample(run: StitchedRun, *, is_live: bool) -> bool:
    """Whether the run's latest request is being sent again as a new sample.

    When live, a doubtful case is a sample, since a wrong merge would get healthy work refused.
    """
    reply = run.answer
    if not isinstance(reply, Message) or not _is_usable(reply) or is_at_sample_limit(run):
        return False
    if not run.ends_with_result:
        return is_live or is_final(reply) or forces_call(reply.tool_choice)
    # After a tool's result, a repeated reply suggests a loop that loses its turns.
    is_varied = is_final(reply) if run.repeated_its_reply is None else not run.repeated_its_reply
    return is_live and is_varied


def needs_follow_up(run: StitchedRun) -> bool:
    """Whether the run's latest reply needs a next turn, so that resending the request wastes it.

    An answer to an opening prompt is complete in itself, and so is structured output.
    """
    reply = run.answer
    if not isinstance(reply, Message) or run.called_finish_tool:
        return False
    if forces_call(reply.tool_choice) and not run.ends_with_result:
        return False
    return bool(calls_in(reply)) or run.is_past_opening or is_limit_notice(prose_in(reply.content))


def is_at_sample_limit(run: StitchedRun) -> bool:
    """Whether the run's latest request has been sent too often to be sampled again."""
    return run.resends.count + 1 >= MOST_SAMPLES and needs_follow_up(run)


def is_branch(run: StitchedRun, last: Sent, *, turns_back: int) -> bool:
    """Whether a request that diverges after one of the run's earlier replies is a new branch.

    It ends with `last`, and leaves out `turns_back` replies that the run's latest request held.
    """
    if turns_back or not run.view:
        return True
    if isinstance(run.answer, Failure):  # after an error that cannot clear, clients edit and retry
        return is_retryable(run.answer) and last.mark != run.view[-1].mark
    if run.answer and calls_in(run.answer) and run.ends_with_result and holds_result(last.content):
        return False  # the client ran the new call, and put its result in place of the last one
    return run.view[-1].digest != run.side_question


def _is_usable(reply: Message) -> bool:
    """Whether the model completed a call or an answer. Asking again for any other is a retry."""
    if calls_in(reply):
        return reply.stop_reason in COMPLETE
    return is_final(reply) and bool(prose_in(reply.content).strip())
