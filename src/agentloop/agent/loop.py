"""The agent loop: ask the model, run the tools that it calls, and go round.

The model keeps no state. All that it knows at any turn is what the request holds.
"""

from functools import partial

from anthropic import Anthropic

from agentloop.agent.attempts import ask, refuses_forcing
from agentloop.agent.config import Agent
from agentloop.agent.conversation import Conversation
from agentloop.agent.dispatch import dispatch
from agentloop.agent.waiting import Waiter
from agentloop.trace.blocks import calls_in
from agentloop.trace.events import End, Failure
from agentloop.trace.jsontext import Json
from agentloop.trace.toolbox import CUT_OFF, PAUSED

COMPLETE = ("tool_use", "end_turn", "stop_sequence")


def run_loop(client: Anthropic, agent: Agent, chat: Conversation, waiter: Waiter) -> End:
    """Go round until the run ends. A limit or the guard ends it from outside, with `Halt`."""
    mode = agent.tool_choice
    while True:
        # 1. Build the request. A forced model must call a tool, so it cannot give the
        #    plain answer that ends the loop: forcing every turn is the classic runaway.
        forced = mode == "always" or (mode == "first" and chat.turns == 0)
        request: Json = {
            "model": agent.model,
            "max_tokens": agent.max_tokens,
            "messages": chat.messages,
            "stream": True,
        }
        if agent.system:
            request["system"] = agent.system
        if agent.tools:
            request["tools"] = agent.definitions
            request["tool_choice"] = {"type": "any" if forced else "auto"}

        # 2. Call the Messages API, taking the response raw so that nothing is tidied away.
        #    `ask` checks the limits, and repeats an attempt that may yet succeed.
        send = partial(client.messages.with_streaming_response.create, **request)
        reply = ask(send, request, chat, waiter)
        if isinstance(reply, Failure):
            if forced and mode == "first" and refuses_forcing(reply):
                chat.note(f"{agent.model} refuses a forced tool call, so tool_choice is now auto.")
                mode = "auto"
                continue
            return End(outcome="failed", reason=reply.error, detail=reply.message)

        # 3. Append the turn unchanged: its call ids and thinking signatures are checked.
        chat.append(reply)

        # 4. Read why the model stopped.
        stop, calls = reply.stop_reason, calls_in(reply)
        cut_off = stop in CUT_OFF
        if stop in PAUSED:
            continue  # `pause_turn` or `compaction`: the server has more to do on this turn
        if stop in COMPLETE and not calls:
            return End(outcome="finished", reason=stop)  # the normal exit
        if cut_off and not calls:
            return End(outcome="failed", reason=stop, detail=f"The answer was cut off ({stop}).")
        if stop not in COMPLETE and not cut_off:  # a refusal, or a reason that we do not know
            return End(outcome="failed", reason=stop, detail=f"The stop reason was {stop}.")

        # 5. Answer every call, in order, in one message. A call that is invalid or cut off
        #    is not run, and it gets an error result, as does one that raises or hangs.
        results = dispatch(calls, agent, chat, waiter, cut_off=cut_off)
        chat.answer(results)

        # 6. The other exit: an accepted call of the finish tool.
        for call, result in zip(calls, results, strict=True):
            if call.name == agent.finish_tool and not result.get("is_error"):
                work = {"payload": call.arguments}
                return End(outcome="finished", reason="finish_tool", work=work)
