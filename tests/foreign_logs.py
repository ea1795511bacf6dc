"""One small run in each format that other programs write: `ls` is called and gives `a.txt`."""

import json
from pathlib import Path

from agentloop.importers.load import open_log
from agentloop.importers.sources import find_sources
from agentloop.trace.events import Message

ARGUMENTS = {"command": "ls"}
ASK = {"role": "user", "content": "List the files."}
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "bash", "input": ARGUMENTS}
TOOL_RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "a.txt"}
FUNCTION_CALL = {
    "type": "function_call",
    "call_id": "c1",
    "name": "bash",
    "arguments": json.dumps(ARGUMENTS),
}
FUNCTION_OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "a.txt"}


def calling(*ids, arguments='{"command": "ls"}'):
    calls = [{"id": id, "function": {"name": "bash", "arguments": arguments}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def answering(id, content="a.txt"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def claude_line(kind, content, message_id=None, **fields):
    message = {"role": kind, "content": content, "id": message_id}
    return {"type": kind, "message": message, **fields}


def codex_line(kind, **payload):
    return {"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload}


LOGS = {
    "openai-chat": [ASK, calling("c1"), answering("c1")],
    "anthropic-chat": [
        ASK,
        {"role": "assistant", "content": [TOOL_USE]},
        {"role": "user", "content": [TOOL_RESULT]},
    ],
    "openai-responses": [ASK, FUNCTION_CALL, FUNCTION_OUTPUT],
    "codex": [
        codex_line("session_meta", id="s"),
        codex_line("response_item", **ASK),
        codex_line("response_item", **FUNCTION_CALL),
        codex_line("response_item", **FUNCTION_OUTPUT),
    ],
    "claude-code": [
        claude_line("user", "List the files.", uuid="1", sessionId="s"),
        claude_line("assistant", [TOOL_USE], uuid="2", sessionId="s"),
        claude_line("user", [TOOL_RESULT], uuid="3", sessionId="s"),
    ],
    "claude-code-stream": [
        {"type": "system", "subtype": "init", "session_id": "s"},
        claude_line("assistant", [TOOL_USE]),
        claude_line("user", [TOOL_RESULT]),
    ],
    "atif": {
        "schema_version": "ATIF-v1.6",
        "steps": [
            {"source": "user", "message": "List the files."},
            {
                "source": "agent",
                "tool_calls": [
                    {"tool_call_id": "c1", "function_name": "bash", "arguments": ARGUMENTS}
                ],
                "observation": {"results": [{"source_call_id": "c1", "content": "a.txt"}]},
            },
        ],
    },
    "inspect": {
        "eval": {"task": "files", "model": "m"},
        "samples": [
            {
                "id": 1,
                "messages": [
                    ASK,
                    {
                        "role": "assistant",
                        "id": "m1",
                        "tool_calls": [{"id": "c1", "function": "bash", "arguments": ARGUMENTS}],
                    },
                    answering("c1", "attachment://9f"),
                ],
                "attachments": {"9f": "a.txt"},
            }
        ],
    },
    "swe-agent": {
        "trajectory": [{"action": "ls\n", "response": "Look.", "observation": "a.txt"}],
        "history": [ASK],
        "info": {},
    },
    "mini-swe-agent": {
        "trajectory_format": "mini-swe-agent-1",
        "messages": [
            ASK,
            {"role": "assistant", "content": "Look.\n```bash\nls\n```"},
            {"role": "user", "content": "a.txt"},
        ],
    },
    "tau2": {
        "simulations": [
            {
                "task_id": "7",
                "messages": [
                    ASK,
                    {
                        "role": "assistant",
                        "tool_calls": [{"id": "c1", "name": "bash", "arguments": ARGUMENTS}],
                    },
                    {"role": "tool", "id": "c1", "content": "a.txt", "error": False},
                ],
            }
        ]
    },
}


def as_lines(values, **options):
    return "".join(json.dumps(value, **options) + "\n" for value in values).encode()


class Read:
    """All that comes of reading some bytes, or a value as JSON, from a file."""

    def __init__(self, content):
        Path("log").write_bytes(content if type(content) is bytes else json.dumps(content).encode())
        (source,) = find_sources(["log"])
        with open_log(source) as log:
            self.events = list(log.events)
        self.format, self.problems, self.path = log.format, log.problems, log.path
        self.messages = self.all(Message)
        self.producers = [message.producer for message in self.messages]

    def all(self, kind):
        return [event for event in self.events if type(event) is kind]
