"""Small logs for the tests of reports and sweeps."""

import io
import json
from pathlib import Path

from agentloop.trace.blocks import result_block, text_block
from agentloop.trace.events import End, Message, RunStart, Setup
from agentloop.trace.writer import TraceWriter

KEY = "sk-ant-api03-" + "k3y" * 12
NASTY = "</script><img src=x> ]]> a|b `c` *d* %0A\n::error::forged \x1b[31m\x00\u202e\ud800"
_LETTERS = str.maketrans("0123456789", "ghjkmnpqrs")
_START = 1_800_000_000


def conversation(steps, answer=None):
    """Messages in which each of `steps` is a query and what the search returned."""
    messages = [{"role": "user", "content": [text_block("Find the refund policy.")]}]
    for number, (query, result) in enumerate(steps):
        call = {"type": "tool_use", "id": f"c{number}", "name": "search", "input": {"q": query}}
        messages.append({"role": "assistant", "content": [call]})
        messages.append({"role": "user", "content": [result_block(call["id"], result)]})
    if answer:
        messages.append({"role": "assistant", "content": [text_block(answer)]})
    return messages


def progress(turns):
    words = [format(number * 7919, "x").translate(_LETTERS) for number in range(1, turns + 1)]
    return [(f"page {word}", f"The chapter on {word}.") for word in words]


def write_chat(path, steps):
    """A plain message list, which holds no ending, no time, no cost, and its keys unmasked."""
    Path(path).write_text(json.dumps(conversation(steps)))
    return path


def written(*events):
    file = io.BytesIO()
    writer = TraceWriter(file)
    for event in events:
        writer.write(event)
    return file.getvalue()


def write_trace(path, steps, outcome, *, name=None, model="model-a"):
    """A trace of ours in which a turn takes two seconds and costs a cent."""
    events = [RunStart(name=name, time=_START), Setup(changed={"model": model}, time=_START)]
    answer = "Refunds take a week." if outcome == "finished" else None
    for index, message in enumerate(conversation(steps, answer)):
        event = Message(index=index, producer="tool" if index else "user", **message)
        event.time = _START + (index + 1) // 2 * 2
        if event.role == "assistant":
            event.producer, event.usd = "model", 0.01
            event.usage = {"input_tokens": 90, "output_tokens": 10}
        events.append(event)
    if outcome:
        events.append(End(outcome=outcome, time=events[-1].time))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(written(*events))
    return path


def sound(path, turns=3, **options):
    return write_trace(path, progress(turns - 1), "finished", **options)


def runaway(path, repeats=12, query="refund policy", result="[]", **options):
    """Two useful turns, then the same call until the cap. Its onset is message 5, on line 9."""
    return write_trace(path, progress(2) + [(query, result)] * repeats, "capped", **options)


def unreadable(path):
    Path(path).write_text('{"type": "trace", "version": 99}\n')
    return path
