"""A Messages API on loopback, as strict as the real one, that keeps the requests it saw.

    with Loopback() as api: ...                       # the scripted arithmetic model
    with Loopback(overloaded(), calls(("search", {"q": "x"})), "Done.") as api: ...
    anthropic.Anthropic(base_url=api.url, api_key=KEY); cli(..., env=api.env); api.requests

Each request takes the next step, and the last step repeats. A step is text, a `Message`, a
`Failure` (with no status: a dropped connection), a `Response` to send as it is, `HANG`, or a
function from the request to any of those.
"""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentloop.agent.scripted import arithmetic
from agentloop.agent.scripted.server import say, strict_server
from agentloop.apis.base import Response
from agentloop.trace.events import Failure

KEY = "dummy-key-for-loopback"
HANG = object()


def calls(*pairs, text="", stop_reason=None):
    """A step that calls tools, each given as a name and its arguments."""
    return lambda _request: say(text, pairs, stop_reason)


def error(status, kind, message, **headers):
    """A step that fails, as in `error(429, "rate_limit_error", "Slow down", retry_after="0")`."""
    body = {"type": "error", "error": {"type": kind, "message": message}}
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Failure(status=status, error=kind, message=message, body=body, headers=headers)


def overloaded():
    return error(529, "overloaded_error", "Overloaded", retry_after_ms="1")


class Loopback(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, *steps):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.headers = [], []
        self.hanging = threading.Event()
        self._steps = steps or [arithmetic.reply]
        self._lock = threading.Lock()
        self._over = threading.Event()

    @property
    def env(self):
        return {**os.environ, "ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self.shutdown()
        self.server_close()

    def respond(self, request, headers):
        with self._lock:
            step = self._steps[min(len(self.requests), len(self._steps) - 1)]
            self.requests.append(request)
            self.headers.append(headers)
        step = step(request) if callable(step) else step
        if step is HANG:
            self.hanging.set()
            self._over.wait()
            return None
        if isinstance(step, Response):
            return step
        return strict_server(lambda _: say(step) if isinstance(step, str) else step)(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        response = self.server.respond(request, self.headers)
        if response is None:
            self.close_connection = True
            return
        # A content-length beyond the body makes a server that dies in mid-stream.
        headers = {"content-length": str(len(response.body)), **response.headers}
        self.close_connection = int(headers["content-length"]) > len(response.body)
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    def log_message(self, *_):
        pass
