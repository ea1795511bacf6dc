"""Sends briefs to a reviewing model, in parallel and within the caps, as `prove` sends samples."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import NamedTuple

from agentloop.agent import defaults
from agentloop.agent.clients import ModelClient, connect, is_scripted
from agentloop.agent.config import Agent
from agentloop.agent.run import begin, carry_out, first_message
from agentloop.apis.base import Api
from agentloop.apis.registry import api_named
from agentloop.capture.budget import estimate_tokens
from agentloop.capture.limits import Limits
from agentloop.capture.program import Job
from agentloop.capture.recorder import Recorder
from agentloop.diagnosis.verdict import Verdict
from agentloop.errors import AgentloopError
from agentloop.replay.budget import Estimate, SharedBudget, expected_total, with_caps
from agentloop.replay.prove.samples import SampleListener, TakenSample
from agentloop.replay.prove.sampling import Sampling
from agentloop.replay.rebuild import likely_api, makers_api
from agentloop.replay.server_check import RunOrigin, require_server
from agentloop.review import store
from agentloop.review.answer import (
    ASK_FOR_CHANGES,
    INSTRUCTIONS,
    Answer,
    AnswerWithChanges,
    Reviewed,
    check_answer,
    parse_answer,
    schema_of,
)
from agentloop.review.brief import Brief
from agentloop.trace.blocks import prose_in
from agentloop.trace.events import Failure, Message
from agentloop.trace.text import one_line

_USUAL_ANSWER, _LONGEST_ANSWER = 400, 4096
"""Answer lengths in tokens. Thinking counts towards the longest."""


class ReviewOptions(NamedTuple):
    """The user's options for a review. Any that is left out follows from each run's own API."""

    model: str | None = None
    api: Api | None = None
    base_url: str | None = None
    limits: Limits = with_caps(Limits())
    wants_changes: bool = False


class Question(NamedTuple):
    """One brief, where to send it, and what that is expected to cost."""

    brief: Brief
    api: Api
    model: str
    cache_key: str
    estimate: Estimate

    @property
    def name(self) -> str:
        return self.brief.digest


class Reviewer:
    """Gets a review of each run, from the cache or else from a model that has no tools."""

    to_the_end = False
    job: Job | None = None

    def __init__(self, runs: Sequence[tuple[Verdict, Brief]], options: ReviewOptions) -> None:
        self.cancelled = Event()
        self.reviewed: dict[str, Reviewed] = {}
        """The reviews so far, by the digest of the brief."""
        self.failures: dict[str, str] = {}
        """Why a run got no review, by the digest of its brief."""
        self.questions: list[Question] = []
        """The questions with no cached review, which have to be sent."""
        self.usd = 0.0
        """The dollars that `ask` has spent."""
        self._options = options
        self._shape = AnswerWithChanges if options.wants_changes else Answer
        self._instructions = INSTRUCTIONS + ASK_FOR_CHANGES * options.wants_changes
        self._clients: dict[tuple[str, str], ModelClient] = {}
        self._takes_schemas = True
        for verdict, brief in runs:
            try:
                self._prepare(verdict, brief)
            except AgentloopError as error:
                self.failures[brief.digest] = str(error)

    @property
    def readers(self) -> list[str]:
        """Each model that will be asked, with its server."""
        return [
            f"{model} at {client.server}" if client.host else client.server
            for (_, model), client in self._clients.items()
        ]

    def expected(self) -> tuple[int, float | None]:
        """Return the tokens and, if every price is known, the dollars for all the questions."""
        return expected_total([question.estimate for question in self.questions])

    def ask(self, on_answer: Callable[[], object] = lambda: None) -> None:
        """Send the questions. If that is cut short, the answers so far are kept."""
        limits = self._options.limits
        estimates = {question.name: question.estimate for question in self.questions}
        sampling = Sampling(self, None, limits.deadline, SharedBudget(limits, estimates))
        why = "the review was interrupted."
        try:
            sampling.take(self.questions, on_answer)
            why = f"{sampling.cut_short} left no room for it."
        except AgentloopError:
            why = "it was not sent, since the first reviews all failed."
        finally:
            self.usd = sum(sample.usd for sample in sampling.samples)
            for question in self.questions:
                if question.name not in self.reviewed:
                    self.failures.setdefault(question.name, why)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def take(self, question: Question, _path: Path | None, caps: Limits) -> TakenSample:
        """Send one question, within these time, cost and token limits. It leaves no trace."""
        limits = replace(caps, max_steps=1, deadline=caps.deadline or defaults.DEADLINE)
        with_schema = self._takes_schemas
        reply, sample = self._exchange(question, limits, with_schema)
        if with_schema and isinstance(reply, Failure) and reply.status == 400:
            # Older models and some local servers refuse a schema. The answer is checked anyway.
            reply, sample = self._exchange(question, limits, with_schema=False)
            self._takes_schemas = not isinstance(reply, Message)
        try:
            answer = parse_answer(_text_of(reply, sample), self._shape)
        except ValueError as error:
            why = str(error) if sample.failure else f"its answer does not fit the schema: {error}"
            self.failures[question.name] = one_line(why, 300)
            return sample._replace(reaction="failed", failure=why)
        spent = sample.tokens or None, round(sample.usd, 6) if question.estimate.usd else None
        reviewed = check_answer(answer, question.brief, question.model, *spent)
        self.reviewed[question.name] = reviewed
        if not is_scripted(question.model):
            with suppress(OSError):  # a read-only home costs the next review, and not this one
                store.keep(question.brief, question.cache_key, reviewed)
        return sample

    def _exchange(
        self, question: Question, limits: Limits, with_schema: bool
    ) -> tuple[Message | Failure | None, TakenSample]:
        """Send one request, and return its reply or failure, and what it cost."""
        client = self._clients[question.api.name, question.model]._replace(close=lambda: None)
        format = question.api.answer_format(schema_of(self._shape)) if with_schema else {}
        agent = Agent(
            model=question.model,
            system=self._instructions,
            max_tokens=_LONGEST_ANSWER,
            settings=format,
        )
        heard = SampleListener()
        recorder = Recorder(None, None, limits, secrets=client.secrets, listener=heard.add)
        run = begin(first_message(question.brief.text), agent, recorder, client)
        end = carry_out(client, agent, run)
        why = None if end.outcome == "finished" else end.detail or str(end.reason)
        return heard.latest.get(0), heard.sample("answered", recorder, why)

    def _prepare(self, verdict: Verdict, brief: Brief) -> None:
        """Choose a run's reviewer, and take its cached review or else queue a question."""
        model, api, base_url, limits, _ = self._options
        own = likely_api(brief.start, verdict.model)
        if brief.start.has_exact_requests and not api_named(brief.start.api).is_read_only:
            own = api_named(brief.start.api)
        if verdict.model == "scripted" and not (model or api or base_url):
            model = verdict.model
        if base_url and model:  # which key is set may choose the API, but never a provider
            api = api or likely_api(brief.start, model)
        api = api or makers_api(model) or own
        reviewer = model or defaults.MODELS[api.name]
        url = base_url or os.environ.get(api.provider.variables[0].name)
        cache_key = "\n".join([reviewer, api.name, url or "", self._instructions])
        if kept := store.find(brief, cache_key):
            self.reviewed[brief.digest] = kept
            return
        if not is_scripted(reviewer):
            # Only by naming a provider's model does the user choose it for a log with no server.
            name = model or verdict.model or "its model"
            require_server(RunOrigin(list(brief.hosts), own, verdict.model), api, name, base_url)
        if refusal := limits.refusal(reviewer):
            raise AgentloopError(refusal)
        if (api.name, reviewer) not in self._clients:
            self._clients[api.name, reviewer] = connect(reviewer, base_url, api)
        read = estimate_tokens([self._instructions, brief.text])
        estimate = Estimate.of({"model": reviewer}, read, _USUAL_ANSWER, _LONGEST_ANSWER)
        self.questions.append(Question(brief, api, reviewer, cache_key, estimate))


def _text_of(reply: Message | Failure | None, sample: TakenSample) -> str:
    """Return the reviewer's answer, or raise `ValueError` with the reason that there is none."""
    if sample.failure or not isinstance(reply, Message):
        status = f"{reply.status}: " if isinstance(reply, Failure) and reply.status else ""
        raise ValueError(f"{status}{sample.failure}")
    return prose_in(reply.content)
