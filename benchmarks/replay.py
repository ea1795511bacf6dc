"""Whether the order in which a program asks for its runs slows a replay or a fork.

The figure is agentloop's own CPU time, without the program's. Name some cases to run only those.
"""

import json
import os
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RUNS = 1000
CASES = {
    "distinct": lambda number: f"Look up order {number}.",
    "stamped": lambda number: f"Request {uuid.uuid4()}: look up order {number}.",
    "one-opening": lambda _: "Look up the next order.",
}
MASK = r"Request \S+"


def agent(case, step):
    """Each run makes one call, and is answered."""
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"

    def ask(messages):
        tools = [{"name": "look", "input_schema": {"type": "object"}}]
        body = {"model": "m", "max_tokens": 9, "tools": tools, "messages": messages}
        with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
            return json.load(response)["content"]

    for number in range(RUNS)[::step]:
        task = {"role": "user", "content": CASES[case](number)}
        (call,) = ask([task])
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": f"No. {number}."}
        ask([task, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}])


class Model(BaseHTTPRequestHandler):
    requests = 0

    def do_POST(self):
        from agentloop.agent.scripted.server import say
        from agentloop.apis.anthropic import ANTHROPIC

        Model.requests += 1
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = say("Done.") if request["messages"][1:] else say(calls=[("look", {})])
        response = ANTHROPIC.write_reply(reply, request)
        self.send_response(response.status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(response.body)

    def log_message(self, *_):
        pass


def measure(case, url):
    # The agent is this file too, and has no need of these.
    from agentloop.capture.limits import Limits
    from agentloop.capture.program import Job, record_program
    from agentloop.capture.proxy.routes import RoutingOptions
    from agentloop.capture.recorder import Recorder
    from agentloop.replay.comparison import Comparison
    from agentloop.replay.fork import ForkPoint
    from agentloop.replay.fork_program import ProgramFork
    from agentloop.replay.recorded import LoadedLog
    from agentloop.replay.replay_program import replay_program

    def replay(command):
        runs = LoadedLog.load(case, print).runs
        assert replay_program(runs, command, Comparison([MASK]), RoutingOptions()).status == 0

    def fork(command):
        Model.requests = 0
        point = ForkPoint.choose(LoadedLog.load(case, print), 0, 1, [])
        job, program = Job.plan(command, RoutingOptions(base_url=url)), ProgramFork(point, print)
        _, verdict = program.carry_out(job, Recorder(None, "fork", Limits()))
        assert (Model.requests, verdict.outcome, program.doubt) == (1, "finished", None)

    forward, backward = ([sys.executable, __file__, "--agent", case, step] for step in ("1", "-1"))
    record_program(
        Job.plan(forward, RoutingOptions(base_url=url)), Recorder(Path(case), "", Limits())
    )
    for work in (replay, fork):
        seconds = []
        for command in (forward, backward):
            began = time.process_time()
            work(command)
            seconds.append(time.process_time() - began)
        print(
            f"{case:12} {work.__name__:7} in order {seconds[0]:5.1f} s, "
            f"reversed {seconds[1]:5.1f} s: {seconds[1] / seconds[0]:.2f} times",
            flush=True,
        )


def main(cases):
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Model) as server,
        tempfile.TemporaryDirectory() as at,
    ):
        os.chdir(at)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for case in cases:
            measure(case, f"http://127.0.0.1:{server.server_port}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--agent"]:
        agent(sys.argv[2], int(sys.argv[3]))
    else:
        main(sys.argv[1:] or CASES)
