"""Decides whether a request that ignores a run's latest reply is a sample or a branch.

Best-of-N and tree search leave replies behind on purpose, and each such request opens a run. A loop
that loses its replies looks much the same, and has to stay in one run to be diagnosed.
"""

from agentloop.apis.base import is_retryable
from agentloop.stitch.digests import Sent
from agentloop.stitch.messages import StitchedRun
from agentloop.trace.blocks import calls_in, holds_result, prose_in
from agentloop.trace.events import Failure, Message
from agentloop.trace.reminders import is_limit_notice
from agentloop.trace.turns import COMPLETE, forces_call, is_final

MOST_SAMPLES = 127
"""This many identical requests in a row may be samples. One more is a runaway."""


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
