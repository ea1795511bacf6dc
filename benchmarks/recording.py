"""What recording costs: time per turn early and late in a run, and the size of the trace.

A turn is all that the loop asks of the recorder: the limits and the guard, a request, a priced
reply with one call, the tool's start and end, and a result of 2 KB. The model and the tool take
no time. Each figure is the median of the 19 turns around the one named, over five runs.
For another program's agent, a turn is a request with the whole history, and its response.
"""

import random
import statistics
import tempfile
import time
from pathlib import Path

from agentloop.agent.config import Agent
from agentloop.agent.run import begin, first_message
from agentloop.agent.scripted.server import say
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Recorder
from agentloop.capture.wiretap import Wiretap
from agentloop.diagnosis.settings import Settings
from agentloop.trace.blocks import result_block
from agentloop.trace.events import End, RunStart, ToolEnd, ToolStart
from agentloop.trace.jsontext import dumps

WORDS = "order parcel refund the of was shipped to customer on with and invoice paid".split()


def read_page(number: int) -> str:
    """Read one page of the ledger."""
    return " ".join(random.Random(number).choices(WORDS, k=600))[:2048]


def record(path, turns):
    """The seconds that each turn took, and the messages."""
    agent = Agent().with_tools([read_page])
    recorder = Recorder(path, "", Limits(turns + 1, 3600, None, guard=True), Settings())
    loop_run = begin(first_message("Read the ledger."), agent, recorder)
    request = {"model": agent.model, "max_tokens": agent.max_tokens, "tools": agent.definitions}
    seconds = []
    for turn in range(turns):
        reply = say("On to the next page.", [("read_page", {"number": turn})])
        reply.usage = {"input_tokens": 600 * turn, "output_tokens": 40}
        reply.reply = {"id": f"msg_{turn:024}", "model": agent.model, "stop_sequence": None}
        call_id = reply.content[-1]["id"]
        results = [result_block(call_id, read_page(turn))]
        started = time.perf_counter()
        loop_run.decide(ANTHROPIC, {**request, "messages": loop_run.messages})
        loop_run.append(reply)
        recorder.record(ToolStart(id=call_id, name="read_page"), ToolEnd(id=call_id, seconds=0.1))
        loop_run.answer(results)
        seconds.append(time.perf_counter() - started)
    loop_run.close(End(outcome="finished"))
    return seconds, loop_run.messages


def overhear(path, turns):
    """The same run, as the proxy and the SDK wrapper come to know it."""
    _, messages = record(path.with_suffix(".source"), turns)
    wiretap = Wiretap(Recorder(path, "", Limits(guard=True), Settings()), RunStart(origin="sdk"))
    seconds = []
    for turn in range(turns):
        body = {"model": "m", "max_tokens": 100, "messages": messages[: 2 * turn + 1]}
        reply = dumps({**messages[2 * turn + 1], "stop_reason": "tool_use"})
        started = time.perf_counter()
        exchange = wiretap.begin(ANTHROPIC, body, {})
        exchange.start(200, {})
        exchange.add(reply)
        exchange.finish()
        seconds.append(time.perf_counter() - started)
    wiretap.recorder.close()
    return seconds, messages


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name, agent in (("our loop", record), ("another agent", overhear)):
            runs = [agent(Path(folder, f"{name}{number}.jsonl"), 2010)[0] for number in range(5)]
            for turn in (10, 200, 2000):
                around = [each for seconds in runs for each in seconds[turn - 9 : turn + 10]]
                print(f"{f'{name}, turn {turn:,}':27}{statistics.median(around) * 1000:6.2f} ms")
        path = Path(folder, "sized.jsonl")
        _, messages = record(path, 200)
        ratio = path.stat().st_size / len(dumps(messages))
        print(f"{'200-turn trace / messages':27}{ratio:6.2f} times")


if __name__ == "__main__":
    main()
