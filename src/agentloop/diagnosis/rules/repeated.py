"""Rules for the cause `repeated_calls`: the model repeats calls though nothing forces it to."""

from collections import Counter
from itertools import pairwise

from agentloop.diagnosis.features.phrases import HANDOFF_NAME
from agentloop.diagnosis.rules import summaries
from agentloop.diagnosis.rules.rule import Reason, rule
from agentloop.diagnosis.rules.summaries import name_of, quote, repeated, show_call, show_calls
from agentloop.diagnosis.run_status import RunStatus
from agentloop.diagnosis.scoring import OPEN, WAITING
from agentloop.diagnosis.stalls import Stall
from agentloop.diagnosis.steps import Step
from agentloop.diagnosis.thresholds import Thresholds
from agentloop.trace.jsontext import show
from agentloop.trace.text import count
from agentloop.trace.usage import tokens_in


@rule("repeated_calls", 5, "one request is sent again and again", needs="requests")
def resent_request(run: RunStatus) -> Reason | None:
    """One request is sent 128 times in a row, and none of its replies is ever used.

    Fewer may be samples of one prompt. So may any number that are concurrent, that force a tool,
    that name different conversations, or that get a plain answer to an opening prompt.

    Fix: add each reply to the history, and a result for each of its calls, before asking again. If
    these are samples, give each its own conversation id.
    """
    if not (sent := run.resending):
        return None
    summary = f"The same request was sent {sent.length:,} times in a row, with no reply used."
    return Reason(summary, start=sent.first.start)


@rule("repeated_calls", 30, "the model is not shown its earlier calls", needs="requests")
def broken_history(run: RunStatus) -> Reason | None:
    """The model asks again because it was never shown that it had asked.

    The next request leaves out the turn or its result, gives the result under another id, or
    flattens it to plain text; the task is sent again after every result; or the server counts no
    more input as the history grows. Trimming older turns does not count, and nor does a harness
    that always retells its history as text.

    Fix: append the assistant turn unchanged, then one tool_result for each call id, in the very
    next message.
    """
    stall, facts = run.stall, run.facts
    broken, context = facts.context.broken, facts.context
    if turn := stall.mostly_turns(lambda turn: turn.calls and turn.number in broken):
        how = broken[turn.number]
        when = summaries.turns_where(stall, lambda each: broken.get(each.number) == how)
        call = show_call(turn.calls[0].call)
        return Reason(f"{when} the model made a call such as {call}, but the next request {how}.")
    claim = "the task was sent again after the result, and the model began it again"
    if resent := summaries.most_turns(
        stall, lambda turn: turn.calls and turn.followup == facts.task != "", claim
    ):
        return resent._replace(fix="Add the task to the history once, and not on every turn.")
    sizes = {tokens_in(turn.reply.usage).context for turn in stall.turns}
    is_flat = len(sizes) == 1 and max(sizes) > 100 and max(sizes) % 50  # or it is a mock's figure
    is_whole = stall.calls and stall.first.number == 0 and context.has_requests
    if not (is_flat and is_whole and context.holds(stall.first.turn.last_message)):
        return None
    return Reason(
        f"The history grew, yet the server counted {count(max(sizes), 'input token')} on each of "
        f"the last {count(len(stall.turns), 'turn')}.",
        "Check the server or the adapter in front of the model: it seems to drop the history.",
        assumed="A constant count of input tokens reads as a history that was dropped.",
    )


@rule("repeated_calls", 15, "agents pass the task round in a circle")
def handoff_cycle(run: RunStatus) -> Reason | None:
    """Agents hand a task to each other in a circle, and each hand-off takes effect.

    An agent is known by the name that the log gives it, or by the opening of its system prompt.

    Fix: say in the agents' instructions which one owns this request, and let no agent hand a task
    back unchanged. The hand-offs themselves work.
    """
    stall = run.stall
    handoffs = [call for call in stall.calls if call.finishing and not call.failed]
    named = (turn.turn.speaker for turn in stall.final if turn.calls)
    speakers = [*dict.fromkeys(filter(None, named))]
    routes = {call.fingerprint.family: call for call in handoffs if call.name in HANDOFF_NAME}
    changes = sum(one.turn.speaker != other.turn.speaker for one, other in pairwise(stall.final))
    if changes > 2 and len(speakers) > 1 and handoffs:
        who = " and ".join(map(quote, speakers[:4]))
    elif len(routes) > 1 and len(handoffs) > len(routes) and not speakers:
        who = "Agents"
    else:
        return None
    calls = ", ".join(show_calls([*(routes.values() or handoffs[-1:])][:3]))
    when = summaries.calls_where(stall, lambda call: call.finishing)
    return Reason(f"{who} pass the task round. {when} there was a hand-off: {calls}.")


@rule("repeated_calls", 90, "each agent hands the task to a new one")
def recursive_delegation(run: RunStatus) -> Reason | None:
    """Each run hands its task to a new one, and none returns.

    No one conversation repeats anything. A run counts as started by a call when its prompt holds an
    argument of that call, so this needs a log of requests.

    Fix: take the tool away from sub-agents, or limit how deep it may nest.
    """
    last = run.stalls.recent[-1] if run.is_over else None
    is_deep = run.facts.start.depth >= run.stalls.repeats - 1
    if not (is_deep and last and last.row is OPEN and last.calls):
        return None
    step = last.calls[0]
    summary = (
        f"This run was started through {count(run.facts.start.depth, 'nested call')}, none of "
        f"which had returned, and it ends in another: {show_call(step.call)}."
    )
    return Reason(summary, tool=name_of(step), start=last.start)


@rule("repeated_calls", 48, "a result is trimmed away, and fetched again", needs="requests")
def evicted_result(run: RunStatus) -> Reason | None:
    """A result is trimmed from the context, fetched again, and trimmed again.

    The model is right to ask: the answer is no longer in front of it. Fetching a trimmed result
    once more is healthy.

    Fix: keep the result of the tool in the context, or shrink it so that it can stay.
    """
    stall = run.stall
    if not stall.mostly(lambda step: step.evicted and not step.failed, share=Thresholds.some):
        return None
    step = max((step for step in stall.calls if step.evicted), key=lambda step: len(step.text))
    when = summaries.calls_where(stall, lambda step: step.evicted)
    claim = "the model fetched a result that had been trimmed from its context, such as that of"
    return Reason(f"{when} {claim} {show_call(step.call)}.", tool=name_of(step))


@rule("repeated_calls", 71, "polling while nothing changes")
def busy_polling(run: RunStatus) -> Reason | None:
    """The model checks on something pending over and over, and nothing changes.

    It takes 20 unchanged checks under 30 seconds apart, or 100 at any pace. A sleep
    that the call asks for counts as time, and a count or percentage that advances is progress.

    Fix: wait inside the tool, with back-off, and return on a change or at a time limit.
    """
    stall = run.stall
    if not stall.mostly_turns(lambda turn: turn.row.name == WAITING.name):
        return None
    step = stall.mostly(lambda step: step.kind == "pending", share=0) or stall.culprit()
    assumed = "The call or its result reads as waiting for something."
    return _with_polling_hint(stall, step)._replace(assumed=assumed)


@rule("repeated_calls", 58, "new edits, but the same outcome", is_symptom=True, calls_differ=True)
def unchanged_outcome(run: RunStatus) -> Reason | None:
    """The model keeps trying new edits, and the check after each comes out the same.

    No edit is an exact repeat, so refusing duplicates would not help. An outcome that improves,
    however slowly, is progress.

    Fix: check that the edits reach what is checked. Have the agent stop and report after a few
    attempts that leave the result unchanged.
    """
    stall = run.stall
    steps = (step for turn in stall.turns for step in turn.calls)
    edits = [step for step in steps if step.call_fact in ("redraft", "attempt") and not step.failed]
    checks = [step for step in stall.calls if step.is_repeat]
    check = max(checks, key=lambda step: stall.repeats_of(step).times, default=None)
    if check is None or not 2 < stall.repeats_of(check).times <= 2 * len(edits):
        return None
    attempt = show_call(edits[-1].call, 60)
    return repeated(stall, check, f"New attempts, such as {attempt}, did not change that.")


@rule("repeated_calls", 73, "only a number changes", calls_differ=True)
def counting_arguments(run: RunStatus) -> Reason | None:
    """Only a number in the call changes, and nothing comes of it.

    That is paging past the end, sweeping a file again, clicking a dead button under new references,
    or saving one text under numbered names. Ids that the run read somewhere are batch work.

    Fix: change the tool so that it says when there is no more, or that the call had no effect.
    """
    pattern = run.stall.calls[-1].fingerprint.pattern if run.stall.calls else None
    return summaries.most_calls(
        run.stall,
        lambda step: step.fingerprint.pattern == pattern and not (step.same_call or step.failed),
        "the model made calls that differ only in a number, such as {call}",
    )


@rule("repeated_calls", 74, "several calls go round in a cycle", is_symptom=True)
def call_cycle(run: RunStatus) -> Reason | None:
    """Several calls go round, in a regular order or not, and each gets the result it got before.

    A new edit between two test runs is progress. Writing the same file again is not.

    Fix: tell the model, and then stop, when a whole round of calls brings no new result.
    """
    stall = run.stall
    families = Counter(step.fingerprint.family for step in stall.calls)
    if len(families) < 2 or max(families.values()) > Thresholds.nearly_all * families.total():
        return None
    is_one_result = len({step.result.key for step in stall.calls}) == 1
    if stall.mostly(
        lambda step: not step.same_call, share=Thresholds.some if is_one_result else Thresholds.most
    ):
        return None
    steps = [*{step.fingerprint.family: step for step in stall.calls}.values()]
    listed = ", ".join(show_calls(steps[:3])) + (", …" if steps[3:] else ".")
    claim = f"{len(steps)} calls went round with nothing new: {listed}"
    return repeated(stall, stall.culprit(), claim)


@rule("repeated_calls", 75, "one call in different words", is_symptom=True, calls_differ=True)
def reworded_call(run: RunStatus) -> Reason | None:
    """One call comes back in other words, or as another draft, and brings nothing new.

    Case, spacing, punctuation, comments and word order are cosmetic. Different targets that happen
    to get the same result are batch work.

    Fix: change the tool so that it says when a call has brought nothing new, and what to try
    instead. Give the model a way to report that it cannot finish.
    """
    stall = run.stall
    if not stall.calls:
        return None
    last = stall.mostly(lambda step: step.failed, share=Thresholds.some) or stall.calls[-1]
    wordings = {each.fingerprint.key: each for each in stall.calls if each.name == last.name}
    is_one_call = stall.mostly(
        lambda step: step.fingerprint.key == last.fingerprint.key, share=Thresholds.nearly_all
    )
    if is_one_call or len(wordings) < 2:
        return None
    when = summaries.calls_where(stall, lambda step: step.name == last.name)
    examples = " and ".join(show_calls([*wordings.values()][-2:], 60))
    claim = f"the model called {name_of(last)} in varying ways, as in {examples}"
    return Reason(f"{summaries.stuck_on(last)} {when} {claim}.", tool=name_of(last))


@rule("repeated_calls", 76, "the same error each time", is_symptom=True)
def same_error(run: RunStatus) -> Reason | None:
    """The same valid call meets the same error, which will not clear by itself.

    Fix: change the error that the tool returns, so that it shows the call that would work, or says
    that none will. Stop after a few failures in a row.
    """
    step = run.stall.culprit() if run.stall.calls else None
    return repeated(run.stall, step) if step and step.failed else None


@rule("repeated_calls", 77, "an empty result each time")
def empty_result(run: RunStatus) -> Reason | None:
    """The same call returns a blank, a null or an empty list, which the model takes for a glitch.

    Fix: change the tool so that it says in words what happened, such as that nothing matched, and
    what to try instead. Refuse exact duplicates.
    """
    step = run.stall.mostly(lambda step: step.kind == "empty")
    return _with_polling_hint(run.stall, step) if step else None


@rule("repeated_calls", 78, "the same result each time", is_symptom=True)
def ignored_result(run: RunStatus) -> Reason | None:
    """The same call gets the same result, which is still in view.

    Often the result lacks what was asked for: a list cut to one item, a placeholder. A fresh
    receipt id, timestamp or counter is not news. A call that writes or sends did so every time.

    Fix: check that the tool returns all that the model is after. If it does, make its result say
    that the work is done, and refuse exact duplicates. If it writes, make it idempotent.
    """
    return _with_polling_hint(run.stall, run.stall.culprit()) if run.stall.calls else None


def _with_polling_hint(stall: Stall, step: Step) -> Reason:
    """Return a reason that suggests `polling`, if the stall only repeats calls to one tool."""
    name, steps = step.name, (each for turn in stall.turns if turn.weight for each in turn.calls)
    fits = name and all(each.same_call and each.name == name for each in steps)
    setting = f"polling = {{ {show(name)} = {stall.length * 2} }}"
    return repeated(stall, step)._replace(silence=setting if fits else None)
