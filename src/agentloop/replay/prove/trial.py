"""Running a `prove` trial: choosing its arms, estimating its cost, and collecting the result."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from agentloop.agent.defaults import MAX_TOKENS
from agentloop.capture.estimate import estimate_tokens
from agentloop.errors import AgentloopError
from agentloop.replay.fork import ForkPoint
from agentloop.replay.fork_loop import LoopFork
from agentloop.replay.prove.arms import Arm, control_of, given_change, remedies
from agentloop.replay.prove.budget import Estimate, budgets_for, require_room
from agentloop.replay.prove.changed_tools import tools_have_changed
from agentloop.replay.prove.proof import ArmCount, Proof, compare_arms
from agentloop.replay.prove.samples import Sampler
from agentloop.replay.prove.sampling import Sampling
from agentloop.replay.spending import ForkLimits
from agentloop.trace.jsontext import Json
from agentloop.trace.prices import price
from agentloop.trace.text import one_line

_TURNS_TO_THE_END = 3
"""How many turns a sample is expected to take if it runs to its end."""
_SHORTEST_REPLY = 100


class Trial:
    def __init__(
        self,
        point: ForkPoint,
        sampler: Sampler,
        changes: Json,
        limits: ForkLimits,
        folder: Path,
        suggested: Sequence[Arm] = (),
    ) -> None:
        """Choose the arms, and set up the budgets.

        `changes` are fields of `Agent`, and `limits` hold for all the samples together.
        The `suggested` arms are tested beside those changes, or beside the remedies.
        """
        self.control = control_of(point)
        self._sampler, self._fork = sampler, sampler.fork(self.control)
        self.model = self._fork.agent.model
        given = given_change(point, changes, steers=limits.guards_by("steer"))
        self._is_given = given is not None
        for_program = sampler.job is not None
        self.changes = (
            [given] if given else remedies(point, self._fork.agent, for_program=for_program)
        )
        self.changes += suggested
        self._turns = _TURNS_TO_THE_END if sampler.to_the_end else 1
        self._tokens: dict[str, Estimate] = {}
        self._usd: dict[str, Estimate] = {}
        """By arm, like `_tokens`, but without the arms whose model has no known price."""
        for arm in self.arms:
            fork = sampler.fork(arm)
            if refusal := limits.refusal(fork.agent.model):
                raise AgentloopError(refusal)
            if not sampler.job:
                sampler.client_for(fork)
            self._estimate(arm, fork)
        self._budgets = budgets_for(limits, self._tokens, self._usd, self._turns)
        self.sampling = Sampling(sampler, folder, limits.deadline, self._budgets)

    def require_room(self, samples: int) -> None:
        """Raise if `samples` samples in each arm are expected to exceed a cap."""
        require_room(self._budgets, [arm.name for arm in self.arms] * samples)

    def expected(self, samples: int) -> tuple[int, float | None]:
        """Return the expected tokens and, if every price is known, dollars for the trial."""
        tokens, usd = (
            samples * self._turns * sum(each.expected for each in estimates.values())
            for estimates in (self._tokens, self._usd)
        )
        return round(tokens), usd if self._usd.keys() == self._tokens.keys() else None

    @property
    def arms(self) -> list[Arm]:
        return [self.control, *self.changes]

    @property
    def server(self) -> str:
        job = self._sampler.job
        return job.server_of(self._fork.api) if job else self._sampler.client_for(self._fork).server

    def settle_arms(self) -> None:
        """Make the user's code the arm to test, if it has changed and no other change is given."""
        sampler = self._sampler
        if self._is_given or not sampler.has_code:
            return
        as_recorded = self.control._replace(runs_code=False)
        if sampler.job:
            # Its name keeps it out of the counts, since it is what the arms are chosen by.
            self.sampling.take([self.control._replace(name="probe")])
            has_changed = any(sample.differs for sample in self.sampling.samples)
        else:
            recorded = sampler.fork(as_recorded).agent
            has_changed = tools_have_changed(self.control.point, self._fork.agent, recorded)
        if has_changed:
            sampler.client_for(self._fork)
            name = "program" if sampler.job else "tools"
            self.changes = [Arm(name, self.control.point, f"your {name}, as now written")]
            self.control = as_recorded
        elif not self.changes:
            raise AgentloopError(
                "the program does as recorded, and no remedy fits that turn. Give a change to "
                "test, or a later --turn."
            )

    def sample(self, each: int, on_sample: Callable[[], object]) -> None:
        """Sample the arms in rounds, so that they stay level if the trial is cut short."""
        self.sampling.take(self.arms * each, on_sample)

    def count(self, arm: Arm) -> ArmCount:
        reactions = Counter(str(sample.reaction) for sample in self.sampling.taken[arm.name])
        return ArmCount(arm.name, arm.change, reactions.total(), **reactions)

    def proof(self) -> Proof:
        samples, point = self.sampling.samples, self.control.point
        conclusion, best, arms = compare_arms(*map(self.count, self.arms))
        if not arms[0].replies:
            failures = [sample.failure for sample in samples if sample.failure]
            if failures:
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

    def _assumed(self) -> Iterator[str]:
        """Yield how the control may differ from the recorded turn, and an arm from the control."""
        sampler = self._sampler
        if sampler.job and self.control.runs_code:
            return  # every request is the program's own
        yield from (shared := sampler.fork(self.control).assumed)
        if not self.control.runs_code:
            yield "The control is asked by the built-in loop, and gets the recorded results."
        elif sampler.functions:
            recorded = sampler.fork(self.control._replace(runs_code=False)).agent
            if recorded.definitions != self._fork.agent.definitions:
                yield "Every arm is offered the tools of --tools, and not the log's."
        for arm in () if sampler.job else self.changes:
            own = (text for text in sampler.fork(arm).assumed if text not in shared)
            yield from (f"Only in {arm.name}: {text}" for text in own)

    def _estimate(self, arm: Arm, fork: LoopFork) -> None:
        """Estimate the tokens and the dollars of one request of this arm."""
        agent, history, run = fork.agent, fork.history, arm.point.run
        replies = [estimate_tokens(each) for each in history if each["role"] == "assistant"]
        read = estimate_tokens([agent.system, agent.definitions, history])
        longest = agent.max_tokens or MAX_TOKENS
        usual = min(max([_SHORTEST_REPLY, *replies[-3:]]), longest)
        self._tokens[arm.name] = Estimate(read + usual, longest - usual)
        # A program asks for its recorded tier, even one that our loop does not send.
        settings = run.settings_at(len(run)) if self._sampler.job else agent.settings
        settings = settings | {"model": agent.model}
        usd, most = (
            price({"input_tokens": read, "output_tokens": written}, settings, host=run.start.host)
            for written in (usual, longest)
        )
        if usd is not None and most is not None:
            self._usd[arm.name] = Estimate(usd, most - usd)
