"""Taking one sample: a fork that is asked for one turn, or that runs to its end."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, Literal, NamedTuple

from agentloop.agent.clients import ModelClient
from agentloop.agent.defaults import DEADLINE, MAX_STEPS
from agentloop.agent.run import carry_out
from agentloop.apis.base import Api
from agentloop.capture.limits import TOKEN_CAP, Limits
from agentloop.capture.program import Background, Job
from agentloop.capture.recorder import Recorder
from agentloop.diagnosis.verdict import Verdict
from agentloop.replay.classify_reply import Reaction, ReplyClassifier
from agentloop.replay.fork_loop import LoopFork
from agentloop.replay.fork_program import ProgramFork
from agentloop.replay.prove.arms import Arm
from agentloop.trace.blocks import calls_in
from agentloop.trace.events import NO_RECORDED_RESULT, End, Failure, Message
from agentloop.trace.events import Event as TraceEvent
from agentloop.trace.jsontext import Json
from agentloop.trace.permissions import create_file
from agentloop.trace.toolbox import Toolbox
from agentloop.trace.turns import is_reply, was_cut_off
from agentloop.trace.usage import tokens_used

_CUT_SHORT = ("deadline", "max_cost", TOKEN_CAP)
"""The reasons that end a sample too early to show how it would have ended."""


class TakenSample(NamedTuple):
    reaction: Reaction | Literal["failed"]
    tokens: int
    usd: float
    """The cost, estimated where a server reported no usage."""
    unpriced_tokens: int
    """The tokens of models with no known price, estimated likewise."""
    replies: int
    """How many replies came from the live model."""
    failure: str | None = None
    """Why the sample failed, and so is not counted."""
    differs: bool = False
    """Whether the user's code behaved differently from the recording."""


@dataclass
class Sampler:
    """Takes samples from any thread."""

    limits: Limits
    """The step limit and the guard of a sample that runs to its end."""
    to_the_end: bool
    shared: Json
    """The fields of `Agent` that hold in every arm."""
    api: Api | None = None
    base_url: str | None = None
    functions: Sequence[Callable[..., Any]] | None = None
    job: Job | None = None

    def __post_init__(self) -> None:
        self.cancelled = Event()
        self._clients: dict[str, ModelClient] = {}

    def fork(self, arm: Arm) -> LoopFork:
        functions = self.functions if arm.runs_code else None
        return LoopFork(arm.point, self.shared | arm.settings, functions, self.api)

    def client_for(self, fork: LoopFork) -> ModelClient:
        """Return the model's cached client. Call it before threads start, to fail only once."""
        model = fork.agent.model
        if model not in self._clients:
            self._clients[model] = fork.connect(self.base_url)
        return self._clients[model]

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def take(self, arm: Arm, path: Path | None, caps: Limits) -> TakenSample:
        """Take a sample within these time, cost and token limits, into a trace at any `path`."""
        limits = replace(caps, max_steps=1, deadline=caps.deadline or DEADLINE)
        if self.to_the_end:
            steps, guard = self.limits.max_steps or MAX_STEPS, self.limits.guard
            limits = replace(limits, max_steps=steps, guard=guard, guard_mode=arm.guard_mode)
        heard = SampleListener()
        open_recorder = partial(
            Recorder, path, arm.name if path else None, limits, listener=heard.add
        )
        if self.job and arm.runs_code:
            recorder = open_recorder()
            log = os.fdopen(create_file(path.with_suffix(".log")), "ab") if path else None
            with log or nullcontext():
                job = self.job._replace(background=Background(self.cancelled, log))
                return self._sample_program(arm, job, recorder, heard)
        fork = self.fork(arm)
        client = self.client_for(fork)._replace(close=lambda: None)
        recorder = open_recorder(secrets=client.secrets)
        # The guard's warning would be a change of its own, and in the control too.
        carry_out(client, fork.agent, fork.resume(recorder, client, warns=False))
        (verdict,) = recorder.verdicts()
        classifier = arm.point.classifier(fork.agent.finish_tool)
        return self._classify(classifier, verdict, recorder, heard)

    def _sample_program(
        self, arm: Arm, job: Job, recorder: Recorder, heard: "SampleListener"
    ) -> TakenSample:
        fork = ProgramFork(arm.point, lambda _: None, partial(_with_arm_settings, arm))
        (status, gap), verdict = fork.carry_out(job, recorder)
        has_left_early = verdict is None and not status
        verdict = fork.verdict_before_the_turn(recorder) if has_left_early else verdict
        if verdict is None or fork.doubt or gap:
            never = f"The program exited with status {status}, and never asked for that turn."
            return heard.sample("failed", recorder, fork.doubt or gap or never)
        sample = self._classify(arm.point.classifier(), verdict, recorder, heard, has_left_early)
        return sample._replace(differs=fork.differs or has_left_early)

    def _classify(
        self,
        classifier: ReplyClassifier,
        verdict: Verdict,
        recorder: Recorder,
        heard: "SampleListener",
        has_left_early: bool = False,
    ) -> TakenSample:
        """Classify a sample, in the same way whether our loop or a program made the requests."""
        run, reply = recorder.runs[verdict.run], heard.latest.get(verdict.run)
        end = run.end or End(outcome="unknown")
        if isinstance(reply, Failure):
            why = f"{reply.status or ''} {reply.error}: {reply.message}".strip()
            return heard.sample("failed", recorder, why)
        if reply and reply.stop_reason == "refusal":
            return heard.sample("failed", recorder, "The model refused.")
        if end.reason in _CUT_SHORT or not (reply or has_left_early):
            return heard.sample("failed", recorder, end.detail)
        if self.to_the_end and verdict.runaway:
            return heard.sample("stuck", recorder)
        is_broken_off = verdict.outcome == "failed" and end.reason != NO_RECORDED_RESULT
        if is_broken_off and not (reply and was_cut_off(reply)):
            return heard.sample("failed", recorder, verdict.summary)
        has_ended = verdict.outcome == "finished"
        if reply and not (has_ended and calls_in(reply)):  # a call that ends the run is no repeat
            toolbox = Toolbox(run.history.settings.get("tools"))
            if classifier.reaction(reply, toolbox) == "stuck":
                return heard.sample("stuck", recorder)
        return heard.sample("answered" if has_ended else "moved_on", recorder)


class SampleListener:
    """Collects the replies, failures and token counts of a sample's live requests."""

    def __init__(self) -> None:
        self.latest: dict[int, Message | Failure] = {}
        """By run, the answer to its latest request."""
        self._tokens = self._replies = 0

    def add(self, event: TraceEvent) -> None:
        if is_reply(event) or isinstance(event, Failure):
            self.latest[event.run] = event
            self._tokens += tokens_used(event.usage).total
            self._replies += isinstance(event, Message)

    def sample(
        self, reaction: Reaction | Literal["failed"], recorder: Recorder, why: str | None = None
    ) -> TakenSample:
        spent = recorder.usd, recorder.unpriced_tokens
        return TakenSample(reaction, self._tokens, *spent, self._replies, why)


def _with_arm_settings(arm: Arm, api: Api, request: Json) -> Json:
    """Apply the arm's settings to a program's live request."""
    if "max_tokens" in arm.settings:
        request = {**request, "max_tokens": arm.settings["max_tokens"]}
    if (choice := arm.settings.get("tool_choice")) and request.get("tools"):
        request = api.with_choice(request, {"type": "any" if choice == "always" else "auto"})
    return request
