"""Real commands and agents, forked from a process that has already imported what they need.

Starting each afresh would take most of the suite's time. `PYTHON` starts an agent this way, in a
test that has the `cli` or `warm` fixture. A test of signals or of start-up uses `sys.executable`.
"""

import atexit
import faulthandler
import gc
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir
from uuid import uuid4

import relay

SLOW = """
anthropic anthropic.lib.tools anyio._backends._asyncio boto3 cryptography.x509 google.genai
httpcore2 jsonschema openai.resources.chat openai.resources.responses rich.progress yaml
"""
PATIENCE = 120
_ADDRESS = str(Path(gettempdir(), f"agentloop-tests-{uuid4().hex[:12]}"))
PYTHON = [sys.executable, "-S", relay.__file__, _ADDRESS]


class Warm:
    def __init__(self):
        self._python = _settings_of_python(os.environ)
        self._home = TemporaryDirectory()
        with socket.create_server(_ADDRESS, family=socket.AF_UNIX) as listener:
            self._server = subprocess.Popen(
                [sys.executable, __file__, str(listener.fileno())],
                stdin=subprocess.PIPE,  # which closes when the tests end, however they do
                pass_fds=[listener.fileno()],
                env={**self._python, "HOME": self._home.name},
            )

    def can_run(self, options):
        """Not with anything that has to be in place before Python starts, such as a terminal."""
        is_same_python = _settings_of_python(options.get("env") or os.environ) == self._python
        return is_same_python and options.keys() <= {"env", "cwd"}

    def run(self, arguments, env=None, cwd="."):
        job = ["-m", "agentloop", *arguments], dict(env or os.environ), str(Path(cwd).resolve())
        with (
            Path(os.devnull).open() as nothing,
            TemporaryFile("a+") as stdout,
            TemporaryFile("a+") as stderr,
        ):
            status = relay.run(_ADDRESS, *job, [f.fileno() for f in (nothing, stdout, stderr)])
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())

    def close(self):
        self._server.communicate()
        self._home.cleanup()
        Path(_ADDRESS).unlink()


def _settings_of_python(environment):
    kinds = ("PYTHON", "LANG", "LC_", "TZ")
    return {name: value for name, value in environment.items() if name.startswith(kinds)}


def _run_python(arguments):
    """Does what `python ARGUMENT...` does."""
    first, *rest = arguments
    if first == "-m":
        sys.path[0], sys.argv = str(Path.cwd()), rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.path[0], sys.argv = "", ["-c", *rest[1:]]
        exec(rest[0], {"__name__": "__main__"})
    else:
        sys.path[0], sys.argv = str(Path(first).parent), arguments
        runpy.run_path(first, run_name="__main__")


def _become(arguments, environment, cwd):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    faulthandler.register(signal.SIGALRM, chain=True)  # to show where it hung
    signal.alarm(PATIENCE)
    status = 0
    try:
        _run_python(arguments)
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        status = traceback.format_exc()
    if not isinstance(status, int):
        print(status, file=sys.stderr)
        status = 1
    # An ordinary exit does this too, and then spends 0.1 s on freeing the modules.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _kill_when_left(client, child):
    with suppress(OSError):  # the child has usually ended by then
        client.recv(1)
        os.kill(child, signal.SIGKILL)


def _supervise(client):
    """Runs the client's command and sends its status, or kills it if the client leaves."""
    streams = socket.recv_fds(client, 1, 3)[1]
    with client.makefile() as lines:
        job = json.loads(lines.readline())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (child := os.fork()):
        client.close()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        _become(*job)
    threading.Thread(target=_kill_when_left, args=(client, child)).start()
    client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _serve():
    # `test_architecture.py` checks for the import cycles that importing in this order could hide.
    ours = pkgutil.walk_packages(import_module("agentloop").__path__, "agentloop.")
    for name in [*SLOW.split(), *(each.name for each in ours)]:
        if not name.endswith(("__main__", "pytest_plugin")):
            with suppress(ModuleNotFoundError):  # a library may rename its modules
                import_module(name)
    import_module("agentloop.trace.prices").has_price("claude-haiku-4-5")
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=int(sys.argv[1]))
    while select.select([listener, sys.stdin], [], [])[0] == [listener]:
        with listener.accept()[0] as client:
            if not os.fork():
                try:
                    listener.close()
                    _supervise(client)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    _serve()
    os._exit(0)
