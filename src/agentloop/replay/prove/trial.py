"""Running a `prove` trial: choosing its arms, estimating its cost, and collecting the result."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from agentloop.agent.config import Agent
from agentloop.agent.defaults import MAX_TOKENS
from agentloop.agent.messages import Halt
from agentloop.agent.waiting import Waiter
from agentloop.capture.budget import estimate_tokens
from agentloop.capture.limits import Limits
from agentloop.errors import AgentloopError
from agentloop.replay.budget import Estimate, SharedBudget, expected_total
from agentloop.replay.comparison import is_same_but_for_secrets as is_same
from agentloop.replay.fork import ForkPoint
from agentloop.replay.prove.arms import Arm, control_of, given_change, remedies
from agentloop.replay.prove.proof import ArmCount, Proof, compare_arms
from agentloop.replay.prove.samples import Sampler
from agentloop.replay.prove.sampling import Sampling
from agentloop.trace.blocks import Call, Result, result_of
from agentloop.trace.jsontext import Json
from agentloop.trace.text import one_line

_TURNS_TO_THE_END = 3
"""How many turns a sample is expected to take if it runs to its end."""
_SHORTEST_REPLY = 100


class Trial:
    """The arms that `prove` compares, and their samples.

    If no change is given, and the user's code does not behave as recorded, the code is the change.
    Tools are checked for that on creation. A program takes a sample to check: see `probe_program`.
    """

    def __init__(
        self,
        point: ForkPoint,
        sampler: Sampler,
        changes: Json,
        limits: Limits,
        folder: Path | None,
        suggested: Sequence[Arm] = (),
    ) -> None:
        """Choose the arms, and set up the budget.

        `changes` are fields of `Agent`, and `limits` hold for all the samples together.
        The `suggested` arms are tested beside those changes, or beside the remedies.
        """
        self._point, self._sampler, self._limits = point, sampler, limits
        self._turns = _TURNS_TO_THE_END if sampler.to_the_end else 1
        self._estimates: dict[str, Estimate] = {}
        """For one request of each arm, by its name."""
        control = control_of(point)
        self._fork = sampler.fork(control)
        self.model = self._fork.agent.model
        self._prepare(control)  # to fail before any of the user's tools is run
        given = given_change(point, changes, steers=limits.guards_by("steer"))
        own = [given] if given else remedies(point, self._fork.agent, for_program=bool(sampler.job))
        self.arms = [control, *own, *suggested]
        """The control first."""
        self.changed_code: str | None = None
        """`tools` or `program`, if the user's code is the change."""
        self._probe = control._replace(name="probe") if sampler.job and not given else None
        if sampler.functions and not given and self._tools_have_changed():
            self._test_code("tools")
        for_probe = [self._probe, control._replace(name="program")] if self._probe else []
        for arm in (*self.arms, *for_probe):
            self._prepare(arm)
        self._budget = SharedBudget(limits, self._estimates, self._turns)
        self.sampling = Sampling(sampler, folder, limits.deadline, self._budget)

    @property
    def server(self) -> str:
        job = self._sampler.job
        return job.server_of(self._fork.api) if job else self._sampler.client_for(self._fork).server

    def require_room(self, samples: int) -> None:
        """Raise if `samples` samples in each arm are expected to exceed a cap."""
        self._budget.require_room([arm.name for arm in self.arms] * samples)

    def expected(self, samples: int) -> tuple[int, float | None]:
        """Return the expected tokens and, if every price is known, dollars for the trial."""
        each_arm = [self._estimates[arm.name] for arm in self.arms]
        return expected_total(each_arm * samples * self._turns)

    def probe_program(self) -> bool:
        """Run the user's program once, if it may be the change. Return whether it is."""
        if not self._probe:
            return False
        self.sampling.take([self._probe])  # it is in no arm, since the arms are chosen by it
        if has_changed := any(sample.differs for sample in self.sampling.samples):
            self._sampler.client_for(self._fork)
            self._test_code("program")
        elif len(self.arms) == 1:
            raise AgentloopError(
                "the program behaves as recorded, and no remedy fits that turn. Give a change to "
                "test, or a later --turn."
            )
        return has_changed

    def sample(self, each: int, on_sample: Callable[[], object]) -> None:
        """Sample the arms in rounds, so that they stay level if the trial is cut short."""
        self.sampling.take(self.arms * each, on_sample)

    def count(self, arm: Arm) -> ArmCount:
        reactions = Counter(str(sample.reaction) for sample in self.sampling.taken[arm.name])
        return ArmCount(arm.name, arm.change, reactions.total(), **reactions)

    def proof(self) -> Proof:
        samples, point = self.sampling.samples, self._point
        conclusion, best, arms = compare_arms(*map(self.count, self.arms))
        if not arms[0].replies:
            if failures := [sample.failure for sample in samples if sample.failure]:
                raise AgentloopError(f"the control got no reply: {one_line(failures[-1], 400)}")
            raise AgentloopError(f"{self.sampling.cut_short} left no room for a single sample.")
        usd = round(sum(sample.usd for sample in samples), 6)
        return Proof(
            source=point.log.source,
            run=point.run.start.run,
            turn=point.turn,
            model=self.model,
            conclusion=conclusion,
            best=best,
            arms=arms,
            assumed=list(self._assumed()),
            tokens=sum(sample.tokens for sample in samples) or None,
            review=point.verdict.review,
            usd=usd if usd or self.expected(1)[1] == 0 else None,
        )

    def _test_code(self, name: str) -> None:
        """Make the user's code the only change, against a control that does not run it."""
        control, self.changed_code = self.arms[0], name
        change = Arm(name, control.point, f"your {name}, as now written")
        self.arms = [control._replace(runs_code=False), change]

    def _recorded_agent(self) -> Agent:
        return self._sampler.fork(self.arms[0]._replace(runs_code=False)).agent

    def _tools_have_changed(self) -> bool:
        """Compare --tools with the recording, by rerunning the calls of the last kept turn."""
        agent, run, turn = self._fork.agent, self._point.run, self._point.turn
        if run.start.made_by_our_loop and agent.definitions != self._recorded_agent().definitions:
            return True
        calls = run.turn(turn - 1).calls if turn else ()
        with closing(Waiter()) as waiter:
            return any(_differs(agent, call, call.result, waiter) for call in calls if call.result)

    def _assumed(self) -> Iterator[str]:
        """Yield how the control may differ from the recorded turn, and an arm from the control."""
        sampler, (control, *changes) = self._sampler, self.arms
        if sampler.job and control.runs_code:
            return  # every request is the program's own
        yield from (shared := sampler.fork(control).assumed)
        if not control.runs_code:
            yield "The control is asked by the built-in loop, and gets the recorded results."
        elif self._recorded_agent().definitions != self._fork.agent.definitions:
            yield "Every arm is offered the tools of --tools, and not the log's."
        for arm in () if sampler.job else changes:
            own = (text for text in sampler.fork(arm).assumed if text not in shared)
            yield from (f"Only in {arm.name}: {text}" for text in own)

    def _prepare(self, arm: Arm) -> None:
        """Check that an arm can be asked, and estimate the tokens and dollars of one request."""
        sampler, run = self._sampler, arm.point.run
        fork = sampler.fork(arm)
        agent, history = fork.agent, fork.history
        if refusal := self._limits.refusal(agent.model):
            raise AgentloopError(refusal)
        if not sampler.job:
            sampler.client_for(fork)
        replies = [estimate_tokens(each) for each in history if each["role"] == "assistant"]
        read = estimate_tokens([agent.system, agent.definitions, history])
        longest = agent.max_tokens or MAX_TOKENS
        usual = min(max([_SHORTEST_REPLY, *replies[-3:]]), longest)
        # A program asks for its recorded tier, even one that our loop does not send.
        settings = run.settings_at(len(run)) if sampler.job else agent.settings
        settings = settings | {"model": agent.model}
        self._estimates[arm.name] = Estimate.of(settings, read, usual, longest, run.start.host)


def _differs(agent: Agent, call: Call, recorded: Result, waiter: Waiter) -> bool:
    """Run a call, and return whether its result is not the recorded one."""
    tool = next((tool for tool in agent.tools if tool.name == call.name), None)
    if tool is None or agent.toolbox.fault(call):
        return not recorded.is_error
    if (done := waiter.attempt(partial(tool.perform, call), agent.tool_timeout)) is None:
        return not recorded.is_error
    if isinstance(error := done.exception(), Halt):
        raise AgentloopError(str(error.end.detail))
    if error is not None:  # each loop words an error in its own way
        message = str(error).strip()
        return not (message in recorded.text or is_same(recorded.text.partition(": ")[2], message))
    return not is_same(recorded.text, result_of(done.result()).text)
