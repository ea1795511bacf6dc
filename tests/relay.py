"""Has `warm.py` run a Python command line, with this process's streams, variables and folder.

    python relay.py SOCKET [-m MODULE | -c CODE | FILE] ARGUMENT...

The command is killed if this process ends first. No other signal reaches it.
"""

import json
import os
import socket
import sys


def run(address, arguments, environment, cwd, streams):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\n"], streams)
        server.sendall(json.dumps([arguments, environment, cwd]).encode() + b"\n")
        return int(server.recv(16))


if __name__ == "__main__":
    sys.exit(run(sys.argv[1], sys.argv[2:], dict(os.environ), os.getcwd(), [0, 1, 2]))  # noqa: PTH109
