"""The agent loop: ask the model, run the tools that it calls, and go round.

The model keeps no state. All that it knows at any turn is what the request holds.
"""

from agentloop.agent.clients import ModelClient, ask, refuses_forcing
from agentloop.agent.config import Agent
from agentloop.agent.dispatch import dispatch
from agentloop.agent.messages import LoopRun
from agentloop.agent.waiting import Waiter
from agentloop.trace.blocks import calls_in
from agentloop.trace.events import End, Failure
from agentloop.trace.fields import non_empty_fields
from agentloop.trace.jsontext import Json
from agentloop.trace.turns import COMPLETE, was_cut_off, was_paused


def run_loop(client: ModelClient, agent: Agent, run: LoopRun, waiter: Waiter) -> End:
    """Go round until the run ends. A limit or the guard ends it from outside, with `Halt`."""
    mode = agent.tool_choice
    while True:
        # 1. Build the request. A forced model must call a tool, so it cannot give the
        #    plain answer that ends the loop: forcing every turn is the classic runaway.
        forced = mode == "always" or (mode == "first" and run.turns == 0)
        request: Json = {
            **agent.settings,
            **non_empty_fields(model=agent.model, max_tokens=agent.max_tokens, system=agent.system),
            "messages": run.messages,
            **client.api.streaming(),
        }
        if agent.definitions:
            request["tools"] = agent.definitions
            request["tool_choice"] = {"type": "any" if forced else "auto"}
            if forced and agent.forced_tool:
                request["tool_choice"] = {"type": "tool", "name": agent.forced_tool}

        # 2. Call the model. `ask` checks the limits, and retries a failure that may clear.
        reply = ask(client, request, run, waiter)
        if isinstance(reply, Failure):
            if forced and mode == "first" and refuses_forcing(reply):
                run.note(f"{agent.model} refuses a forced tool call, so tool_choice is now auto.")
                mode = "auto"
                continue
            return End(outcome="failed", reason=reply.error, detail=reply.message)

        # 3. Append the turn unchanged: its call ids and thinking signatures are checked.
        run.append(reply)

        # 4. Read why the model stopped.
        stop, calls = reply.stop_reason, calls_in(reply)
        cut_off = was_cut_off(reply)
        if was_paused(reply):
            continue  # the server has more to do on this turn
        if stop in COMPLETE and not calls:
            return End(outcome="finished", reason=stop)  # the normal exit
        if cut_off and not calls:
            return End(outcome="failed", reason=stop, detail=f"The answer was cut off ({stop}).")
        if stop not in COMPLETE and not cut_off:  # a refusal, or a reason that we do not know
            detail = f"The stop reason was {stop or 'missing'}."
            return End(outcome="failed", reason=stop, detail=detail)

        # 5. Answer every call, in order, in one message. A call that is invalid or cut off
        #    is not run, and it gets an error result, as does one that raises or hangs.
        results = dispatch(calls, agent, run, waiter, cut_off=cut_off)
        run.answer(results)

        # 6. The other exit: an accepted call of the finish tool.
        for call, result in zip(calls, results, strict=True):
            if call.name == agent.finish_tool and not result.get("is_error"):
                work = {"payload": call.arguments}
                return End(outcome="finished", reason="finish_tool", work=work)
