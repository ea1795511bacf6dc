"""Small runs for the diagnosis tests, as the events that a recorder would write."""

from agentloop.diagnosis.per_run import diagnose_events
from agentloop.diagnosis.settings import Settings
from agentloop.trace.blocks import call_block, result_block, text_block
from agentloop.trace.events import End, Failure, Message, Parent, RunStart
from agentloop.trace.history import History, spans_of, tool_choice_in

QUERY = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
TOPICS = "alder birch cedar elm fir hazel larch maple oak pine rowan spruce willow yew".split()


def tool(name, schema=None, description=""):
    return {"name": name, "description": description, "input_schema": schema or {"type": "object"}}


TOOLS = [tool("search", QUERY), tool("bash"), tool("write"), tool("status")]


def about(number):
    """A result that no other number shares, and that does not merely quote its query."""
    word = "".join("ghjkmnpqrs"[int(digit)] for digit in str(7919 * (number + 1)))
    return f"Chapter {word} covers {word[::-1]} and {word}ing."


class Run:
    """Opens with two useful calls, so that a loop added next has its onset at call 2."""

    def __init__(self, tools=TOOLS, *, requests=True, pace=1, warm_up=True, **settings):
        self.events = [RunStart(time=1000.0, origin="loop" if requests else None)]
        self.history, self.shown, self.messages = History(), [], 0
        self.requests, self.pace, self.time = requests, pace, 1000.0
        self.add(*self.history.setup({"tools": tools, "max_tokens": 100, **settings}))
        self.hear("Find the refund policy.")
        if warm_up:
            self.call("bash", {"command": "ls"}, "README.md")
            self.call("bash", {"command": "cat README.md"}, "A shop.")

    def add(self, *events):
        for event in events:
            event.time = self.time
            if isinstance(event, Message):
                event.index = self.messages
                self.shown.append(self.messages)
                self.messages += 1
            self.events.append(event)
        return self

    def set_up(self, **changes):
        """Change the settings of the requests to come. None takes one away."""
        settings = {**self.history.settings, **changes}
        kept = {key: value for key, value in settings.items() if value is not None}
        return self.add(*self.history.setup(kept))

    def wait(self, seconds):
        self.time += seconds
        return self

    def ask(self):
        self.time += self.pace
        return self.add(self.history.request(spans_of(self.shown))) if self.requests else self

    def reply(self, *content, stop="tool_use", **fields):
        fields = {"usage": {"input_tokens": 90, "output_tokens": 10}, **fields}
        if self.requests:
            fields |= {"tool_choice": tool_choice_in(self.history.settings), "stop_reason": stop}
        message = Message(role="assistant", producer="model", content=list(content), **fields)
        return self.ask().add(message)

    def use(self, name, arguments, call_id="c", **fields):
        block = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        return self.reply(text_block(f"Thought {self.messages}."), block, **fields)

    def results(self, *blocks):
        return self.add(Message(role="user", producer="tool", content=list(blocks)))

    def call(self, name, arguments, result, *, error=False, **fields):
        return self.use(name, arguments, **fields).results(
            result_block("c", result, is_error=error)
        )

    def search(self, result, query="refunds", **fields):
        return self.call("search", {"query": query}, result, **fields)

    def say(self, text, stop="end_turn", **fields):
        return self.reply(text_block(text), stop=stop, **fields)

    def hear(self, text, producer="user"):
        return self.add(Message(role="user", producer=producer, content=[text_block(text)]))

    def fail(self, status, error="api_error", message=""):
        return self.ask().add(Failure(status=status, error=error, message=message))

    def end(self, outcome, reason=None):
        return self.add(End(outcome=outcome, reason=reason))

    def times(self, count, step):
        """Take `step(run, number)` this many times."""
        for number in range(count):
            step(self, number)
        return self

    def verdict(self, **settings):
        (verdict,) = diagnose_events(self.events, "run.jsonl", "agentloop", Settings(**settings))
        return verdict


def family():
    """A run whose message 5 starts two sub-agents: `writer` ends well, and `researcher` loops."""
    tasks = {"researcher": "Find the policy.", "writer": "Draft a reply."}
    calls = [
        call_block(name, "task", {"subagent_type": name, "prompt": task})
        for name, task in tasks.items()
    ]
    parent = Run([*TOOLS, tool("task")]).reply(*calls)
    parent.results(result_block("researcher", "No luck."), result_block("writer", "Dear customer"))
    writer = Run(warm_up=False).say("Dear customer").end("finished")
    researcher = Run().times(9, lambda run, _: run.search("[]")).end("capped")
    for name, child in {"writer": writer, "researcher": researcher}.items():
        start, task = child.events[0], next(e for e in child.events if isinstance(e, Message))
        start.name, start.parent, start.depth = "a1b2c3d", Parent(run=0, turn=2), 1
        task.content = [text_block(tasks[name])]
    return parent.say("I could not find it.").end("finished"), writer, researcher
