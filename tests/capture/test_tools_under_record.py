"""The programs that an agent's tools run behave under `record` as they do without it."""

import os
import shutil
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme
from internet import AUTHORITY, Internet, server_context

PIP = f"{sys.executable} -m pip --disable-pip-version-check download -q --no-cache-dir --retries 0"
TOOLS = {
    "curl": "curl -sSf {url}/page.txt",
    "git": "git clone -q {url}/repo.git clone && git -C clone log --format=%s",
    "pip": PIP + " --no-index --find-links {url}/ -d clone tiny && ls clone",
}
OUTPUT = {"curl": "A page.", "git": "First\n", "pip": "tiny-1-py3-none-any.whl\n"}
OWN_SETTINGS = {
    "curl": (".curlrc", "cacert = {}"),
    "git": (".gitconfig", "[http]\nsslCAInfo = {}"),
    "pip": (".config/pip/pip.conf", "[global]\ncert = {}"),
}


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "page.txt").write_text("A page.")
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")
    commit = "git -c user.name=test -c user.email=test@test.invalid commit -qm First --allow-empty"
    script = f"git init -q work && cd work && {commit} && git clone -q --bare . ../repo.git"
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    script += " && git -C ../repo.git update-server-info"
    subprocess.run(script, shell=True, cwd=folder, env=env, check=True)
    return folder


@pytest.fixture
def serve(site, request):
    def start(context=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=site))
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        request.addfinalizer(server.server_close)
        request.addfinalizer(server.shutdown)
        return server

    return start


@pytest.fixture
def both_ways(cli):
    """Whether it succeeds, and what it prints, which are the same with and without `record`."""

    def run(script, env, *flags):
        env = {name: value for name, value in env.items() if not name.startswith("PIP_INDEX")}
        alone = subprocess.run(
            script, shell=True, env=env, capture_output=True, text=True, check=False
        )
        shutil.rmtree("clone", ignore_errors=True)
        recorded = cli("record", "--no-require-run", *flags, "--", "sh", "-c", script, env=env)
        assert (recorded.returncode, recorded.stdout) == (alone.returncode, alone.stdout), (
            recorded.stderr
        )
        return alone.returncode == 0, alone.stdout

    return run


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("flags", [[], ["--host", "files.test"]], ids=["tunnelled", "opened"])
def test_through_the_users_proxy_and_with_the_users_roots(both_ways, serve, tool, flags):
    with Internet({"files.test": serve()}, login="me:password") as internet:
        script = TOOLS[tool].format(url="https://files.test")
        assert both_ways(script, internet.env, *flags) == (True, OUTPUT[tool])


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("is_trusted", [True, False])
def test_directly_and_with_roots_in_its_own_settings(
    both_ways, serve, monkeypatch, tool, is_trusted
):
    monkeypatch.delenv("HTTPS_PROXY")
    (AUTHORITY if is_trusted else trustme.CA()).cert_pem.write_to_path("roots.pem")
    name, text = OWN_SETTINGS[tool]
    (Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
    (Path.home() / name).write_text(text.format(Path("roots.pem").resolve()) + "\n")
    url = f"https://localhost:{serve(server_context('localhost')).server_port}"
    assert both_ways(TOOLS[tool].format(url=url), os.environ) == (
        is_trusted,
        OUTPUT[tool] * is_trusted,
    )


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("flags", [[], ["--host", "localhost:11434"]], ids=["direct", "relayed"])
def test_over_plain_http(both_ways, serve, tool, flags):
    script = TOOLS[tool].format(url=f"http://127.0.0.1:{serve().server_port}")
    assert both_ways(script, os.environ, *flags) == (True, OUTPUT[tool])


def test_a_server_that_is_down_is_a_failure_when_relayed(cli, dead_end):
    flags = ["--no-require-run", "--host", "localhost:11434"]
    done = cli("record", *flags, "--", "curl", "-s", dead_end.replace("127.0.0.1", "localhost"))
    assert (done.returncode != 0, done.stdout) == (True, "")
