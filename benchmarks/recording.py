"""What recording costs: time per turn early and late in a run, and the size of the trace.

A turn is all that the loop asks of the recorder: the limits and the guard, a request, a priced
reply with one call, the tool's start and end, and a result of 2 KB. The model and the tool take
no time. Each time is the median of the 19 turns around the one named.
For another program's agent, a turn is a request with the whole history, as bytes, and its
response. At turn 2,000 it is compared with only parsing that request. A trace of 200 turns is
compared with the messages of its last request. All times are CPU times.
"""

import gc
import random
import statistics
import tempfile
import time
from functools import partial
from itertools import count
from pathlib import Path

from clients import CLIENTS

from agentloop.agent.clients import connect
from agentloop.agent.config import Agent
from agentloop.agent.run import begin, first_message
from agentloop.agent.scripted.server import say
from agentloop.apis.anthropic import ANTHROPIC
from agentloop.capture.limits import Limits
from agentloop.capture.recorder import Recorder
from agentloop.capture.wiretap import Wiretap, run_blocking
from agentloop.diagnosis.settings import Settings
from agentloop.stitch.runs import Envelope
from agentloop.trace.blocks import result_block
from agentloop.trace.events import End, RunStart, ToolEnd, ToolStart
from agentloop.trace.jsontext import dumps, loads

WORDS = "order parcel refund the of was shipped to customer on with and invoice paid".split()


def read_page(number: int) -> str:
    """Read one page of the ledger."""
    return " ".join(random.Random(number).choices(WORDS, k=600))[:2048]


def record(path, turns, _skipped=0):
    """The seconds that each turn took, those of parsing (it has none), and the messages."""
    agent = Agent().with_tools([read_page])
    recorder = Recorder(path, "", Limits(turns + 1, 3600, None, guard=True), Settings())
    loop_run = begin(first_message("Read the ledger."), agent, recorder, connect("scripted", None))
    request = {"model": agent.model, "max_tokens": agent.max_tokens, "tools": agent.definitions}
    seconds = []
    for turn in range(turns):
        reply = say("On to the next page.", [("read_page", {"number": turn})])
        reply.usage = {"input_tokens": 600 * turn, "output_tokens": 40}
        reply.reply = {"id": f"msg_{turn:024}", "model": agent.model, "stop_sequence": None}
        call_id = reply.content[-1]["id"]
        results = [result_block(call_id, read_page(turn))]
        started = time.process_time()
        loop_run.decide(ANTHROPIC, {**request, "messages": loop_run.messages})
        loop_run.append(reply)
        recorder.record(ToolStart(id=call_id, name="read_page"), ToolEnd(id=call_id, seconds=0.1))
        loop_run.answer(results)
        seconds.append(time.process_time() - started)
    loop_run.close(End(outcome="finished"))
    return seconds, [], loop_run.messages


def pass_by(wiretap, client, request, response):
    """The seconds that it takes to record one exchange."""
    started = time.process_time()
    exchange = run_blocking(wiretap.begin("POST", client.path, request, Envelope()))
    exchange.start(200, {})
    exchange.add(response)
    exchange.finish()
    return time.process_time() - started


def time_to_parse(request):
    """Without collecting garbage or freeing the result, either of which would flatter the ratio."""
    gc.disable()
    started = time.process_time()
    _kept = loads(request)
    seconds = time.process_time() - started
    gc.enable()
    return seconds


def listening(path):
    return Wiretap(Recorder(path, "", Limits(guard=True), Settings()), RunStart(origin="sdk"))


def overhear(client, path, turns, skipped=0, *, rewrites=False, as_value=False):
    """The same run on one API, as the proxy and the SDK wrapper come to know it.

    The `skipped` turns come as the history of the first request, which spares minutes.
    A client that `rewrites` changes its first message each time, so no two requests begin alike.
    Anthropic's SDK hands the wrapper each request `as_value`, and not as bytes.
    """
    wiretap, history, seconds, parsing = listening(path), [client.opening], [], []
    for turn in range(turns):
        reply, news = client.turn(turn, read_page(turn))
        if turn >= skipped:
            request = dumps({**client.settings, client.history_key: history})
            if rewrites:
                request = request.replace(b"Read the ledger.", b"Read the ledger: %d." % turn)
            body = loads(request) if as_value else request
            seconds.append(pass_by(wiretap, client, body, dumps(reply)))
            parsing.append(time_to_parse(request))
        history += news
    wiretap.recorder.close()
    return seconds, parsing, history[: -len(news)]


def follow_thread(path, turns):
    """The seconds for each turn of a run whose history the server holds."""
    client, wiretap, seconds = CLIENTS["openai-responses"], listening(path), []
    asked = {"input": [client.opening]}
    for turn in range(turns):
        reply, news = client.turn(turn, read_page(turn))
        seconds.append(pass_by(wiretap, client, dumps(client.settings | asked), dumps(reply)))
        asked = {"input": news[-1:], "previous_response_id": reply["id"]}
    wiretap.recorder.close()
    return seconds


def typical(seconds):
    """In milliseconds."""
    return statistics.median(seconds[-19:]) * 1000


def over_parsing(run):
    """Of sums, so that a rare slow turn counts. The first turn brought the skipped history."""
    seconds, parsing, _ = run
    return sum(seconds[1:]) / sum(parsing[1:])


def main():
    agents = {"our loop": record} | {
        name: partial(overhear, each) for name, each in CLIENTS.items()
    }
    agents["anthropic, wrapped"] = partial(agents["anthropic"], as_value=True)
    print(
        f"{'':18}{'ms at turn 10':>14}{'200':>8}{'2,000':>8}{'/ parsing':>11}"
        f"{'if rewritten':>14}{'trace / messages':>18}"
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, f"{number}.jsonl") for number in count())
        for name, agent in agents.items():
            runs = [agent(next(paths), turn + 10, turn - 10) for turn in (10, 200, 2000)]
            early, middle, late = (typical(seconds) for seconds, _, _ in runs)
            ratios = f"{'':25}"
            if runs[-1][1]:
                rewritten = agent(next(paths), 2004, 1998, rewrites=True)
                ratios = f"{over_parsing(runs[-1]):11.2f}{over_parsing(rewritten):14.2f}"
            *_, messages = agent(sized := next(paths), 200)
            size = sized.stat().st_size / len(dumps(messages))
            print(f"{name:18}{early:14.2f}{middle:8.2f}{late:8.2f}{ratios}{size:18.2f}")
        seconds = follow_thread(next(paths), 4000)
    print(
        f"A history that the server holds: {typical(seconds[:410]):.2f} ms at turn 400, "
        f"{typical(seconds):.2f} ms at turn 4,000, {sum(seconds):.1f} s in all"
    )


if __name__ == "__main__":
    main()
